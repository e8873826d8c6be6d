//! Keeps a link up for as long as the agent runs.

use std::time::Duration;

use futures_util::FutureExt;
use legate_dial::Dialer;
use legate_protocol::Welcome;

use crate::backoff::Backoff;
use crate::handover::Links;
use crate::overlap::Overlap;
use crate::{Handler, LinkError, Settings, Token, handshake};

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
    pub async fn run(&self, handler: &impl Handler, stop: impl Future<Output = ()> + Send) {
        let stop = stop.shared();
        let mut backoff = Backoff::new();
        loop {
            let new_keys = self.new_keys().shared();
            let links = Links {
                settings: &self.settings,
                dialer: &self.dialer,
                handler,
                stop: stop.clone(),
                new_keys: new_keys.clone(),
                overlap: Overlap::default(),
            };
            let Err((failure, uptime)) = links.run(&mut backoff).await else { return };
            handler.link_down(&failure);
            let wait = backoff.next(uptime, failure.retry_after());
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
}

#[cfg(test)]
mod tests {
    use legate_dial::Trust;
    use legate_protocol::{ApproverSignature, BrokenJob, Frame, Job, JobId, Propose};
    use parking_lot::Mutex;
    use tokio::sync::watch;
    use tokio::time::{Instant, sleep};

    use super::*;
    use crate::Link;

    /// Records the time of each failed attempt. It has no token, so the client never opens a socket.
    #[derive(Default)]
    struct Failures(Mutex<Vec<Instant>>);

    impl Handler for Failures {
        async fn token(&self) -> Token {
            Err("there is no token".into())
        }
        fn is_draining(&self) -> bool {
            false
        }
        fn link_down(&self, _: &LinkError) {
            self.0.lock().push(Instant::now());
        }
        fn link_up(&self, _: &Link) {}
        fn old_link_down(&self) {}
        fn job(&self, _: Job, _: &Frame, _: &Link) {}
        fn broken_job(&self, _: BrokenJob, _: &Link) {}
        fn cancel(&self, _: &JobId) {}
        fn ack(&self, _: &JobId) {}
        fn data(&self, _: &JobId, _: &[u8], _: bool, _: &Link) {}
        fn credit(&self, _: &JobId, _: u32, _: &Link) {}
        fn propose(&self, _: Propose, _: &[u8], _: &Link) {}
        fn approver_signature(&self, _: &ApproverSignature, _: &Link) {}
        fn receipt(&self, _: legate_protocol::Receipt) {}
    }

    fn client(keys: &watch::Sender<Vec<legate_protocol::PublicKey>>) -> Client {
        let settings = Settings {
            url: "ws://127.0.0.1:9".parse().unwrap(),
            agent: "acme".into(),
            instance: "i-1".into(),
            capacity: 1,
            features: Vec::new(),
            keys: keys.subscribe(),
        };
        Client::new(settings, Dialer::new(Trust::system(), None).unwrap())
    }

    #[tokio::test(start_paused = true)]
    async fn the_client_retries_forever_with_delays_that_grow_to_thirty_seconds() {
        let (keys, failures) = (watch::Sender::default(), Failures::default());
        client(&keys).run(&failures, sleep(Duration::from_secs(3600))).await;

        let failures = failures.0.into_inner();
        assert!(failures.len() >= 120, "{}", failures.len());
        let upper_bounds = std::iter::successors(Some(500), |&millis| Some(30_000.min(2 * millis)));
        for (pair, upper_bound) in failures.windows(2).zip(upper_bounds) {
            let delay = (pair[1] - pair[0]).as_millis();
            assert!((upper_bound / 5..=upper_bound).contains(&delay), "{delay} ms of {upper_bound}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_change_of_keys_ends_the_delay_at_once() {
        let (keys, failures) = (watch::Sender::default(), Failures::default());
        let change_keys = async {
            sleep(Duration::from_secs(600)).await;
            // Wait for the next failure, after which the delay is at least six seconds.
            let earlier = failures.0.lock().len();
            while failures.0.lock().len() == earlier {
                sleep(Duration::from_secs(1)).await;
            }
            keys.send_replace(Vec::new());
            sleep(Duration::from_secs(1)).await;
            assert_eq!(failures.0.lock().len(), earlier + 2);
        };
        client(&keys).run(&failures, change_keys).await;
    }
}
