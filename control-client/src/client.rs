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

/// A revoked agent waits at least this long before it tries to log in again.
const REVOKED_WAIT: Duration = Duration::from_secs(300);

/// Where to connect, and what to send in `hello`.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The control plane's URL: `wss://…`, or `ws://…` on loopback.
    pub url: Uri,
    /// The agent's id.
    pub agent: String,
    /// The name of this instance's journal.
    pub instance: String,
    /// How many jobs the agent runs at once.
    pub capacity: u32,
    /// The features that the agent supports besides `http` jobs.
    pub features: Vec<String>,
    /// The keys that may sign the control plane's messages. When the keys change, the client reconnects.
    pub keys: watch::Receiver<Vec<PublicKey>>,
}

/// What the agent logs in with.
pub enum Credential {
    /// A key that signs a JWT for each login. Only a link that was opened with a key can be authenticated.
    Key(SigningKey),
    /// A bearer token, which is sent unchanged.
    Bearer(Zeroizing<Vec<u8>>),
}

/// The credential for one login, or the reason why it is unavailable.
pub type Token = Result<Credential, String>;

/// The callbacks into the rest of the agent. A record is passed on only after its whole message has been
/// verified.
pub trait Handler: Sync {
    /// Returns the credential for the next login.
    fn token(&self) -> impl Future<Output = Token> + Send;
    /// Whether the agent has stopped taking jobs.
    fn is_draining(&self) -> bool;
    /// A link came up.
    fn link_up(&self, link: &Link);
    /// A link ended, or could not be made.
    fn link_down(&self, why: &LinkError);
    /// A job arrived in `frame`. Its result is to be sent on `link`.
    fn job(&self, job: Job, frame: &Frame, link: &Link);
    /// A malformed job arrived, whose id is still readable.
    fn broken_job(&self, job: BrokenJob, link: &Link);
    /// The control plane no longer wants this job.
    fn cancel(&self, id: &JobId);
    /// The control plane has received this job's result.
    fn ack(&self, id: &JobId);
    /// The control plane proposes a connection. `body` is the connection's JSON.
    fn propose(&self, propose: Propose, body: &[u8], link: &Link);
    /// The control plane delivers an approver's signature.
    fn release(&self, release: &Release, link: &Link);
}

/// The agent's end of the link, which connects to the control plane.
pub struct Client {
    settings: Settings,
    dialer: Dialer,
}

impl Client {
    /// Creates a client. It does not connect yet.
    pub fn new(settings: Settings, dialer: Dialer) -> Self {
        Self { settings, dialer }
    }

    /// Logs in once and disconnects, to prove that logging in works. The hello says that the agent is
    /// draining, so the control plane sends no job.
    pub async fn probe(&self, token: Token) -> Result<Welcome, LinkError> {
        let mut welcomed = handshake::open(&self.settings, &self.dialer, async { token }, true).await?;
        tokio::time::timeout(Duration::from_secs(1), welcomed.socket.close(None)).await.ok();
        Ok(welcomed.welcome)
    }

    /// Connects, serves the link and reconnects, until `stop` resolves. The client retries after every kind
    /// of failure.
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

    /// Resolves when the trusted keys next change.
    fn new_keys(&self) -> impl Future<Output = ()> + use<> {
        let mut keys = self.settings.keys.clone();
        keys.mark_unchanged();
        async move {
            if keys.changed().await.is_err() {
                std::future::pending().await
            }
        }
    }

    /// Opens one link and serves it. An error comes with how long the link was up.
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
