//! Exports and imports connections. An import is trusted no more than a proposal from the platform.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, anyhow};
use legate_authoring::{ConnectionEdit, Terms, read_import};
use legate_daemon::submit_proposal;
use legate_policy::Flow;
use legate_policy::MAX_FILE_BYTES;
use legate_protocol::ProposalStatus;
use legate_state::StateDir;
use serde_json::{Value, json};

use crate::{Catalog, Directories, reload};

/// What happened to one entry of an import.
pub enum Imported {
    /// An approved connection already has exactly this content.
    AlreadyApproved,
    /// The entry is now a proposal that waits for review.
    Pending,
    /// The entry was left out, for this reason.
    Refused(String),
}

/// Exports the named connections, or every connection if `names` is empty. Local keys are left out.
///
/// `on_note` receives a label and a message for each thing that cannot be exported.
pub fn export(
    names: &[String],
    directories: &Directories,
    mut on_note: impl FnMut(&str, String),
) -> anyhow::Result<Value> {
    let catalog = Catalog::open(directories)?;
    for name in names {
        catalog
            .status_of(name)?
            .connection()
            .with_context(|| format!("`{name}` is not approved, so it cannot be exported"))?;
    }
    catalog.broken.iter().for_each(|problem| on_note("left out", problem.to_string()));
    let mut connections = Terms::new();
    for connection in
        catalog.policy.connections().filter(|connection| names.is_empty() || names.contains(&connection.name))
    {
        let name = &connection.name;
        // An export has no local keys, so this connection would be imported as plain HTTP to the same origin.
        if connection.protocol.is_some() {
            on_note("left out", format!("{name}: a `protocol` is local only; copy its file"));
            continue;
        }
        // Without one of these local keys, the imported connection would allow more than the exported one.
        let restrictions = [
            ("deny_paths", !connection.deny_paths.is_empty()),
            ("[[filter]]", !connection.filters.is_empty()),
            ("bytes_limit", connection.bytes_limit.is_some()),
            ("[graphql]", connection.graphql.is_some()),
            (
                "kind",
                connection.credential.flow.is_machine_identity()
                    || matches!(connection.credential.flow, Flow::Login(_) | Flow::Helper(_)),
            ),
        ];
        if let Some((key, _)) = restrictions.iter().find(|(_, is_set)| *is_set) {
            on_note("left out", format!("{name}: `{key}` is local only; copy its file"));
            continue;
        }
        let mut terms = ConnectionEdit::open(&directories.config(), name)?.terms()?;
        for field in &connection.credential.stored_values {
            on_note("left blank", format!("{name}: only its own file may fill `{field}` from a store"));
        }
        let values = terms.get_mut("values").and_then(|values| values.as_object_mut());
        values
            .into_iter()
            .flatten()
            .filter(|(_, entry)| entry.is_object())
            .for_each(|(_, entry)| *entry = "".into());
        connections.insert(name.clone(), terms.into());
    }
    Ok(json!({ "version": 1, "connections": connections }))
}

/// Turns each entry of `file` into a proposal. `on_entry` receives the name and the outcome of each entry.
pub async fn import(
    file: &Path,
    directories: &Directories,
    mut on_entry: impl FnMut(&str, Imported),
) -> anyhow::Result<()> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(file).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}", file.display()))?;
    let entries = read_import(&bytes).map_err(|error| anyhow!("{}: {error}", file.display()))?;
    let (catalog, state) = (Catalog::open(directories)?, StateDir::create(&directories.state_dir)?);

    let mut seen = Vec::new();
    for (name, entry) in entries {
        let outcome = match entry {
            _ if seen.contains(&name) => {
                Imported::Refused("an earlier entry has this name; rename one".into())
            }
            Ok(proposal) => match submit_proposal(proposal, true, &catalog.policy, &state)?.0 {
                ProposalStatus::Approved => Imported::AlreadyApproved,
                ProposalStatus::Pending => Imported::Pending,
                _ => Imported::Refused("that name has been revoked".into()),
            },
            Err(objection) => Imported::Refused(objection.detail),
        };
        on_entry(&name, outcome);
        seen.push(name);
    }
    reload::request(None, directories).await.ok();
    Ok(())
}
