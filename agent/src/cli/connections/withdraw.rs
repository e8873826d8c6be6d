//! `legate connections reject` and `revoke`.

use std::process::ExitCode;

use anyhow::{Context, ensure};
use legate_policy::ConnectionEdit;
use legate_state::{Proposals, StateDir};
use serde_json::json;

use crate::cli::{Directories, REFUSED, output, record};

pub(super) async fn reject(
    name: &str,
    digest: Option<&str>,
    directories: &Directories,
) -> anyhow::Result<ExitCode> {
    let rejected = Proposals::update(&StateDir::create(&directories.state_dir)?, |proposals| {
        proposals.reject(name, digest)
    })?;
    let rejected = rejected
        .with_context(|| format!("no such proposal for `{name}` waits; see `legate connections list`"))?;
    record::put_in_force(directories).await;
    output::line(format!(
        "rejected; the platform can still propose something else for `{name}`, unless you revoke the name"
    ));
    let facts = json!({ "connection": name, "decision": "rejected", "digest": rejected.proposal.digest() });
    record::audit(directories, "connection", facts).await.map(|()| ExitCode::SUCCESS)
}

/// It needs no other file to load, since it may be wanted in a hurry.
pub(super) async fn revoke(name: &str, directories: &Directories) -> anyhow::Result<ExitCode> {
    let edit = ConnectionEdit::open(&directories.config(), name)?;
    ensure!(
        edit.exists() || Proposals::read(&directories.state_dir)?.get(name).is_some(),
        "there is no connection or proposal `{name}`; see `legate connections list`"
    );
    if let Some(tombstone) = edit.tombstone() {
        if !super::save(&edit, &tombstone)? {
            output::note("warning", "it serves until then; `legate pause` stops writes meanwhile");
            return Ok(REFUSED.into());
        }
        record::put_in_force(directories).await;
        record::audit(directories, "connection", json!({ "connection": name, "decision": "revoked" }))
            .await?;
    }
    output::line(format!("`{name}` is revoked; its secrets are still in their store"));
    Ok(ExitCode::SUCCESS)
}
