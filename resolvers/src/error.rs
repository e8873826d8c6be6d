//! Why a secret could not be had.

use std::fmt::Display;

/// The kind of a [`StoreError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The store has no such secret, version or field.
    NotFound,
    /// The store, or the agent's own rules, refused the read.
    Denied,
    /// The store asked the agent to slow down.
    Throttled,
    /// The store is down, sealed, or out of reach.
    Unreachable,
    /// The store did not answer in time.
    Stalled,
    /// The store answered that it had failed.
    Failed,
    /// Another writer was quicker.
    Conflict,
    /// What was read cannot be a credential.
    Invalid,
}

impl Cause {
    /// The `reason` that the platform is told.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NotFound => "not_found",
            Self::Denied => "denied",
            Self::Throttled => "throttled",
            Self::Unreachable | Self::Stalled => "unreachable",
            Self::Failed | Self::Conflict => "failed",
            Self::Invalid => "invalid",
        }
    }

    pub(crate) fn because(self, detail: impl Display) -> StoreError {
        StoreError { cause: self, detail: detail.to_string() }
    }
}

/// A failed read, with the cause and the remedy for the local log. It holds no text from the store's answer.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{detail}")]
pub struct StoreError {
    cause: Cause,
    detail: String,
}

impl StoreError {
    /// The kind of failure.
    pub fn cause(&self) -> Cause {
        self.cause
    }

    /// Turns "there is no such secret" from an error into an answer.
    pub(crate) fn if_present<T>(read: Result<T, Self>) -> Result<Option<T>, Self> {
        match read {
            Err(error) if error.cause == Cause::NotFound => Ok(None),
            read => read.map(Some),
        }
    }

    pub(crate) fn about(self, subject: impl Display) -> Self {
        self.cause.because(format!("{subject}: {}", self.detail))
    }
}
