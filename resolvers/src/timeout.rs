//! The timeout that every kind of store shares.

use std::time::Duration;

use crate::{Cause, StoreError};

/// The timeout for one operation on a store, including retries.
pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(5);

pub(crate) async fn in_time<T>(
    operation: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    tokio::time::timeout(TIME_LIMIT, operation).await.unwrap_or_else(|_| Err(stalled()))
}

pub(crate) fn stalled() -> StoreError {
    Cause::Stalled.because(format!("the store did not respond within {TIME_LIMIT:?}; check that it is up"))
}
