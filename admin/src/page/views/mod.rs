//! One module for each page: what it shows, and what its forms do.

pub(super) mod allowlist;
pub(super) mod audit;
mod chart;
pub(super) mod commit;
pub(super) mod connections;
pub(super) mod devices;
pub(super) mod overview;
mod preview;
pub(super) mod reach;
pub(super) mod traffic;
pub(super) mod writes;

use legate_policy::{AgentConfig, SecretRef};

use crate::secrets::example_reference;

/// Returns whether `text` is a valid secret reference. Other text may be a pasted secret, so it is never sent
/// back to the browser.
fn is_reference(text: &str, config: &AgentConfig) -> bool {
    text.parse::<SecretRef>().is_ok_and(|reference| config.check_reference(&reference).is_ok())
}

/// Explains why the text in `field` was refused, without quoting the text.
fn bad_reference(field: &str, connection: &str, config: &AgentConfig) -> String {
    let stores = Vec::from_iter(config.stores.keys().map(String::as_str)).join(", ");
    match example_reference(config, connection, field) {
        Some(example) => format!(
            "`{field}` needs a reference that a store admits, such as {example}, never the secret itself. The stores are: {stores}."
        ),
        None => format!(
            "`{field}` needs a reference into a store, never the secret itself. Add a store under [stores] in agent.toml first."
        ),
    }
}

/// Returns a digest of what the admin was shown. A form sends the digest back in its `seal` field. If the
/// content has changed since, the page shows the content again instead of saving it.
fn content_digest(shown: &str) -> String {
    hex::encode(legate_protocol::sha256(shown.as_bytes()))
}

fn texts<T: ToString>(items: impl IntoIterator<Item = T>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

/// Makes a sentence of a message that was written to follow a label such as `error:`.
fn sentence(text: &str) -> String {
    let mut rest = text.chars();
    format!("{}{}.", rest.next().unwrap_or_default().to_ascii_uppercase(), rest.as_str())
}
