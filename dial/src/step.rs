//! The timeout for each step of opening a socket, such as the DNS lookup or the TLS handshake.

use std::io;
use std::time::Duration;

use tokio::time::timeout;

const STEP_TIMEOUT: Duration = Duration::from_secs(10);

/// Runs one step of opening a socket, with a timeout.
pub(crate) async fn with_step_timeout<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let timed_out = |_| Err(io::Error::new(io::ErrorKind::TimedOut, "no response within 10 s"));
    timeout(STEP_TIMEOUT, step).await.unwrap_or_else(timed_out)
}
