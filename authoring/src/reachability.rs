//! Finds the rules through which a connection reaches an origin, and the highest class of job that each
//! admits.
//!
//! When in doubt, the result overstates what the connection can reach.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::ops::RangeInclusive;

use legate_allowlist::{ApplicableRule, Method, Origin, PathPattern};

use legate_policy::{Action, Class, Connection, Oauth, Policy, StandingApproval, Template};

use crate::named_writes::named_writes;

/// The rules that decide whether a connection reaches one origin.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Reachability<'a> {
    /// Each allow rule that admits some job, with the highest class of the jobs that could be approved.
    pub ways: Vec<(&'a str, Class)>,
    /// The positions of the standing approvals that have not expired, and that cover a write which some rule admits.
    pub approvals: BTreeSet<usize>,
    /// The deny rule that blocks the whole origin, if there is one.
    pub closed_by: Option<&'a str>,
    /// The deny rules that close some methods or paths.
    pub narrowed_by: Vec<&'a str>,
}

/// Finds the rules that apply to `origin`, which either resolves to `addresses` or is the named `device`.
pub fn reachability<'a>(
    policy: &'a Policy,
    connection: &Connection,
    origin: &Origin,
    addresses: &[IpAddr],
    device: Option<&'a str>,
) -> Reachability<'a> {
    let closings = policy.allowlist().deny_rules_for(origin, addresses);
    if let Some(total) = closings.iter().find(|deny| deny.methods.is_empty() && deny.paths.is_empty()) {
        return Reachability { closed_by: Some(total.rule), ..Reachability::default() };
    }
    let rules = match device {
        Some(name) => vec![(name, &[][..], &[][..])],
        None => {
            let rules = policy.allowlist().allow_rules_for(origin, addresses).into_iter();
            rules.map(|ApplicableRule { rule, methods, paths, .. }| (rule, methods, paths)).collect()
        }
    };
    let narrowed_by = closings.iter().map(|deny| deny.rule).collect();
    // Thousands of rules often share a few scopes.
    let (mut found, mut known) = (Reachability { narrowed_by, ..Reachability::default() }, HashMap::new());
    for (rule, methods, paths) in rules {
        let highest = *known.entry((methods, paths)).or_insert_with(|| {
            let calls = calls_within(connection, methods, paths, &closings);
            calls.iter().map(|call| call.highest_approved(connection, &mut found.approvals)).max()
        });
        found.ways.extend(highest.map(|class| (rule, class)));
    }
    found
}

/// Lists the fields of the connection's secrets that go to `origin` with a job. If `origin` is `None`, it lists those
/// that go to the token endpoint.
pub fn secrets_sent_to<'a>(connection: &'a Connection, origin: Option<&Origin>) -> Vec<&'a str> {
    let (credential, flow) = (&connection.credential, &connection.credential.flow);
    let is_sent = |field: &&str| {
        let names_it = |template: &Template| template.fields().any(|named| named == *field);
        let mut own_origins =
            credential.per_origin_templates.iter().filter(|(_, template)| names_it(template)).peekable();
        let is_exchanged = flow.token_url().is_some()
            && (flow.is_private_to_flow(field)
                || flow.required_fields().contains(field)
                || *field == Oauth::CLIENT_ID);
        match origin {
            None => is_exchanged,
            Some(origin) if own_origins.peek().is_some() => own_origins.any(|(own, _)| own == origin),
            Some(_) => !is_exchanged || credential.additions().any(|(_, template)| names_it(template)),
        }
    };
    credential.secrets.keys().map(String::as_str).filter(is_sent).collect()
}

/// The calls of one action, or the raw requests, with one method and within one pattern of paths.
struct Calls<'a> {
    action: Option<(&'a String, &'a Action)>,
    method: Method,
    region: PathPattern,
    /// The lowest and the highest class that such a call can have.
    classes: RangeInclusive<Class>,
}

impl Calls<'_> {
    /// Returns the highest class that a person or a standing approval could let run, and adds the positions of
    /// those standing approvals to `approvals`.
    fn highest_approved(&self, connection: &Connection, approvals: &mut BTreeSet<usize>) -> Class {
        let covers = |(_, standing): &(usize, &StandingApproval)| {
            let has_path =
                |paths: &Vec<PathPattern>| paths.iter().any(|path| path.shared_with(&self.region).is_some());
            self.classes.contains(&Class::WriteReversible)
                && !standing.has_expired()
                && standing.may_cover(self.action)
                && standing.scope.has_method(self.method)
                && standing.scope.paths.as_ref().is_none_or(has_path)
        };
        let covering =
            Vec::from_iter(connection.standing().iter().enumerate().filter(covers).map(|(index, _)| index));
        approvals.extend(&covering);
        match connection.confirm {
            Some(_) => *self.classes.end(),
            None if covering.is_empty() => Class::Read,
            None => Class::WriteReversible,
        }
    }
}

/// Lists the calls that the connection can make within these methods and paths. An empty list means all.
fn calls_within<'a>(
    connection: &'a Connection,
    methods: &[Method],
    paths: &[PathPattern],
    denials: &[ApplicableRule<'_>],
) -> Vec<Calls<'a>> {
    let anything = Vec::from_iter("/**".parse::<PathPattern>());
    let (granted, own) =
        (if paths.is_empty() { &anything } else { paths }, connection.paths().unwrap_or(&anything));
    let regions: Vec<_> =
        granted.iter().flat_map(|granted| own.iter().filter_map(|own| own.shared_with(granted))).collect();
    let is_open = |method: &Method| {
        connection.allows_method(*method) && (methods.is_empty() || methods.contains(method))
    };
    let (mut calls, writes) = (Vec::new(), named_writes(connection));
    for (method, region) in Method::ALL
        .into_iter()
        .filter(is_open)
        .flat_map(|method| regions.iter().map(move |region| (method, region)))
    {
        let actions = connection.actions.iter().filter(|(_, action)| action.method == method);
        let by_action = actions.filter_map(|named @ (_, action)| {
            Some((Some(named), action.class, action.pattern.shared_with(region)?))
        });
        let raw = connection
            .takes_raw_http
            .then(|| (None, raw_class_within(connection, method, region), region.clone()));
        for (action, class, region) in by_action.chain(raw) {
            let is_met = |(handled, route, _): &&(Method, legate_policy::Route<'_>, Class)| {
                (*handled == method || (*handled, method) == (Method::Get, Method::Head))
                    && route.widest().overlaps_loosely(&region)
            };
            let highest = writes.iter().filter(is_met).map(|(.., class)| *class).fold(class, Class::max);
            let is_denied = denials.iter().any(|deny| deny.covers_all(method, &region))
                || connection.deny_paths.iter().any(|denied| denied.covers(&region));
            calls.extend((!is_denied).then_some(Calls { action, method, region, classes: class..=highest }));
        }
    }
    calls
}

/// Returns the class of raw requests in `region`. A `[[classify]]` entry lowers it only by covering all of
/// `region`.
fn raw_class_within(connection: &Connection, method: Method, region: &PathPattern) -> Class {
    let mut reads =
        connection.classify.iter().filter(|entry| entry.class == Class::Read).map(|entry| &entry.scope);
    let is_read = matches!(method, Method::Get | Method::Head)
        || reads.any(|scope| {
            scope.has_method(method) && scope.paths.iter().flatten().any(|pattern| pattern.covers(region))
        });
    if is_read { Class::Read } else { Class::WriteReversible }
}
