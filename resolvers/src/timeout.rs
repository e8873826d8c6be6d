//! The timeout that every kind of store shares.

use std::time::Duration;

use crate::{Cause, StoreError};

/// The timeout for one operation on a store, including retries.
pub(crate) const OPERATION_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) async fn with_timeout<T>(
    operation: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    tokio::time::timeout(OPERATION_TIMEOUT, operation).await.unwrap_or_else(|_| Err(timeout_error()))
}

pub(crate) fn timeout_error() -> StoreError {
    Cause::Stalled
        .because(format!("the store did not respond within {OPERATION_TIMEOUT:?}; check that it is up"))
}
