//! A digest of each rule, device and connection. The audit log uses them to say what a reload changed.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::UNIX_EPOCH;

use legate_allowlist::RuleSpec;
use serde::{Deserialize, Serialize};

use crate::{Device, PinSource, Policy};

/// Digests by name. Moving a rule within its file does not change its digest.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outline {
    /// Allow rules.
    pub allow: BTreeMap<String, String>,
    /// Deny rules.
    pub deny: BTreeMap<String, String>,
    /// Devices.
    pub devices: BTreeMap<String, String>,
    /// Connection files.
    pub connections: BTreeMap<String, String>,
    /// Hook files.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub hooks: BTreeMap<String, String>,
}

impl Policy {
    /// Returns the digests of this policy's rules, devices and connections.
    pub fn outline(&self) -> Outline {
        let (allow, deny) = self.allowlist().specs();
        let by_name =
            |rules: Vec<RuleSpec>| rules.iter().map(|rule| (rule.name.clone(), rule_digest(rule))).collect();
        Outline {
            hooks: self.hooks.iter().map(|(name, (text, _))| (name.clone(), digest(text))).collect(),
            allow: by_name(allow),
            deny: by_name(deny),
            devices: self
                .devices()
                .iter()
                .map(|device| (device.name.clone(), device_digest(device)))
                .collect(),
            connections: self
                .connection_states
                .iter()
                .map(|(name, (text, _))| (name.clone(), digest(text)))
                .collect(),
        }
    }
}

pub(crate) fn rule_digest(rule: &RuleSpec) -> String {
    fn list(items: &Option<Vec<impl Display>>) -> Vec<String> {
        items.iter().flatten().map(ToString::to_string).collect()
    }
    let RuleSpec { name, line: _, hosts, networks, ports, methods, paths, plain_http, via_proxy, expires } =
        rule;
    let expires = expires.and_then(|time| time.duration_since(UNIX_EPOCH).ok()).map(|since| since.as_secs());
    let lists = [list(hosts), list(networks), list(ports), list(methods), list(paths)];
    digest(serde_json::json!([name, lists, plain_http, via_proxy, expires]).to_string().as_bytes())
}

fn device_digest(Device { origin, pin, concurrency, .. }: &Device) -> String {
    let pin = match pin {
        PinSource::FirstUse => "first-use".into(),
        PinSource::Explicit(pin) => pin.to_string(),
    };
    digest(format!("{origin} {pin} {concurrency}").as_bytes())
}

fn digest(bytes: &[u8]) -> String {
    hex::encode(&legate_protocol::sha256(bytes)[..16])
}
