//! How long each step towards a target took. A check reports these times.

use std::time::{Duration, Instant};

/// The time of each step that was started, whether or not it succeeded.
#[derive(Default)]
pub struct Timings {
    /// Resolving the name and checking the allowlist.
    pub dns: Option<Duration>,
    /// Opening the TCP connection, or the tunnel through the proxy.
    pub connect: Option<Duration>,
    /// The TLS handshake.
    pub tls: Option<Duration>,
}

/// Runs `step`, and stores how long it took in `time`.
pub async fn timed<T>(time: &mut Option<Duration>, step: impl Future<Output = T>) -> T {
    let start = Instant::now();
    let outcome = step.await;
    *time = Some(start.elapsed());
    outcome
}
