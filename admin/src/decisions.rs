//! An admin's decisions about connections. Only these functions turn a proposal into a grant
//! (LEGATE-SEC-018).

use anyhow::{Context, bail, ensure};
use legate_authoring::{ConnectionEdit, Draft, SaveError};
use legate_daemon::{Proposals, Saved};
use legate_state::StateDir;
use serde_json::{Value, json};

use crate::reload::{self, Reloaded};
use crate::{Directories, audit};

/// The result of saving a policy file.
pub enum SaveOutcome {
    /// The file was saved.
    Saved(Reloaded),
    /// The file is read-only, so the admin must commit the change at the file's source.
    ReadOnly,
}

/// Saves a connection's file, and makes the running agent reload.
async fn write(edit: &ConnectionEdit, text: &str, directories: &Directories) -> anyhow::Result<SaveOutcome> {
    match edit.save(text) {
        Ok(()) => Ok(SaveOutcome::Saved(
            reload::after_saving(Saved::Connection(edit.name().into()), directories).await,
        )),
        Err(SaveError::ReadOnly) => Ok(SaveOutcome::ReadOnly),
        Err(error) => bail!("{}: {error}", edit.file().display()),
    }
}

/// Saves a connection's file, makes the running agent reload, and writes an audit line with `facts`.
pub(crate) async fn save_and_audit(
    edit: &ConnectionEdit,
    text: &str,
    mut facts: Value,
    directories: &Directories,
) -> anyhow::Result<SaveOutcome> {
    let written = write(edit, text, directories).await?;
    let is_saved = matches!(written, SaveOutcome::Saved(_));
    (facts["connection"], facts["saved"]) = (edit.name().into(), is_saved.into());
    match audit::write(directories, "connection", facts).await {
        Err(error) if is_saved => {
            Err(error.context("the file is saved, but the audit log has no line that says who saved it"))
        }
        audited => audited.map(|()| written),
    }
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
    if matches!(written, SaveOutcome::Saved(_)) && proposal.is_some() {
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
    reload::request(None, directories).await.ok();
    let facts = json!({ "connection": name, "decision": "rejected", "digest": rejected.proposal.digest() });
    audit::write(directories, "connection", facts).await
}

/// Returns the file of the connection `name`, and its text once revoked. Returns `None` if it is revoked already.
///
/// Revoking may be urgent, so it works even if other files are broken.
pub fn draft_revocation(
    name: &str,
    directories: &Directories,
) -> anyhow::Result<Option<(ConnectionEdit, String)>> {
    let edit = ConnectionEdit::open(&directories.config(), name)?;
    ensure!(
        edit.exists() || Proposals::read(&directories.state_dir)?.get(name).is_some(),
        "there is no connection or proposal `{name}`; see `legate connections list`"
    );
    Ok(edit.tombstone().map(|tombstone| (edit, tombstone)))
}

/// Saves what [`draft_revocation`] returned.
pub async fn revoke(
    edit: &ConnectionEdit,
    tombstone: &str,
    directories: &Directories,
) -> anyhow::Result<SaveOutcome> {
    let written = write(edit, tombstone, directories).await?;
    if let SaveOutcome::Saved(_) = written {
        audit::write(directories, "connection", json!({ "connection": edit.name(), "decision": "revoked" }))
            .await?;
    }
    Ok(written)
}
