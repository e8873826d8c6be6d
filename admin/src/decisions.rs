//! An admin's decisions about connections. Only these functions turn a proposal into a grant
//! (LEGATE-SEC-018).

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use legate_authoring::{ConnectionEdit, Draft, SaveError};
use legate_daemon::Proposals;
use legate_state::StateDir;
use serde_json::{Value, json};

use crate::{Directories, audit, reload};

/// The result of saving a connection's file.
pub struct SaveOutcome {
    /// The path of the file.
    pub file: PathBuf,
    /// If the file is read-only, this is the text that the admin must commit instead. Nothing was saved then.
    pub to_commit: Option<String>,
}

fn write(edit: &ConnectionEdit, text: &str) -> anyhow::Result<SaveOutcome> {
    let to_commit = match edit.save(text) {
        Ok(()) => None,
        Err(SaveError::ReadOnly) => Some(text.to_owned()),
        Err(error) => bail!("{}: {error}", edit.file().display()),
    };
    Ok(SaveOutcome { file: edit.file().into(), to_commit })
}

/// Saves a connection's file, writes an audit line with `facts`, and makes the running agent reload.
pub(crate) async fn save_and_audit(
    edit: &ConnectionEdit,
    text: &str,
    mut facts: Value,
    directories: &Directories,
) -> anyhow::Result<SaveOutcome> {
    let written = write(edit, text)?;
    (facts["connection"], facts["saved"]) = (edit.name().into(), written.to_commit.is_none().into());
    audit::write(directories, "connection", facts).await?;
    if written.to_commit.is_none() {
        reload::connection_saved(edit.name(), directories).await;
    }
    Ok(written)
}

/// Saves a draft that the admin has reviewed. `proposal` is the digest of the proposal that the draft came
/// from.
pub async fn grant(
    edit: &ConnectionEdit,
    draft: &Draft,
    proposal: Option<&str>,
    directories: &Directories,
) -> anyhow::Result<SaveOutcome> {
    let (name, facts) = (edit.name(), json!({ "decision": "approved", "digest": proposal }));
    let written = save_and_audit(edit, &draft.text, facts, directories).await?;
    if written.to_commit.is_none() && proposal.is_some() {
        Proposals::update(&StateDir::create(&directories.state_dir)?, |all| all.remove(name, proposal))?;
    }
    Ok(written)
}

/// Rejects the pending proposal for `name`. If `digest` is given, the proposal must have that digest.
pub async fn reject(name: &str, digest: Option<&str>, directories: &Directories) -> anyhow::Result<()> {
    let rejected =
        Proposals::update(&StateDir::create(&directories.state_dir)?, |all| all.reject(name, digest))?;
    let rejected = rejected.with_context(|| {
        format!("no such proposal for `{name}` is waiting; see `legate connections list`")
    })?;
    reload::apply_changes(directories).await;
    let facts = json!({ "connection": name, "decision": "rejected", "digest": rejected.proposal.digest() });
    audit::write(directories, "connection", facts).await
}

/// Revokes the connection `name`. Returns `None` if it was already revoked.
///
/// Revoking may be urgent, so it works even if other files are broken.
pub async fn revoke(name: &str, directories: &Directories) -> anyhow::Result<Option<SaveOutcome>> {
    let edit = ConnectionEdit::open(&directories.config(), name)?;
    ensure!(
        edit.exists() || Proposals::read(&directories.state_dir)?.get(name).is_some(),
        "there is no connection or proposal `{name}`; see `legate connections list`"
    );
    let Some(tombstone) = edit.tombstone() else { return Ok(None) };
    let written = write(&edit, &tombstone)?;
    if written.to_commit.is_none() {
        reload::connection_saved(edit.name(), directories).await;
        audit::write(directories, "connection", json!({ "connection": name, "decision": "revoked" })).await?;
    }
    Ok(Some(written))
}
