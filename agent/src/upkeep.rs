//! The state directory's housekeeping.

use std::time::Duration;

use legate_executor::Services;

const EVERY: Duration = Duration::from_secs(10);

pub(crate) async fn keep_up(services: &Services) {
    loop {
        if let Err(error) = services.journal.prune().await {
            tracing::error!("old writes cannot be pruned from the journal: {error}");
        }
        tokio::time::sleep(EVERY).await;
        catch_up(services).await;
    }
}

/// Saves what no job has had to wait for: the fates of writes, and the counts of unrecorded jobs.
pub(crate) async fn catch_up(services: &Services) {
    for error in
        [services.journal.commit().await, services.audit.catch_up()].into_iter().filter_map(Result::err)
    {
        tracing::error!("{error}");
    }
}
