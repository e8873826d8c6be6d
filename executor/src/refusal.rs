//! A gate's no: one half for the platform, and one for the local log (LEGATE-SEC-008).

use std::fmt::Display;
use std::time::Duration;

use legate_protocol::{Code, Failure, Sent};

const STALE: &str = "changed";

#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    /// Its `sent` is raised at the end, to what the job is known to have done.
    pub(crate) failure: Failure,
    /// The cause and the remedy. It may name hosts and paths, so it stays on this machine.
    pub(crate) detail: String,
}

impl Refusal {
    pub(crate) fn new(code: Code, reason: &'static str, detail: impl Display) -> Self {
        Self { failure: Failure::new(code, Sent::No).because(reason), detail: detail.to_string() }
    }

    pub(crate) fn plain(code: Code, detail: impl Display) -> Self {
        Self { failure: Failure::new(code, Sent::No), detail: detail.to_string() }
    }

    pub(crate) fn out_of_memory() -> Self {
        Self::new(
            Code::Busy,
            "memory",
            "the byte budget is spent; raise `memory` under [limits] if this recurs",
        )
    }

    pub(crate) fn paused() -> Self {
        let detail = "writes are paused; run `legate resume`, or take `paused` out of agent.toml";
        Self::new(Code::ConfirmDenied, "paused", detail)
    }

    /// The platform took it for a read, and another instance may have run it.
    pub(crate) fn no_failover() -> Self {
        Self {
            failure: Failure::new(Code::Duplicate, Sent::Maybe).because("failover"),
            detail: "it was moved here from another instance, but it is a write".into(),
        }
    }

    /// What the job was judged by has changed while it waited, so it must be judged again.
    pub(crate) fn stale() -> Self {
        Self::new(Code::NotApproved, STALE, "the policy changed while the job waited")
    }

    pub(crate) fn is_stale(&self) -> bool {
        self.failure.reason() == Some(STALE)
    }

    /// The target could not be reached or understood, as against a gate saying no.
    pub(crate) fn is_of_the_target(&self) -> bool {
        matches!(
            self.failure.code,
            Code::FetchFailed
                | Code::TlsFailed
                | Code::Timeout
                | Code::AuthFailed
                | Code::RedirectBlocked
                | Code::SizeExceeded
        )
    }

    pub(crate) fn retry_after(self, wait: Duration) -> Self {
        Self { failure: self.failure.retry_after(wait), ..self }
    }
}

/// For commands, which have no platform to answer.
impl From<Refusal> for String {
    fn from(refusal: Refusal) -> Self {
        refusal.detail
    }
}
