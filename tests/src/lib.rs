//! Support code for the black-box tests in `tests/suite` and the benchmarks in `tests/bench`.
//!
//! A test runs the real binaries against servers on loopback that the test controls. Most tests have four
//! steps:
//!
//! 1. Create a [`Rig`]. The rig holds the agent's files ([`Site`]), a target and a mock Vault (each an
//!    [`Origin`]), and a fake control plane ([`FakePlane`]).
//! 2. Edit the agent's configuration, and set the target's responses with [`Origin::on`].
//! 3. Start the agent with [`Rig::start`], and send it a [`Job`] over the [`PlaneLink`].
//! 4. Assert on the job's result, on the requests that reached the target, and on the audit log.
//!
//! ```ignore
//! let rig = Rig::new().await;
//! rig.origin.on("/hosts", |_| Reply::ok("[]"));
//! let (_agent, mut link) = rig.start().await;
//! assert_eq!(link.call(get("/hosts")).await.outcome(), "200");
//! assert_eq!(rig.origin.last().target(), "/hosts");
//! ```
//!
//! Keep the agent's [`Process`] in a named variable such as `_agent`, because dropping it kills the agent. To
//! wait for a condition, use [`until`] instead of sleeping.
//!
//! Other tests use [`Control`] for the real control plane, [`AdminPage`] for the admin page, or [`lab`] for
//! real third-party servers such as Vault.
#![allow(missing_docs, clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "test support")]
#![allow(clippy::disallowed_methods, reason = "the tests dial their own servers")]

mod admin_page;
mod caller;
mod control;
mod delay;
pub mod lab;
mod manual;
mod origin;
mod pki;
mod plane;
mod process;
mod proxy;
mod relay;
mod rig;
mod site;

use std::time::{Duration, Instant};

pub use admin_page::{AdminPage, PageResponse};
pub use caller::{ApiResponse, Caller};
pub use control::{Control, http_client, http_client_builder, psql};
pub use delay::delaying_relay;
pub use origin::{LiveBody, Origin, ReceivedRequest, Reply};
pub use pki::{Identity, Pki};
pub use plane::{FakePlane, Job, PlaneLink, ReceivedRecord, action, check, get, post, raw_record};
pub use process::{Output, Process, binary};
pub use proxy::FakeProxy;
pub use relay::{Relay, rewritten, with_writes_denied};
pub use rig::{Rig, SECRET, SECRET_CORE};
pub use site::Site;

/// How long a test waits for something before it fails. The value is generous, to allow for slow machines.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

/// Returns the absolute path of a file in the repository. The repository's location is read at run time,
/// because a cached build may have been compiled in a different checkout.
pub fn in_checkout(path: &str) -> std::path::PathBuf {
    std::path::Path::new(&std::env::var_os("CARGO_MANIFEST_DIR").unwrap()).parent().unwrap().join(path)
}

/// Polls `check` until it returns a value. Panics after the timeout, with `what` in the message.
pub async fn until<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    loop {
        if let Some(found) = check().await {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Waits for `work`. Panics after the timeout, with `what` in the message.
pub async fn with_timeout<T>(what: &str, work: impl Future<Output = T>) -> T {
    tokio::time::timeout(WAIT_TIMEOUT, work).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

#[track_caller]
pub fn assert_contains(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "{wanted:?} is not in:\n{text}");
}
