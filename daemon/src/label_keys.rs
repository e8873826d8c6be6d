//! Loads the keys for the labels of masked values (LEGATE-SEC-027).

use std::path::Path;

use legate_executor::LabelKeys;
use legate_policy::AgentConfig;
use legate_redact::LabelKey;
use legate_state::StateDir;

const MIN_SECRET_BYTES: usize = 32;

/// A key that cannot be loaded stops only the jobs that need masks.
pub(crate) fn load(config: &AgentConfig, state: &StateDir) -> LabelKeys {
    let masks = match (&config.label_key_file, config.missing_label_key()) {
        (Some(file), _) => read_label_key(file),
        (None, Some(why)) => Err(why.into()),
        (None, None) => legate_state::label_secret(state)
            .map(|secret| LabelKey::derive(secret.as_bytes()))
            .map_err(|error| error.to_string()),
    };
    LabelKeys { addresses: masks.clone().unwrap_or_else(|_| shared_by_replicas(config)), masks }
}

/// Reads the file that `label_key_file` names. The error gives the cause and the fix.
pub fn read_label_key(file: &Path) -> Result<LabelKey, String> {
    let (secret, _) = legate_dial::read_small_file_now(file).map_err(|error| {
        format!(
            "the `label_key_file` {} cannot be read ({error}); mend that, and restart the agent",
            file.display()
        )
    })?;
    let secret = secret.trim_ascii();
    (secret.len() >= MIN_SECRET_BYTES).then(|| LabelKey::derive(secret)).ok_or_else(|| {
        format!(
            "the `label_key_file` {} has fewer than {MIN_SECRET_BYTES} characters; fill it from `openssl rand -hex 32`, and restart the agent",
            file.display()
        )
    })
}

/// The platform could compute this key. That does no harm for addresses, since the platform chooses whether they are
/// labelled at all.
fn shared_by_replicas(config: &AgentConfig) -> LabelKey {
    let token =
        config.control_plane.token_file.as_ref().and_then(|file| legate_dial::read_small_file_now(file).ok());
    let token = token.as_ref().map_or(&[][..], |(token, _)| token.trim_ascii());
    let names = format!("{} {} ", config.id, config.control_plane.url.as_uri());
    LabelKey::derive(&zeroize::Zeroizing::new([names.as_bytes(), token].concat()))
}
