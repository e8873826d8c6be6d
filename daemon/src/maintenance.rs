//! Periodic maintenance of the state directory.

use std::sync::Arc;
use std::time::Duration;

use legate_executor::{Executor, Services};

const INTERVAL: Duration = Duration::from_secs(10);

pub(crate) async fn run(executor: &Arc<Executor>) {
    let services = executor.services();
    loop {
        if let Err(error) = services.journal.prune().await {
            tracing::error!("old writes cannot be pruned from the journal: {error}");
        }
        let executor = executor.clone();
        if let Ok(Err(error)) =
            tokio::task::spawn_blocking(move || executor.services().audit.maintain()).await
        {
            tracing::error!("old evidence cannot be deleted from the audit log: {error}");
        }
        tokio::time::sleep(INTERVAL).await;
        commit_journal(services).await;
    }
}

/// Saves the state that is only in memory. The agent calls this when it stops.
pub(crate) async fn finish(services: &Services) {
    commit_journal(services).await;
    if let Err(error) = services.audit.close() {
        tracing::warn!(
            "the age of the audit evidence cannot be saved, so it is kept a little longer: {error}"
        );
    }
}

/// Saves the journal entries that no job had to wait for, such as the outcomes of writes.
async fn commit_journal(services: &Services) {
    if let Err(error) = services.journal.commit().await {
        tracing::error!("{error}");
    }
}
