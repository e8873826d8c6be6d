//! The audit line for a change of policy, which says what changed and who changed it (LEGATE-SEC-011).

use std::collections::BTreeMap;
use std::sync::Arc;

use legate_executor::Executor;
use legate_policy::{Outline, Paused};
use legate_protocol::PublicKey;
use legate_state::StateDir;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::ReloadReport;

/// Each list of names is cut at this many bytes, so that the line stays short enough to be read back.
const MAX_LIST_BYTES: usize = 8 << 10;

/// The admin whose command asked for a reload.
#[derive(Clone, Serialize, Deserialize)]
pub struct Requester {
    /// The admin's name.
    pub admin: String,
    /// The file that the command has saved, if any. Someone else may have edited any other file.
    pub saved: Option<Saved>,
}

/// A file that a command has saved.
#[derive(Clone, Serialize, Deserialize)]
pub enum Saved {
    /// The command saved `allowlist.toml`.
    Allowlist,
    /// The command saved the file of the connection with this name.
    Connection(String),
}

impl Requester {
    /// Returns whether the file that this admin saved accounts for every difference between `old` and `new`.
    fn explains(&self, old: &Outline, new: &Outline) -> bool {
        match &self.saved {
            None => false,
            _ if old.hooks != new.hooks => false,
            Some(Saved::Allowlist) => old.connections == new.connections,
            Some(Saved::Connection(saved)) => {
                let is_other = |(name, _): &(&String, &String)| *name != saved;
                (&old.allow, &old.deny, &old.devices) == (&new.allow, &new.deny, &new.devices)
                    && old.connections.iter().filter(is_other).eq(new.connections.iter().filter(is_other))
            }
        }
    }
}

pub(super) async fn write(
    executor: &Arc<Executor>,
    state: &StateDir,
    report: &ReloadReport,
    keys: Vec<PublicKey>,
    requester: Option<Requester>,
) -> anyhow::Result<()> {
    let (policy, paused) = (executor.policy(), executor.kill_switch().paused());
    let mut facts = json!({
        "digest": report.digest,
        "connections": within_limit(policy.connections().map(|connection| &connection.name)),
        "paused": paused >= Paused::Writes,
        "reads_paused": paused == Paused::All,
        "keys": keys,
        "problems": report.problems.len(),
    });
    let state_dir = state.clone();
    let compare = move || {
        let (old, new) = (legate_state::recorded_policy(&state_dir), policy.outline());
        facts["changes"] = changes(&old, &new);
        if let Some(requester) = requester {
            facts[if requester.explains(&old, &new) { "by" } else { "reloaded_by" }] = json!(requester.admin);
        }
        (facts, (old != new).then_some(new))
    };
    let (facts, outline) = tokio::task::spawn_blocking(compare).await?;
    executor.services().audit.note("policy", &facts).await?;

    if let Some((outline, state)) = outline.zip(Some(state.clone())) {
        let saved = tokio::task::spawn_blocking(move || legate_state::save_recorded_policy(&state, &outline));
        if let Err(error) = saved.await? {
            tracing::warn!("the next `policy` line of the audit log will repeat these changes: {error}");
        }
    }
    Ok(())
}

/// Lists the changes, for example `{"allow": {"added": ["grafana"]}}`. Unchanged entries are left out.
fn changes(old: &Outline, new: &Outline) -> Value {
    let mut changes = json!({});
    for (kind, old, new) in [
        ("allow", &old.allow, &new.allow),
        ("deny", &old.deny, &new.deny),
        ("devices", &old.devices, &new.devices),
        ("connections", &old.connections, &new.connections),
        ("hooks", &old.hooks, &new.hooks),
    ] {
        let changed = new.iter().filter(|(name, digest)| old.get(*name).is_some_and(|old| old != *digest));
        let changed = changed.map(|(name, _)| name).collect();
        for (how, names) in
            [("added", only_in(new, old)), ("removed", only_in(old, new)), ("changed", changed)]
        {
            let listed = within_limit(names.iter().copied());
            if listed.len() < names.len() {
                changes[kind][format!("{how}_more")] = json!(names.len() - listed.len());
            }
            if !listed.is_empty() {
                changes[kind][how] = json!(listed);
            }
        }
    }
    changes
}

fn only_in<'a>(these: &'a BTreeMap<String, String>, others: &BTreeMap<String, String>) -> Vec<&'a String> {
    these.keys().filter(|name| !others.contains_key(*name)).collect()
}

fn within_limit<'a>(names: impl Iterator<Item = &'a String>) -> Vec<&'a String> {
    let mut bytes = 0;
    let fits = |name: &&String| {
        bytes += json!(name).to_string().len() + 1;
        bytes <= MAX_LIST_BYTES
    };
    names.take_while(fits).collect()
}
