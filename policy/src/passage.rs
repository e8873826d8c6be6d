//! Through which rules a connection reaches an origin, and at what risk. Where in doubt it shows more.

use std::net::IpAddr;

use legate_allowlist::{Bearing, Method, Origin, PathPattern};

use crate::{Class, Connection, Policy};

/// What stands between a connection and one origin.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Passage<'a> {
    /// Each allow rule that admits some job, with the strictest class of those jobs.
    pub ways: Vec<(&'a str, Class)>,
    /// The deny rule that closes all of it.
    pub closed_by: Option<&'a str>,
    /// The deny rules that close some methods or paths.
    pub narrowed_by: Vec<&'a str>,
}

impl Policy {
    /// For an origin that resolves to `addresses`, or that is the `device` of that name.
    pub fn passage<'a>(
        &'a self,
        connection: &Connection,
        origin: &Origin,
        addresses: &[IpAddr],
        device: Option<&'a str>,
    ) -> Passage<'a> {
        let closings = self.allowlist().closings(origin, addresses);
        if let Some(total) = closings.iter().find(|deny| deny.methods.is_empty() && deny.paths.is_empty()) {
            return Passage { closed_by: Some(total.rule), ..Passage::default() };
        }
        let through =
            |Bearing { rule, methods, paths, .. }| Some((rule, connection.strictest_within(methods, paths)?));
        let ways = match device {
            Some(name) => Vec::from_iter(connection.strictest_within(&[], &[]).map(|class| (name, class))),
            None => self.allowlist().openings(origin, addresses).into_iter().filter_map(through).collect(),
        };
        Passage { ways, closed_by: None, narrowed_by: closings.iter().map(|deny| deny.rule).collect() }
    }
}

impl Connection {
    /// The strictest class of any job within these methods and paths. An empty list means all.
    fn strictest_within(&self, methods: &[Method], paths: &[PathPattern]) -> Option<Class> {
        let anything = Vec::from_iter("/**".parse::<PathPattern>());
        let (methods, paths) = (
            if methods.is_empty() { &Method::ALL } else { methods },
            if paths.is_empty() { &anything } else { paths },
        );
        let classified = self.classify.iter().flat_map(|entry| entry.scope.paths.iter().flatten());
        let own = self
            .paths()
            .unwrap_or(&anything)
            .iter()
            .chain(self.actions.values().map(|action| &action.pattern))
            .chain(classified);
        let examples = own.flat_map(|own| paths.iter().filter_map(|granted| own.shared_example(granted)));
        let ways =
            examples.flat_map(|path| methods.iter().flat_map(move |&method| self.ways_to(method, &path)));
        ways.map(|(_, class)| class).max()
    }
}
