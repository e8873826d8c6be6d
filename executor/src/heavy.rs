//! Work whose cost a target chooses. It must not stall pings, deadlines and other jobs.

use legate_protocol::Code;
use tokio::sync::Semaphore;

use crate::refusal::Refusal;

/// Up to here, even the costliest text is scrubbed or parsed in a moment.
pub(crate) const LIGHT_BYTES: usize = 32 << 10;

/// Runs `work` here if it `is_light`, and otherwise on another thread: one piece at a time, because the
/// byte budget sets working room aside for one.
pub(crate) async fn run<T: Send + 'static>(
    is_light: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Refusal> {
    static WORKING_ROOM: Semaphore = Semaphore::const_new(1);
    if is_light {
        return Ok(work());
    }
    let room = WORKING_ROOM.acquire().await;
    let done = tokio::task::spawn_blocking(move || (work(), room)).await;
    Ok(done.map_err(|error| Refusal::plain(Code::Internal, error))?.0)
}
