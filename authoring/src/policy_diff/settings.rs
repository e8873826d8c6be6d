//! Compares the settings in `agent.toml`, or in Helm values, that bear on what the platform can do.
//!
//! Values are never shown, because a proxy's URL may hold a password.

use serde_json::Value;

use super::{Area, Found, UNJUDGED};
use crate::PolicyFiles;
use crate::policy_files::Settings;

/// These decide who the platform is, what a secret reference means, whom the agent trusts, and how limits are shared.
const AGENT_KEYS: [&str; 8] = [
    "id",
    "control_plane",
    "stores",
    "network",
    "first_use_pins",
    "label_key_file",
    "replicas",
    "limits/job_timeout",
];
const HELM_KEYS: [&str; 15] = [
    "id",
    "controlPlane",
    "allowlistConfigMap",
    "connectionConfigMaps",
    "secretStores",
    "stores",
    "files",
    "serviceAccount",
    "network",
    "networkPolicy",
    "env",
    "secretEnv",
    "labelKeySecret",
    "persistence/enabled",
    "limits/jobTimeoutSeconds",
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
    let Some((new, old)) = comparable(new_files, old_files) else { return };
    let keys: &[&str] = if new.is_helm { &HELM_KEYS } else { &AGENT_KEYS };
    let [new, old] = [new, old].map(|settings| Value::from(settings.keys.clone()));
    let differs = |key: &&&str| new.pointer(&format!("/{key}")) != old.pointer(&format!("/{key}"));
    let changed = keys.iter().filter(differs).map(|key| key.replace('/', "."));
    let ca_files = &new["network"]["ca_files"];
    let has_other_ca = new_files.with_contents(ca_files) != old_files.with_contents(ca_files);
    found.add_each(
        Area::Reach,
        UNJUDGED,
        changed.chain(has_other_ca.then(|| "the content of network.ca_files".into())),
    );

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
