//! What the black-box tests stand on: the real binaries, and peers on loopback that they can script.
#![allow(missing_docs, clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "test support")]
#![allow(clippy::disallowed_methods, reason = "the tests dial their own servers")]

mod admin_page;
mod caller;
mod control;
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

pub use admin_page::{AdminPage, Shown};
pub use caller::{Caller, Told};
pub use control::{Control, http_client};
pub use origin::{Origin, Reply, Seen};
pub use pki::{Identity, Pki};
pub use plane::{Answer, FakePlane, Job, PlaneLink, action, check, get, post, raw_record};
pub use process::{Output, Process, binary};
pub use proxy::FakeProxy;
pub use relay::{Relay, rewritten, with_writes_denied};
pub use rig::{Rig, SECRET, SECRET_CORE};
pub use site::Site;

/// Long enough for a slow machine. A passing test never waits for it.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A path in the checkout. It is read at run time, since a cached build may have been made in another.
pub fn in_checkout(path: &str) -> std::path::PathBuf {
    std::path::Path::new(&std::env::var_os("CARGO_MANIFEST_DIR").unwrap()).parent().unwrap().join(path)
}

/// Waits until `check` gives something.
pub async fn until<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = check().await {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Waits for `work`, but not for ever.
pub async fn patiently<T>(what: &str, work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

#[track_caller]
pub fn assert_contains(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "{wanted:?} is not in:\n{text}");
}
