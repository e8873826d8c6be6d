//! `allowlist.toml`.

use std::collections::HashMap;
use std::path::Path;

use legate_allowlist::{
    AllowRule, Allowlist, DenyRule, HostPattern, Method, Network, PathPattern, PortRange, RuleError, RuleSpec,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::agent::check_version;
use crate::device::DeviceEntry;
use crate::expectation::{self, TestEntry};
use crate::reading::{At, Fault, List, Source, Text};
use crate::{Devices, Moment, Problems, Rules};

const MAX_RULES: usize = 200_000;
/// Entries of `hosts` and `networks`, over all rules.
pub const MAX_TARGETS: usize = 500_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct AllowlistFile {
    version: Option<At<u32>>,
    /// What may be reached. A rule matches when all of its keys do.
    #[serde(default)]
    allow: Vec<At<RuleEntry>>,
    /// What may not, whatever else allows it.
    #[serde(default)]
    deny: Vec<At<RuleEntry>>,
    /// Devices on the LAN, trusted by a pinned certificate.
    #[serde(default)]
    device: Vec<At<DeviceEntry>>,
    /// Verdicts that must hold, or the file does not load.
    #[serde(default)]
    test: Vec<At<TestEntry>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RuleEntry {
    /// Names the rule in the audit record.
    name: String,
    hosts: Option<List<Text<HostPattern>>>,
    /// With `hosts`, where those names must resolve.
    networks: Option<List<Text<Network>>>,
    /// Unless given, an allow rule has 443, and 80 with `plain_http`.
    ports: Option<List<Text<PortRange>>>,
    methods: Option<List<Text<Method>>>,
    paths: Option<List<Text<PathPattern>>>,
    /// Also admits `http://`. It needs `networks`.
    #[serde(default)]
    plain_http: bool,
    /// The proxy resolves the name and makes the connection.
    #[serde(default)]
    via_proxy: bool,
    expires: Option<Moment>,
}

impl RuleEntry {
    pub(crate) fn into_spec(self, line: usize) -> RuleSpec {
        RuleSpec {
            name: self.name.trim().to_owned(),
            line,
            hosts: self.hosts.map(List::into_values),
            networks: self.networks.map(List::into_values),
            ports: self.ports.map(List::into_values),
            methods: self.methods.map(List::into_values),
            paths: self.paths.map(List::into_values),
            plain_http: self.plain_http,
            via_proxy: self.via_proxy,
            expires: self.expires.map(|moment| moment.0.into()),
        }
    }
}

impl Rules {
    /// Loads an allowlist from any file, such as one that is not in force yet.
    pub fn read(file: &Path) -> Result<Self, Problems> {
        parse(&Source::read(file, Path::new(""))?)
    }
}

pub fn parse(source: &Source) -> Result<Rules, Problems> {
    let file: AllowlistFile = source.parse()?;
    check_version(file.version).map_err(|fault| source.problem(fault))?;
    check_limits(&file.allow, &file.deny).map_err(|fault| source.problem(fault))?;
    let mut builder = RuleBuilder::default();
    let allow = builder.build(file.allow, AllowRule::new);
    let deny = builder.build(file.deny, DenyRule::new);
    let devices = Devices::new(file.device).map_err(|fault| builder.faults.push(fault)).unwrap_or_default();
    let rules = Rules { allowlist: Allowlist::new(allow, deny), devices };
    // With a rule missing, tests would fail for the wrong reason.
    let faults =
        if builder.faults.is_empty() { expectation::failures(file.test, &rules) } else { builder.faults };
    Problems::or(faults.into_iter().map(|fault| source.problem(fault)).collect(), rules)
}

fn check_limits(allow: &[At<RuleEntry>], deny: &[At<RuleEntry>]) -> Result<(), Fault> {
    let mut targets = 0;
    for (earlier_rules, entry) in allow.iter().chain(deny).enumerate() {
        let RuleEntry { hosts, networks, .. } = &entry.value;
        targets += hosts.as_deref().map_or(0, <[_]>::len) + networks.as_deref().map_or(0, <[_]>::len);
        if earlier_rules == MAX_RULES {
            return Err(entry
                .fault(format!("an allowlist holds at most {MAX_RULES} rules; put more networks in each")));
        }
        if targets > MAX_TARGETS {
            return Err(entry.fault(format!(
                "an allowlist holds at most {MAX_TARGETS} networks and hosts; merge neighbouring networks"
            )));
        }
    }
    Ok(())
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
            let spec = entry.into_spec(line);
            let name = &spec.name;
            // The audit record names the deciding rule, so a name must mean one rule.
            if let Some(earlier) = self.lines_by_name.insert(name.clone(), line) {
                self.faults.push(Fault::at(
                    line,
                    format!("the rule on line {earlier} is also named `{name}`; rename one"),
                ));
            }
            match make(spec) {
                Ok(rule) => rules.push(rule),
                Err(error) => self.faults.push(Fault::at(line, error)),
            }
        }
        rules
    }
}
