//! `legate connections export` and `import`. An import is trusted no more than the platform is.

use std::io::Read;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, anyhow};
use legate_authoring::{ConnectionEdit, Terms, read_import};
use legate_policy::MAX_FILE_BYTES;
use legate_protocol::ProposalStatus;
use legate_state::StateDir;
use serde_json::json;

use super::Books;
use crate::catalogue::offer;
use crate::cli::{Directories, REFUSED, output};
use crate::manage::record;

pub(super) fn export(names: &[String], directories: &Directories) -> anyhow::Result<ExitCode> {
    let books = Books::open(directories)?;
    for name in names {
        books
            .standing(name)?
            .connection()
            .with_context(|| format!("`{name}` is not approved, so it cannot be exported"))?;
    }
    books.broken.iter().for_each(|problem| output::note("left out", problem));
    let mut connections = Terms::new();
    for connection in
        books.policy.connections().filter(|connection| names.is_empty() || names.contains(&connection.name))
    {
        let name = &connection.name;
        // Without its local keys, it would come back as plain HTTP to the same place.
        if connection.protocol.is_some() {
            output::note("left out", format!("{name}: a `protocol` is local only; copy its file"));
            continue;
        }
        let mut terms = ConnectionEdit::open(&directories.config(), name)?.terms()?;
        for field in &connection.credential.stored_values {
            output::note("left blank", format!("{name}: only its own file may fill `{field}` from a store"));
        }
        let values = terms.get_mut("values").and_then(|values| values.as_object_mut());
        values
            .into_iter()
            .flatten()
            .filter(|(_, entry)| entry.is_object())
            .for_each(|(_, entry)| *entry = "".into());
        connections.insert(name.clone(), terms.into());
    }
    output::body(format!("{:#}\n", json!({ "version": 1, "connections": connections })).as_bytes());
    Ok(ExitCode::SUCCESS)
}

pub(super) async fn import(file: &Path, directories: &Directories) -> anyhow::Result<ExitCode> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(file).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}", file.display()))?;
    let entries = read_import(&bytes).map_err(|why| anyhow!("{}: {why}", file.display()))?;
    let (books, state) = (Books::open(directories)?, StateDir::create(&directories.state_dir)?);

    let (mut seen, mut status) = (Vec::new(), ExitCode::SUCCESS);
    for (name, entry) in entries {
        let outcome = match entry {
            _ if seen.contains(&name) => Err("an earlier entry has this name; rename one".into()),
            Ok(proposal) => match offer(proposal, true, &books.policy, &state)?.0 {
                ProposalStatus::Approved => Ok("the same as the grant".into()),
                ProposalStatus::Pending => Ok(format!("waits for review: legate connections show {name}")),
                _ => Err("that name has been revoked".into()),
            },
            Err(objection) => Err(objection.detail),
        };
        match outcome {
            Ok::<String, String>(standing) => output::line(format!("{name}: {standing}")),
            Err(why) => {
                output::note("left out", format!("{name:.64}: {why:.500}"));
                status = REFUSED.into();
            }
        }
        seen.push(name);
    }
    record::put_in_force(directories).await;
    Ok(status)
}
