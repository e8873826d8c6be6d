//! Compares the settings in `agent.toml`, or in Helm values, and the files that were not read.
//!
//! Values are never shown, because a proxy's URL may hold a password.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Area, Found, UNJUDGED};
use crate::PolicyFiles;
use crate::policy_files::Settings;

/// A change to any other setting counts as widening. `paused` and the policy itself are compared by meaning.
const HARMLESS_AGENT_KEYS: [&str; 5] =
    ["version", "paused", "limits.memory", "limits.drain_timeout", "observe.listen"];
const HARMLESS_HELM_KEYS: [&str; 19] = [
    "allowlist",
    "connections",
    "hooks",
    "paused",
    "limits.memoryMiB",
    "limits.drainSeconds",
    "observe.address",
    "observe.port",
    "observe.logFormat",
    "persistence.size",
    "resources",
    "readiness",
    "disruptionBudget",
    "spread",
    "podMonitor",
    "nodeSelector",
    "tolerations",
    "affinity",
    "priorityClassName",
];

fn comparable<'a>(one: &'a PolicyFiles, other: &'a PolicyFiles) -> Option<(&'a Settings, &'a Settings)> {
    let (one, other) = one.sources.settings.as_ref().zip(other.sources.settings.as_ref())?;
    (one.is_helm == other.is_helm).then_some((one, other))
}

pub(super) fn not_compared(old: &PolicyFiles, new: &PolicyFiles) -> Option<&'static str> {
    let has_settings = old.sources.settings.is_some() || new.sources.settings.is_some();
    (has_settings && comparable(old, new).is_none())
        .then_some("Only the allowlists and the connections were compared, because the two sides do not both have agent.toml or Helm values.")
}

pub(super) fn compare(new_files: &PolicyFiles, old_files: &PolicyFiles, found: &mut Found<'_>) {
    let (unread, before) = (&new_files.sources.unread, &old_files.sources.unread);
    let changed = BTreeSet::from_iter(
        unread.keys().chain(before.keys()).filter(|name| unread.get(*name) != before.get(*name)),
    );
    found.add_each(Area::Reach, UNJUDGED, changed.iter().map(|name| format!("the file {name}")));

    let Some((new, old)) = comparable(new_files, old_files) else { return };
    let harmless: &[&str] = if new.is_helm { &HARMLESS_HELM_KEYS } else { &HARMLESS_AGENT_KEYS };
    let mut changed =
        Vec::from_iter((new.overrides != old.overrides).then(|| "other sources of values".to_owned()));
    let [new, old] = [new, old].map(|settings| Value::from(settings.keys.clone()));
    for key in changed_keys(&new, &old).filter(|key| !harmless.contains(&key.as_str())) {
        let is_table = |settings: &Value| settings.get(key).is_none_or(Value::is_object);
        match is_table(&new) && is_table(&old) {
            true => changed.extend(changed_keys(&new[key], &old[key]).map(|inner| format!("{key}.{inner}"))),
            // The chart's lists are empty by default.
            false
                if [&new, &old]
                    .iter()
                    .all(|settings| settings.get(key).is_none_or(|list| *list == json!([]))) => {}
            false => changed.push(key.clone()),
        }
    }
    changed.retain(|key| !harmless.contains(&key.as_str()));
    let known = old_files.certificates_in(&old);
    let replaced = new_files.certificates_in(&new).into_iter().filter(|file| !known.contains(file));
    changed.extend(replaced.map(|certificate| format!("the certificate {}", certificate.file)));
    found.add_each(Area::Reach, UNJUDGED, changed);

    let level = |settings: &Value| match settings["paused"]
        .to_string()
        .trim_matches('"')
        .trim()
        .to_lowercase()
        .as_str()
    {
        "all" => 2,
        "true" => 1,
        _ => 0,
    };
    match (level(&new), level(&old)) {
        (0 | 1, 2) => found.add(Area::Reach, "run the jobs that are stopped by", "paused = \"all\""),
        (0, 1) => found.add(Area::Write, "run the writes that are stopped by", "paused = true"),
        _ => {}
    }
}

fn changed_keys<'v>(new: &'v Value, old: &'v Value) -> impl Iterator<Item = &'v String> {
    let keys = [new, old].into_iter().filter_map(Value::as_object).flat_map(|table| table.keys());
    BTreeSet::from_iter(keys).into_iter().filter(|key| new.get(key) != old.get(key))
}
