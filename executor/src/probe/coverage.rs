//! Says how much of a connection the allowlist admits at one target.

use std::collections::{BTreeMap, HashSet};

use legate_allowlist::{Method, Origin, Path, PathPattern, Request};
use legate_egress::{Hop, Target};
use legate_policy::{Connection, Device, Protocol};

use super::Prober;

const MAX_LISTED: usize = 5;

/// A part of a connection that the allowlist does not admit.
pub(super) struct Gap {
    pub(super) text: String,
    /// Whether the admin is unlikely to have meant it.
    pub(super) is_mistake: bool,
}

/// One target of a connection, which has been reached at `hop`.
pub(super) struct Coverage<'a> {
    pub(super) prober: &'a Prober<'a>,
    pub(super) connection: &'a Connection,
    pub(super) origin: &'a Origin,
    pub(super) device: Option<&'a Device>,
    pub(super) hop: Hop,
}

impl Coverage<'_> {
    pub(super) async fn gap(&self) -> Option<Gap> {
        let everything = "/**".parse::<PathPattern>().ok()?;
        let granted = HashSet::from_iter(self.prober.policy.allowlist().path_patterns().chain([&everything]));
        let own = self.connection.paths().unwrap_or(std::slice::from_ref(&everything));
        match &self.connection.protocol {
            Some(Protocol::Mcp(_)) => (!self.admits(Method::Delete, own.first()?).await).then(|| Gap {
                text:
                    "it does not admit DELETE, so a server that keeps sessions is left with one for each call"
                        .into(),
                is_mistake: true,
            }),
            Some(_) => None,
            None => match self.refused_actions(&granted).await {
                None if self.connection.takes_raw_http => self.raw_requests(own, &granted).await,
                gap => gap,
            },
        }
    }

    async fn refused_actions(&self, granted: &HashSet<&PathPattern>) -> Option<Gap> {
        let mut refused = Vec::new();
        'actions: for (name, action) in
            self.connection.actions.iter().filter(|(_, action)| action.check.is_none())
        {
            for shared in granted.iter().filter_map(|granted| action.pattern.shared_with(granted)) {
                if self.admits(action.method, &shared).await {
                    continue 'actions;
                }
            }
            refused.push(name.clone());
        }
        let text = format!(
            "it refuses {} of the {} actions: {}",
            refused.len(),
            self.connection.actions.len(),
            list(&refused)
        );
        (!refused.is_empty()).then_some(Gap { text, is_mistake: true })
    }

    async fn raw_requests(&self, own: &[PathPattern], granted: &HashSet<&PathPattern>) -> Option<Gap> {
        let methods =
            Vec::from_iter(Method::ALL.into_iter().filter(|&method| self.connection.allows_method(method)));
        let mut is_whole = true;
        for pattern in own {
            is_whole &= self.admitted_methods(&methods, pattern).await.len() == methods.len();
        }
        let mut admitted = BTreeMap::new();
        let shared = own.iter().flat_map(|own| granted.iter().filter_map(|granted| own.shared_with(granted)));
        for pattern in shared.filter(|_| !is_whole) {
            let methods = self.admitted_methods(&methods, &pattern).await;
            admitted.extend((!methods.is_empty()).then(|| (pattern.to_string(), methods.join(", "))));
        }
        let has_wildcard = |pattern: &String| pattern.contains('*');
        let is_mistake =
            !admitted.keys().any(has_wildcard) && own.iter().any(|own| has_wildcard(&own.to_string()));
        let each =
            Vec::from_iter(admitted.iter().map(|(pattern, methods)| format!("{methods} on {pattern}")));
        (!each.is_empty()).then(|| Gap { text: format!("it admits only {}", list(&each)), is_mistake })
    }

    async fn admitted_methods(&self, methods: &[Method], pattern: &PathPattern) -> Vec<&'static str> {
        let mut admitted = Vec::new();
        for &method in methods {
            admitted.extend(self.admits(method, pattern).await.then(|| method.as_str()));
        }
        admitted
    }

    /// Tries a path that no rule is likely to name, so that only a wildcard admits it where `pattern` has one.
    async fn admits(&self, method: Method, pattern: &PathPattern) -> bool {
        let Ok(path) = pattern.to_string().replace("**", "*/*").replace('*', "any-value").parse::<Path>()
        else {
            return false;
        };
        let addresses = Vec::from_iter(self.hop.address());
        let request = Request::new(self.origin, method, &path);
        let target =
            Target { request, connection: Some(self.connection), device: self.device, addresses: &addresses };
        self.prober.egress.admit(self.prober.policy.network_rules(), target).await.is_ok()
    }
}

fn list(items: &[String]) -> String {
    match items.split_at_checked(MAX_LISTED) {
        Some((shown, rest @ [_, ..])) => format!("{}; and {} more", shown.join("; "), rest.len()),
        _ => items.join("; "),
    }
}
