//! An admin's decisions. Only these turn a proposal into a grant (LEGATE-SEC-018).

use std::path::PathBuf;

use crate::catalogue::Proposals;
use anyhow::{Context, bail, ensure};
use legate_authoring::{ConnectionEdit, Draft, SaveError};
use legate_state::StateDir;
use serde_json::{Value, json};

use super::{Directories, record};

/// What became of a connection's file.
pub(crate) struct Written {
    pub(crate) file: PathBuf,
    /// Its text, where it is read-only here.
    pub(crate) to_commit: Option<String>,
}

fn write(edit: &ConnectionEdit, text: &str) -> anyhow::Result<Written> {
    let to_commit = match edit.save(text) {
        Ok(()) => None,
        Err(SaveError::ReadOnly) => Some(text.to_owned()),
        Err(error) => bail!("{}: {error}", edit.file().display()),
    };
    Ok(Written { file: edit.file().into(), to_commit })
}

/// Writes a grant, notes that with `facts`, and puts it in force.
pub(crate) async fn write_on_record(
    edit: &ConnectionEdit,
    text: &str,
    mut facts: Value,
    directories: &Directories,
) -> anyhow::Result<Written> {
    let written = write(edit, text)?;
    (facts["connection"], facts["saved"]) = (edit.name().into(), written.to_commit.is_none().into());
    record::audit(directories, "connection", facts).await?;
    if written.to_commit.is_none() {
        record::connection_saved(edit.name(), directories).await;
    }
    Ok(written)
}

/// Writes a draft that the admin has reviewed. `proposal` is the digest that it was made from.
pub(crate) async fn grant(
    edit: &ConnectionEdit,
    draft: &Draft,
    proposal: Option<&str>,
    directories: &Directories,
) -> anyhow::Result<Written> {
    let (name, facts) = (edit.name(), json!({ "decision": "approved", "digest": proposal }));
    let written = write_on_record(edit, &draft.text, facts, directories).await?;
    if written.to_commit.is_none() && proposal.is_some() {
        Proposals::update(&StateDir::create(&directories.state_dir)?, |all| all.remove(name, proposal))?;
    }
    Ok(written)
}

pub(crate) async fn reject(
    name: &str,
    digest: Option<&str>,
    directories: &Directories,
) -> anyhow::Result<()> {
    let rejected =
        Proposals::update(&StateDir::create(&directories.state_dir)?, |all| all.reject(name, digest))?;
    let rejected = rejected
        .with_context(|| format!("no such proposal for `{name}` waits; see `legate connections list`"))?;
    record::put_in_force(directories).await;
    let facts = json!({ "connection": name, "decision": "rejected", "digest": rejected.proposal.digest() });
    record::audit(directories, "connection", facts).await
}

/// It needs no other file to load, since it may be wanted in a hurry. None means that it was revoked before.
pub(crate) async fn revoke(name: &str, directories: &Directories) -> anyhow::Result<Option<Written>> {
    let edit = ConnectionEdit::open(&directories.config(), name)?;
    ensure!(
        edit.exists() || Proposals::read(&directories.state_dir)?.get(name).is_some(),
        "there is no connection or proposal `{name}`; see `legate connections list`"
    );
    let Some(tombstone) = edit.tombstone() else { return Ok(None) };
    let written = write(&edit, &tombstone)?;
    if written.to_commit.is_none() {
        record::connection_saved(edit.name(), directories).await;
        record::audit(directories, "connection", json!({ "connection": name, "decision": "revoked" }))
            .await?;
    }
    Ok(Some(written))
}
