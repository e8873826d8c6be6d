//! Keeps a link up for as long as the agent runs.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use http::Uri;
use legate_dial::Dialer;
use legate_protocol::{BrokenJob, Frame, Job, JobId, PlaneKey};
use zeroize::Zeroizing;

use crate::backoff::Backoff;
use crate::{Link, LinkError, handshake, session};

/// Where to dial, and what to say in `hello`.
#[derive(Clone, Debug)]
pub struct Settings {
    /// `wss://…`, or `ws://…` on loopback.
    pub url: Uri,
    /// The agent's id.
    pub agent: String,
    /// The journal's name.
    pub instance: String,
    /// How many jobs run at once.
    pub capacity: u32,
    /// The keys that may sign the plane's messages.
    pub keys: Vec<PlaneKey>,
}

/// The link's bearer token, or why there is none.
pub type Token = Result<Zeroizing<Vec<u8>>, String>;

/// The rest of the agent. Records reach it only after their whole message has been verified.
pub trait Handler: Sync {
    /// The bearer token for the next dial.
    fn token(&self) -> impl Future<Output = Token> + Send;
    /// Whether the agent has stopped taking jobs.
    fn is_draining(&self) -> bool;
    /// A link came up.
    fn link_up(&self, link: &Link);
    /// A link ended, or could not be made.
    fn link_down(&self, why: &LinkError);
    /// A job arrived in `frame`, to be answered on `link`.
    fn job(&self, job: Job, frame: &Frame, link: &Link);
    /// A job arrived of which only the id can be used.
    fn broken_job(&self, job: BrokenJob, link: &Link);
    /// The plane no longer wants this job.
    fn cancel(&self, id: &JobId);
    /// The plane has this job's result.
    fn ack(&self, id: &JobId);
}

/// The dialling end of the link.
pub struct Client {
    settings: Settings,
    dialer: Dialer,
}

impl Client {
    /// A client that has not dialled yet.
    pub fn new(settings: Settings, dialer: Dialer) -> Self {
        Self { settings, dialer }
    }

    /// Logs in once and leaves, to prove that it can. It says that it is draining, so it is sent no job.
    /// Returns the plane's time in Unix milliseconds.
    pub async fn probe(&self, token: Token) -> Result<u64, LinkError> {
        let mut welcomed = handshake::open(&self.settings, &self.dialer, async { token }, true).await?;
        tokio::time::timeout(Duration::from_secs(1), welcomed.socket.close(None)).await.ok();
        Ok(welcomed.welcome.time)
    }

    /// Dials, serves and dials again until `stop` resolves. No failure is final.
    pub async fn run(&self, handler: &impl Handler, stop: impl Future<Output = ()>) {
        let stop = stop.shared();
        let mut backoff = Backoff::new();
        loop {
            let Err((failure, uptime)) = self.one_link(handler, stop.clone()).await else { return };
            handler.link_down(&failure);
            let retry_after =
                if let LinkError::Refused { retry_after, .. } = failure { retry_after } else { None };
            let wait = backoff.next(uptime, retry_after);
            match failure {
                LinkError::Reconnect => tracing::info!("{failure}; dialling again in {wait:.1?}"),
                _ => tracing::warn!("no link: {failure}; dialling again in {wait:.1?}"),
            }
            if tokio::time::timeout(wait, stop.clone()).await.is_ok() {
                return;
            }
        }
    }

    /// On failure, also says how long the link was up.
    async fn one_link(
        &self,
        handler: &impl Handler,
        stop: impl Future<Output = ()> + Clone,
    ) -> Result<(), (LinkError, Duration)> {
        let welcomed = tokio::select! {
            opened = handshake::open(&self.settings, &self.dialer, handler.token(), handler.is_draining()) => opened.map_err(|failure| (failure, Duration::ZERO))?,
            () = stop.clone() => return Ok(()),
        };
        let (link, since) = (Link::new(welcomed.welcome.time), Instant::now());
        tracing::info!(url = %self.settings.url, instance = self.settings.instance, "link is up");
        handler.link_up(&link);
        let ended = session::serve(welcomed, &link, handler, stop).await;
        link.close();
        ended.map_err(|failure| (failure, since.elapsed()))
    }
}
