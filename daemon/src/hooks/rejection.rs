//! Why a message is not accepted.

use std::time::Duration;

use http::StatusCode;

pub(super) enum Rejection {
    /// There is no such hook, or the sender is outside its networks. The two look alike to the sender.
    Unknown,
    Method,
    TooLarge,
    TooLargeOnceFiltered,
    Incomplete,
    Compressed,
    Signature,
    Stale,
    Unfilterable,
    Limit(Duration),
    /// The agent cannot relay the message now. The first text is a reason for the audit line. The second is the cause
    /// and the fix, which stay in the agent's log.
    Unavailable(&'static str, String),
}

impl Rejection {
    pub(super) fn unavailable(reason: &'static str, detail: impl ToString) -> Self {
        Self::Unavailable(reason, detail.to_string())
    }

    /// Returns the status, the reason for the audit line, and what the sender is told.
    pub(super) fn describe(&self) -> (StatusCode, &'static str, &'static str) {
        match self {
            Self::Unknown => (
                StatusCode::NOT_FOUND,
                "unknown",
                "there is no such hook for this address; check the URL, the hook's `networks`, and that its file loads",
            ),
            Self::Method => (StatusCode::METHOD_NOT_ALLOWED, "method", "use POST"),
            Self::TooLarge => (
                StatusCode::PAYLOAD_TOO_LARGE,
                "size",
                "the body is over the hook's `max_bytes`; send less, or raise it",
            ),
            Self::TooLargeOnceFiltered => (
                StatusCode::PAYLOAD_TOO_LARGE,
                "size",
                "with its values masked, the body is over 1 MiB; send less, or drop fields with a filter",
            ),
            Self::Incomplete => {
                (StatusCode::BAD_REQUEST, "incomplete", "the body did not arrive whole; send it again")
            }
            Self::Compressed => (
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "encoding",
                "the body is compressed; send it uncompressed",
            ),
            Self::Signature => (
                StatusCode::UNAUTHORIZED,
                "signature",
                "the signature or token is missing or wrong; check the secret and the hook's `scheme`",
            ),
            Self::Stale => (
                StatusCode::BAD_REQUEST,
                "timestamp",
                "the timestamp is over five minutes from now, or the id is not usable; check the clocks",
            ),
            Self::Unfilterable => (
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "filter",
                "the hook's filters cannot read the body; send JSON in UTF-8",
            ),
            Self::Limit(_) => {
                (StatusCode::TOO_MANY_REQUESTS, "limit", "the hook's `limit` is reached; send it again later")
            }
            Self::Unavailable(reason, _) => (
                StatusCode::SERVICE_UNAVAILABLE,
                reason,
                "the platform has not confirmed the event; send it again later. The agent's log has the cause",
            ),
        }
    }
}
