//! Allow and deny rules, and their conditions on a request besides its host and address.
//!
//! LEGATE-SEC-003: if a part of a request is unknown or ambiguous, an allow rule does not match and a deny
//! rule does.

use std::sync::Arc;
use std::time::SystemTime;

use crate::host_pattern::HostPattern;
use crate::method::Method;
use crate::network::Network;
use crate::origin::Scheme;
use crate::path_pattern::PathPattern;
use crate::port::PortRange;
use crate::request::Request;

/// A rule as it was written. `None` means that the key was left out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RuleSpec {
    /// The name that is shown in verdicts and in the audit log.
    pub name: String,
    /// The line where the rule starts in its file.
    pub line: usize,
    /// The host names that the rule covers.
    pub hosts: Option<Vec<HostPattern>>,
    /// The addresses that the rule covers.
    pub networks: Option<Vec<Network>>,
    /// The ports that the rule covers. By default, an allow rule covers 443, and also 80 if it has
    /// `plain_http`. By default, a deny rule covers all ports.
    pub ports: Option<Vec<PortRange>>,
    /// The methods that the rule covers. The default is all methods.
    pub methods: Option<Vec<Method>>,
    /// The paths that the rule covers. The default is all paths.
    pub paths: Option<Vec<PathPattern>>,
    /// Whether an allow rule also covers `http://`, to addresses that are not public.
    pub plain_http: bool,
    /// Whether the agent reaches an allow rule's hosts through the proxy. The proxy then resolves the names.
    pub via_proxy: bool,
    /// When an allow rule stops matching.
    pub expires: Option<SystemTime>,
}

/// Why a rule's keys do not form a valid rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RuleError {
    /// The name is blank.
    #[error("the rule has no name; give it one, such as `name = \"monitoring\"`")]
    Unnamed,
    /// The list under this key is empty, which could mean either everything or nothing.
    #[error("`{0}` is an empty list; give it an entry, or leave the key out")]
    EmptyList(&'static str),
    /// An allow rule has neither `hosts` nor `networks`.
    #[error("an allow rule must say where it leads; add `hosts`, `networks` or both")]
    AllowWithoutTarget,
    /// A rule has `plain_http` but no `networks`. Such a rule reaches only public addresses, where plain HTTP
    /// is forbidden.
    #[error("`plain_http` never reaches a public address; add the `networks` that these hosts are in")]
    PlainHttpWithoutNetworks,
    /// A deny rule has neither `hosts` nor `networks`.
    #[error(
        "a deny rule needs `hosts` or `networks`; for every address, write `networks = [\"0.0.0.0/0\", \"::/0\"]`"
    )]
    DenyWithoutTarget,
    /// A deny rule has both `hosts` and `networks`. It would apply only where both match, so it would deny
    /// less than it seems to.
    #[error("a deny rule has `hosts` or `networks`, never both; write two rules")]
    DenyWithBothTargets,
    /// A deny rule has `plain_http`.
    #[error("a deny rule covers both http and https; remove `plain_http`")]
    PlainHttpOnDeny,
    /// `via_proxy` is combined with `networks` or `plain_http`, or is set on a deny rule.
    #[error(
        "`via_proxy` is only for an allow rule with `hosts` alone (no `networks` and no `plain_http`), because only the proxy sees the address"
    )]
    MisplacedViaProxy,
    /// A deny rule has `expires`.
    #[error("a deny rule cannot expire, because that would silently widen the allowlist; remove `expires`")]
    ExpiryOnDeny,
}

/// A rule that allows the requests that match all of its keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AllowRule(pub(crate) Rule);

/// A rule that denies the requests that match all of its keys, even if an allow rule also matches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DenyRule(pub(crate) Rule);

impl AllowRule {
    /// Checks that the keys form a valid allow rule, and fills in the defaults.
    pub fn new(spec: RuleSpec) -> Result<Self, RuleError> {
        let ports: &[_] =
            if spec.plain_http { &[PortRange::HTTPS, PortRange::HTTP] } else { &[PortRange::HTTPS] };
        let rule = Rule::new(spec, ports)?;
        match (&rule.hosts[..], &rule.networks[..]) {
            ([], []) => Err(RuleError::AllowWithoutTarget),
            (_, networks) if rule.via_proxy && (rule.conditions.plain_http || !networks.is_empty()) => {
                Err(RuleError::MisplacedViaProxy)
            }
            (_, []) if rule.conditions.plain_http => Err(RuleError::PlainHttpWithoutNetworks),
            _ => Ok(Self(rule)),
        }
    }

    /// The rule's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The line where the rule starts in its file.
    pub fn line(&self) -> usize {
        self.0.line
    }
}

impl DenyRule {
    /// Checks that the keys form a valid deny rule.
    pub fn new(spec: RuleSpec) -> Result<Self, RuleError> {
        let rule = Rule::new(spec, &[PortRange::ALL])?;
        match (&rule.hosts[..], &rule.networks[..]) {
            ([], []) => Err(RuleError::DenyWithoutTarget),
            ([_, ..], [_, ..]) => Err(RuleError::DenyWithBothTargets),
            _ if rule.via_proxy => Err(RuleError::MisplacedViaProxy),
            _ if rule.conditions.plain_http => Err(RuleError::PlainHttpOnDeny),
            _ if rule.conditions.expires.is_some() => Err(RuleError::ExpiryOnDeny),
            _ => Ok(Self(rule)),
        }
    }

    /// The rule's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The line where the rule starts in its file.
    pub fn line(&self) -> usize {
        self.0.line
    }
}

/// An allow rule or a deny rule. An empty list means that the key was left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Rule {
    pub(crate) name: Arc<str>,
    pub(crate) line: usize,
    pub(crate) hosts: Vec<HostPattern>,
    pub(crate) networks: Vec<Network>,
    pub(crate) conditions: Arc<Conditions>,
    pub(crate) via_proxy: bool,
}

/// The keys of a rule that the host and network indexes do not cover.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Conditions {
    pub(crate) ports: Vec<PortRange>,
    pub(crate) paths: Vec<PathPattern>,
    pub(crate) methods: Vec<Method>,
    pub(crate) plain_http: bool,
    pub(crate) expires: Option<SystemTime>,
}

impl Rule {
    fn new(spec: RuleSpec, default_ports: &[PortRange]) -> Result<Self, RuleError> {
        if spec.name.trim().is_empty() {
            return Err(RuleError::Unnamed);
        }
        Ok(Self {
            name: spec.name.into(),
            line: spec.line,
            via_proxy: spec.via_proxy,
            hosts: entries("hosts", spec.hosts)?,
            networks: entries("networks", spec.networks)?,
            conditions: Arc::new(Conditions {
                ports: entries("ports", spec.ports.or_else(|| Some(default_ports.to_vec())))?,
                methods: entries("methods", spec.methods)?,
                paths: entries("paths", spec.paths)?,
                plain_http: spec.plain_http,
                expires: spec.expires,
            }),
        })
    }

    pub(crate) fn spec(&self) -> RuleSpec {
        fn written<T: Clone>(list: &[T]) -> Option<Vec<T>> {
            (!list.is_empty()).then(|| list.to_vec())
        }
        RuleSpec {
            name: self.name.to_string(),
            line: self.line,
            hosts: written(&self.hosts),
            networks: written(&self.networks),
            ports: written(&self.conditions.ports),
            methods: written(&self.conditions.methods),
            paths: written(&self.conditions.paths),
            plain_http: self.conditions.plain_http,
            via_proxy: self.via_proxy,
            expires: self.conditions.expires,
        }
    }
}

fn entries<T>(key: &'static str, list: Option<Vec<T>>) -> Result<Vec<T>, RuleError> {
    match list {
        Some(list) if list.is_empty() => Err(RuleError::EmptyList(key)),
        list => Ok(list.unwrap_or_default()),
    }
}

impl Conditions {
    pub(crate) fn grants(&self, request: Request<'_>) -> bool {
        (self.plain_http || request.origin.scheme() != Scheme::Http)
            && self.has_port(request.origin.port())
            && self.grants_method(request)
            && self.grants_path(request)
            && !self.has_expired()
    }

    pub(crate) fn grants_method(&self, request: Request<'_>) -> bool {
        self.methods.is_empty() || request.method.is_some_and(|method| self.methods.contains(&method))
    }

    pub(crate) fn grants_path(&self, request: Request<'_>) -> bool {
        let has_path = |path| self.paths.iter().any(|pattern| pattern.matches(path));
        self.paths.is_empty() || request.path.is_some_and(has_path)
    }

    /// The clock is read only for a rule that has an expiry date.
    pub(crate) fn has_expired(&self) -> bool {
        self.expires.is_some_and(|end| SystemTime::now() >= end)
    }

    /// A rule that denies GET also denies HEAD. Servers handle HEAD by running the GET handler, so HEAD would
    /// reveal what the rule hides.
    pub(crate) fn restricts_method(&self, method: Method) -> bool {
        self.methods.contains(&method) || method == Method::Head && self.methods.contains(&Method::Get)
    }

    pub(crate) fn restricts(&self, request: Request<'_>) -> bool {
        let has_method = |method| self.restricts_method(method);
        let has_path = |path| self.paths.iter().any(|pattern| pattern.matches_loosely(path));
        self.has_port(request.origin.port())
            && (self.methods.is_empty() || request.method.is_none_or(has_method))
            && (self.paths.is_empty() || request.path.is_none_or(has_path))
    }

    pub(crate) fn has_port(&self, port: u16) -> bool {
        self.ports.iter().any(|range| range.contains(port))
    }
}
