//! Parses and validates `allowlist.toml`.

use std::collections::HashMap;
use std::path::Path;

use legate_allowlist::{
    AllowRule, Allowlist, DenyRule, HostPattern, Method, Network, PathPattern, PortRange, RuleError, RuleSpec,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::agent::{FORMAT_VERSION, check_version};
use crate::device::DeviceEntry;
use crate::test_entries::{self, TestEntry};
use crate::toml_reader::{List, ParseError, Source, Text, WithLine};
use crate::{Devices, Moment, Problems, Rules};

const MAX_RULES: usize = 200_000;
/// The limit on entries of `hosts` and `networks`, counted over all rules.
pub const MAX_TARGETS: usize = 500_000;

/// The allowlist says where the agent may connect. Nothing is allowed by default. The file holds at most
/// 200,000 rules, and at most 500,000 networks and hosts over all rules.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct AllowlistFile {
    /// The version of the file format. Only version 1 exists.
    #[schemars(extend("default" = FORMAT_VERSION))]
    version: Option<WithLine<u32>>,
    /// The allow rules. A request is allowed if an allow rule matches it and no deny rule does. An allow rule
    /// needs `hosts`, `networks` or both.
    #[serde(default)]
    allow: Vec<WithLine<RuleEntry>>,
    /// The deny rules. A deny rule wins over every allow rule and every `[[device]]` entry, wherever it is in
    /// the file. A deny rule needs either `hosts` or `networks`, and cannot have both.
    #[serde(default)]
    deny: Vec<WithLine<RuleEntry>>,
    /// Devices on the local network, which the agent trusts by a pinned certificate.
    #[serde(default)]
    device: Vec<WithLine<DeviceEntry>>,
    /// Tests of the allowlist. If a test fails, the file does not load.
    #[serde(default)]
    test: Vec<WithLine<TestEntry>>,
}

/// An allow rule or a deny rule. A rule matches a request when all of the rule's keys match. An empty list is
/// an error.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RuleEntry {
    /// The rule's name, which must be unique among all allow and deny rules. The audit log shows the name.
    name: String,
    /// The host names that the rule matches. A leading `*.` matches subdomains at any depth, so
    /// `*.corp.example` matches `a.b.corp.example` but not `corp.example`. An allow rule with `hosts` and no
    /// `networks` allows those names only if they resolve to a public address. To allow a private address,
    /// add `networks`.
    hosts: Option<List<Text<HostPattern>>>,
    /// The addresses that the rule matches. Each entry is a CIDR block, one address, or a range such as
    /// `"10.0.0.5-10.0.0.9"`. In an allow rule with `hosts`, the names must resolve to these addresses. A
    /// rule without `hosts` matches any address in these networks, whether the URL has a name or an IP
    /// address.
    networks: Option<List<Text<Network>>>,
    /// The ports that the rule matches, as numbers or as ranges such as `"9090-9099"`. By default an allow
    /// rule matches port 443, and also port 80 if `plain_http` is set. By default a deny rule matches every
    /// port.
    ports: Option<List<Text<PortRange>>>,
    /// The HTTP methods that the rule matches. By default the rule matches every method. Allowing GET does
    /// not allow HEAD, but denying GET also denies HEAD. To allow a `tcp://` origin, which has no method,
    /// leave this key out.
    methods: Option<List<Text<Method>>>,
    /// The paths that the rule matches. `*` stands for one whole segment, and a final `**` stands for the
    /// rest of the path, which may be empty. By default the rule matches every path. An allow rule matches
    /// only the spelling that you wrote, so allowing `/admin` does not allow `/Admin`. A deny rule matches
    /// other spellings too, so denying `/admin` also denies `/Admin/` and `/admin.json`. To allow a `tcp://`
    /// origin, which has no path, leave this key out.
    paths: Option<List<Text<PathPattern>>>,
    /// Allows `http://` as well as `https://`. The rule must have `networks`. Even with this key, the agent
    /// never sends plain HTTP to a public address. This key is only for allow rules.
    #[serde(default)]
    plain_http: bool,
    /// Sends requests for the rule's `hosts` through the proxy. The rule must have no `networks`, and covers
    /// only `https://`. The proxy resolves the name, so the agent never sees the address. The agent therefore
    /// cannot check the address against the `networks` of deny rules, or against its built-in list of
    /// forbidden addresses. This key is only for allow rules.
    #[serde(default)]
    via_proxy: bool,
    /// For an allow rule only, the time at which the rule stops matching. No reload is needed at that time.
    /// Write a date such as `2027-01-31`, which means the start of that day in UTC, or a time such as
    /// `2027-01-31T18:00:00Z`. By default the rule never expires.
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
        parse_allowlist(&Source::read(file, Path::new(""))?)
    }
}

/// Parses and validates the text of an allowlist, and runs its `[[test]]` entries.
pub fn parse_allowlist(source: &Source) -> Result<Rules, Problems> {
    let file: AllowlistFile = source.parse()?;
    check_version(file.version).map_err(|error| source.problem(error))?;
    check_limits(&file.allow, &file.deny).map_err(|error| source.problem(error))?;
    let mut builder = RuleBuilder::default();
    let allow = builder.build(file.allow, AllowRule::new);
    let deny = builder.build(file.deny, DenyRule::new);
    let devices = Devices::new(file.device).map_err(|error| builder.errors.push(error)).unwrap_or_default();
    let rules = Rules { allowlist: Allowlist::new(allow, deny), devices };
    // With a rule missing, tests would fail for the wrong reason.
    let errors =
        if builder.errors.is_empty() { test_entries::failures(file.test, &rules) } else { builder.errors };
    Problems::or(errors.into_iter().map(|error| source.problem(error)).collect(), rules)
}

fn check_limits(allow: &[WithLine<RuleEntry>], deny: &[WithLine<RuleEntry>]) -> Result<(), ParseError> {
    let mut targets = 0;
    for (earlier_rules, entry) in allow.iter().chain(deny).enumerate() {
        let RuleEntry { hosts, networks, .. } = &entry.value;
        targets += hosts.as_deref().map_or(0, <[_]>::len) + networks.as_deref().map_or(0, <[_]>::len);
        if earlier_rules == MAX_RULES {
            return Err(entry
                .error(format!("an allowlist holds at most {MAX_RULES} rules; put more networks in each")));
        }
        if targets > MAX_TARGETS {
            return Err(entry.error(format!(
                "an allowlist holds at most {MAX_TARGETS} networks and hosts; merge neighbouring networks"
            )));
        }
    }
    Ok(())
}

#[derive(Default)]
struct RuleBuilder {
    lines_by_name: HashMap<String, usize>,
    errors: Vec<ParseError>,
}

impl RuleBuilder {
    fn build<R>(
        &mut self,
        entries: Vec<WithLine<RuleEntry>>,
        make: fn(RuleSpec) -> Result<R, RuleError>,
    ) -> Vec<R> {
        let mut rules = Vec::with_capacity(entries.len());
        for WithLine { line, value: entry } in entries {
            let spec = entry.into_spec(line);
            let name = &spec.name;
            // The audit log names the rule that decided, so each name must be unique.
            if let Some(earlier) = self.lines_by_name.insert(name.clone(), line) {
                self.errors.push(ParseError::at(
                    line,
                    format!("the rule on line {earlier} is also named `{name}`; rename one"),
                ));
            }
            match make(spec) {
                Ok(rule) => rules.push(rule),
                Err(error) => self.errors.push(ParseError::at(line, error)),
            }
        }
        rules
    }
}
