//! Keeps a link up for as long as the agent runs.

use std::time::Duration;

use futures_util::FutureExt;
use legate_dial::Dialer;
use legate_protocol::Welcome;
use tokio::time::Instant;

use crate::backoff::Backoff;
use crate::{Handler, Link, LinkError, Settings, Token, handshake, session};

/// A revoked agent waits at least this long before it tries to log in again.
const REVOKED_DELAY: Duration = Duration::from_secs(300);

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
        let mut opened_link = handshake::open(&self.settings, &self.dialer, async { token }, true).await?;
        tokio::time::timeout(Duration::from_secs(1), opened_link.socket.close(None)).await.ok();
        Ok(opened_link.welcome)
    }

    /// Connects, serves the link and reconnects, until `stop` resolves. The client retries after every kind
    /// of failure.
    pub async fn run(&self, handler: &impl Handler, stop: impl Future<Output = ()>) {
        let stop = stop.shared();
        let mut backoff = Backoff::new();
        loop {
            let new_keys = self.new_keys().shared();
            let Err((failure, uptime)) = self.run_one_link(handler, stop.clone(), new_keys.clone()).await
            else {
                return;
            };
            handler.link_down(&failure);
            let at_least = match failure {
                LinkError::Refused { retry_after, .. } => retry_after,
                LinkError::Revoked => Some(REVOKED_DELAY),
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
    async fn run_one_link(
        &self,
        handler: &impl Handler,
        stop: impl Future<Output = ()> + Clone,
        new_keys: impl Future<Output = ()>,
    ) -> Result<(), (LinkError, Duration)> {
        let opened_link = tokio::select! {
            opened = handshake::open(&self.settings, &self.dialer, handler.token(), handler.is_draining()) => opened.map_err(|failure| (failure, Duration::ZERO))?,
            () = stop.clone() => return Ok(()),
        };
        let (link, since) = (Link::new(&opened_link.welcome), Instant::now());
        tracing::info!(url = %self.settings.url, instance = self.settings.instance, authenticated = link.is_authenticated(), "link is up");
        handler.link_up(&link);
        let ended = session::serve(opened_link, &link, handler, stop, new_keys).await;
        link.close();
        ended.map_err(|failure| (failure, since.elapsed()))
    }
}
