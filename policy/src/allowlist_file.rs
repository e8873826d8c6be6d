//! `allowlist.toml`.

use std::collections::HashMap;

use legate_allowlist::{
    AllowRule, Allowlist, DenyRule, HostPattern, Method, Network, PathPattern, PortRange, RuleError, RuleSpec,
};
use serde::Deserialize;

use crate::agent::check_version;
use crate::device::DeviceEntry;
use crate::reading::{At, Fault, List, Source, Text};
use crate::{Devices, Problems};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AllowlistFile {
    version: Option<At<u32>>,
    #[serde(default)]
    allow: Vec<At<RuleEntry>>,
    #[serde(default)]
    deny: Vec<At<RuleEntry>>,
    #[serde(default)]
    device: Vec<At<DeviceEntry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RuleEntry {
    name: String,
    hosts: Option<List<Text<HostPattern>>>,
    networks: Option<List<Text<Network>>>,
    ports: Option<List<Text<PortRange>>>,
    methods: Option<List<Text<Method>>>,
    paths: Option<List<Text<PathPattern>>>,
    #[serde(default)]
    plain_http: bool,
    #[serde(default)]
    via_proxy: bool,
}

/// All that `allowlist.toml` says.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Rules {
    /// `[[allow]]` and `[[deny]]`.
    pub allowlist: Allowlist,
    /// `[[device]]`.
    pub devices: Devices,
}

pub(crate) fn parse(source: &Source) -> Result<Rules, Problems> {
    let file: AllowlistFile = source.parse()?;
    check_version(file.version).map_err(|fault| source.problem(fault))?;
    let mut builder = RuleBuilder::default();
    let allow = builder.build(file.allow, AllowRule::new);
    let deny = builder.build(file.deny, DenyRule::new);
    let devices = Devices::new(file.device).map_err(|fault| builder.faults.push(fault)).unwrap_or_default();
    let problems = builder.faults.into_iter().map(|fault| source.problem(fault)).collect();
    Problems::or(problems, Rules { allowlist: Allowlist::new(allow, deny), devices })
}

#[derive(Default)]
struct RuleBuilder {
    lines_by_name: HashMap<String, usize>,
    faults: Vec<Fault>,
}

impl RuleBuilder {
    fn build<R>(
        &mut self,
        entries: Vec<At<RuleEntry>>,
        make: fn(RuleSpec) -> Result<R, RuleError>,
    ) -> Vec<R> {
        let mut rules = Vec::with_capacity(entries.len());
        for At { line, value: entry } in entries {
            let name = entry.name.trim().to_owned();
            // The audit record names the deciding rule, so a name must mean one rule.
            if let Some(earlier) = self.lines_by_name.insert(name.clone(), line) {
                self.faults.push(Fault::at(
                    line,
                    format!("the rule on line {earlier} is also named `{name}`; rename one"),
                ));
            }
            let spec = RuleSpec {
                name,
                line,
                hosts: entry.hosts.map(List::into_values),
                networks: entry.networks.map(List::into_values),
                ports: entry.ports.map(List::into_values),
                methods: entry.methods.map(List::into_values),
                paths: entry.paths.map(List::into_values),
                plain_http: entry.plain_http,
                via_proxy: entry.via_proxy,
            };
            match make(spec) {
                Ok(rule) => rules.push(rule),
                Err(error) => self.faults.push(Fault::at(line, error)),
            }
        }
        rules
    }
}
