//! Keeps a link up for as long as the agent runs.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use http::Uri;
use legate_dial::Dialer;
use legate_protocol::{BrokenJob, Frame, Job, JobId, Propose, PublicKey, Release, SigningKey, Welcome};
use tokio::sync::watch;
use zeroize::Zeroizing;

use crate::backoff::Backoff;
use crate::{Link, LinkError, handshake, session};

/// A revoked agent asks this seldom whether it has been let back in.
const REVOKED_WAIT: Duration = Duration::from_secs(300);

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
    /// What the agent does beyond `http` jobs.
    pub features: Vec<String>,
    /// The keys that may sign the plane's messages. When they change, the link is made anew.
    pub keys: watch::Receiver<Vec<PublicKey>>,
}

/// What the agent logs in with.
pub enum Credential {
    /// A key that signs a JWT for each dial. Only such a link can be authenticated.
    Key(SigningKey),
    /// A token that is sent as it is.
    Bearer(Zeroizing<Vec<u8>>),
}

/// The credential for one dial, or why there is none.
pub type Token = Result<Credential, String>;

/// The rest of the agent. Records reach it only after their whole message has been verified.
pub trait Handler: Sync {
    /// The credential for the next dial.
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
    /// The plane suggests a connection, whose JSON is `body`.
    fn propose(&self, propose: Propose, body: &[u8], link: &Link);
    /// The plane carries an approver's signature.
    fn release(&self, release: &Release, link: &Link);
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
    pub async fn probe(&self, token: Token) -> Result<Welcome, LinkError> {
        let mut welcomed = handshake::open(&self.settings, &self.dialer, async { token }, true).await?;
        tokio::time::timeout(Duration::from_secs(1), welcomed.socket.close(None)).await.ok();
        Ok(welcomed.welcome)
    }

    /// Dials, serves and dials again until `stop` resolves. No failure is final.
    pub async fn run(&self, handler: &impl Handler, stop: impl Future<Output = ()>) {
        let stop = stop.shared();
        let mut backoff = Backoff::new();
        loop {
            let new_keys = self.new_keys().shared();
            let Err((failure, uptime)) = self.one_link(handler, stop.clone(), new_keys.clone()).await else {
                return;
            };
            handler.link_down(&failure);
            let at_least = match failure {
                LinkError::Refused { retry_after, .. } => retry_after,
                LinkError::Revoked => Some(REVOKED_WAIT),
                _ => None,
            };
            let wait = backoff.next(uptime, at_least);
            match failure {
                LinkError::NewKeys => tracing::info!("{failure}; dialling again"),
                LinkError::Reconnect => tracing::info!("{failure}; dialling again in {wait:.1?}"),
                LinkError::Revoked => tracing::error!("{failure}; dialling again in {wait:.0?}"),
                _ => tracing::warn!("no link: {failure}; dialling again in {wait:.1?}"),
            }
            tokio::select! {
                biased;
                () = stop.clone() => return,
                () = new_keys => {}
                () = tokio::time::sleep(wait) => {}
            }
        }
    }

    /// Resolves once the keys differ from those of this moment.
    fn new_keys(&self) -> impl Future<Output = ()> + use<> {
        let mut keys = self.settings.keys.clone();
        keys.mark_unchanged();
        async move {
            if keys.changed().await.is_err() {
                std::future::pending().await
            }
        }
    }

    /// On failure, also says how long the link was up.
    async fn one_link(
        &self,
        handler: &impl Handler,
        stop: impl Future<Output = ()> + Clone,
        new_keys: impl Future<Output = ()>,
    ) -> Result<(), (LinkError, Duration)> {
        let welcomed = tokio::select! {
            opened = handshake::open(&self.settings, &self.dialer, handler.token(), handler.is_draining()) => opened.map_err(|failure| (failure, Duration::ZERO))?,
            () = stop.clone() => return Ok(()),
        };
        let (link, since) = (Link::new(&welcomed.welcome), Instant::now());
        tracing::info!(url = %self.settings.url, instance = self.settings.instance, authenticated = link.is_authenticated(), "link is up");
        handler.link_up(&link);
        let ended = session::serve(welcomed, &link, handler, stop, new_keys).await;
        link.close();
        ended.map_err(|failure| (failure, since.elapsed()))
    }
}
