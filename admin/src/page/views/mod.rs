//! One module for each page: what it shows, and what its forms do.

pub(super) mod allowlist;
pub(super) mod audit;
mod chart;
pub(super) mod commit;
pub(super) mod connections;
pub(super) mod devices;
pub(super) mod overview;
pub(super) mod reach;
pub(super) mod writes;

use legate_policy::{AgentConfig, SecretRef};

/// Returns whether `text` is a valid secret reference. Other text may be a pasted secret, so it is never sent
/// back to the browser.
fn is_reference(text: &str, config: &AgentConfig) -> bool {
    text.parse::<SecretRef>().is_ok_and(|reference| config.check_reference(&reference).is_ok())
}

/// Returns a digest of what the admin was shown. A form sends the digest back in its `seal` field. If the
/// content has changed since, the page shows the content again instead of saving it.
fn content_digest(shown: &str) -> String {
    hex::encode(legate_protocol::sha256(shown.as_bytes()))
}

fn texts<T: ToString>(items: impl IntoIterator<Item = T>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}
