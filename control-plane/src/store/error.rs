//! The error that a failed query returns while the server runs.

use crate::error::Error;

/// The database failed. The cause has already been logged.
#[derive(Debug)]
pub(crate) struct StorageError;

fn logged(error: impl std::fmt::Display) -> StorageError {
    tracing::error!(error = ?error.to_string(), "the database failed");
    StorageError
}

impl From<rusqlite::Error> for StorageError {
    fn from(error: rusqlite::Error) -> Self {
        logged(error)
    }
}

impl From<Error> for StorageError {
    fn from(error: Error) -> Self {
        logged(error)
    }
}

impl From<serde_json::Error> for StorageError {
    /// The parser's message is not logged, because it could quote the row.
    fn from(_: serde_json::Error) -> Self {
        logged("a row is not in the format of this release")
    }
}
