//! A snapshot of the allowlist, the connections and the hooks.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use legate_allowlist::{Allowlist, Method, Origin, Path, PathPattern};

use crate::network_rules::{NetworkRules, PreparedVerdicts};
use crate::toml_reader::Source;
use crate::{Connection, ConnectionState, Device, Devices, Hook, Rules};

/// SHA-256 of a file's text.
pub(crate) type Digest = [u8; 32];

pub(crate) type Hooks = BTreeMap<String, (Digest, Arc<Hook>)>;

/// Everything that decides what a job may do.
#[derive(Debug)]
pub struct Policy {
    pub(crate) rules: (Digest, Arc<Rules>),
    pub(crate) connection_states: BTreeMap<String, (Digest, ConnectionState)>,
    pub(crate) hooks: Hooks,
    by_origin: HashMap<Origin, Vec<Arc<Connection>>>,
    /// The verdicts for the connections' origins that are literal addresses.
    prepared: PreparedVerdicts,
}

/// The default policy allows nothing.
impl Default for Policy {
    fn default() -> Self {
        Self::new(Default::default(), BTreeMap::new(), Hooks::new())
    }
}

impl Policy {
    pub(crate) fn new(
        rules: (Digest, Arc<Rules>),
        connection_states: BTreeMap<String, (Digest, ConnectionState)>,
        hooks: Hooks,
    ) -> Self {
        let mut policy =
            Self { rules, connection_states, hooks, by_origin: HashMap::new(), prepared: HashMap::new() };
        let mut by_origin: HashMap<_, Vec<_>> = HashMap::new();
        for connection in policy.connections() {
            for origin in
                connection.origins.iter().chain(policy.devices_of(connection).map(|device| &device.origin))
            {
                by_origin.entry(origin.clone()).or_default().push(connection.clone());
            }
        }
        policy.by_origin = by_origin;
        let origins =
            HashSet::<_>::from_iter(policy.connections().flat_map(|connection| &connection.origins));
        let prepare =
            |origin: &Origin| policy.allowlist().prepare(origin).map(|verdict| (origin.clone(), verdict));
        policy.prepared = origins.into_iter().filter_map(prepare).collect();
        policy
    }

    /// Returns a copy with other `rules`, or with another state for one connection. The copy is only for reviewing an
    /// edit, and its digest means nothing.
    pub fn edited(&self, rules: Option<Arc<Rules>>, connection: Option<(&str, ConnectionState)>) -> Self {
        let mut states = self.connection_states.clone();
        states.extend(connection.map(|(name, state)| (name.to_owned(), (Digest::default(), state))));
        Self::new(
            (Digest::default(), rules.unwrap_or_else(|| self.rules.1.clone())),
            states,
            self.hooks.clone(),
        )
    }

    /// Returns a digest of the files that are in force. Replicas with the same files have the same digest.
    pub fn digest(&self) -> String {
        let connection_states =
            self.connection_states.iter().flat_map(|(name, (digest, _))| [name.as_bytes(), b"\0", digest]);
        let hooks = self.hooks.iter().flat_map(|(name, (digest, _))| [name.as_bytes(), b"\x01", digest]);
        let parts: Vec<_> =
            std::iter::once(&self.rules.0[..]).chain(connection_states).chain(hooks).collect();
        format!("sha256:{}", hex::encode(legate_protocol::sha256(&parts.concat())))
    }

    /// Returns the content of `allowlist.toml`.
    pub fn rules(&self) -> &Rules {
        &self.rules.1
    }

    /// Returns the rules if they were parsed from the same text as `source`, which saves parsing it again.
    pub fn rules_parsed_from(&self, source: &Source) -> Option<Arc<Rules>> {
        let (digest, rules) = &self.rules;
        (*digest == source.digest()).then(|| rules.clone())
    }

    /// Returns the hook `name`, if its file loaded.
    pub fn hook(&self, name: &str) -> Option<&Arc<Hook>> {
        self.hooks.get(name).map(|(_, hook)| hook)
    }

    /// Returns every hook, in order of name.
    pub fn hooks(&self) -> impl Iterator<Item = &Arc<Hook>> {
        self.hooks.values().map(|(_, hook)| hook)
    }

    /// The network rules.
    pub fn allowlist(&self) -> &Allowlist {
        &self.rules.1.allowlist
    }

    /// The rules that `legate-egress` checks a request against.
    pub fn network_rules(&self) -> NetworkRules<'_> {
        NetworkRules { rules: self.rules(), prepared: Some(&self.prepared) }
    }

    /// The devices.
    pub fn devices(&self) -> &Devices {
        &self.rules.1.devices
    }

    /// The devices that `connection` names.
    pub fn devices_of<'a>(&'a self, connection: &Connection) -> impl Iterator<Item = &'a Device> {
        let candidates = connection.is_for_devices().then(|| self.devices().iter());
        candidates.into_iter().flatten().filter(|device| connection.names_device(&device.name))
    }

    /// Returns the state of the connection `name`, if its file loaded.
    pub fn connection_state(&self, name: &str) -> Option<&ConnectionState> {
        self.connection_states.get(name).map(|(_, connection_state)| connection_state)
    }

    /// Returns the name and state of every connection, including revoked ones.
    pub fn connection_states(&self) -> impl Iterator<Item = (&str, &ConnectionState)> {
        self.connection_states.iter().map(|(name, (_, connection_state))| (name.as_str(), connection_state))
    }

    /// The approved connections, by name.
    pub fn connections(&self) -> impl Iterator<Item = &Arc<Connection>> {
        self.connection_states.values().filter_map(|(_, connection_state)| match connection_state {
            ConnectionState::Approved(connection) => Some(connection),
            ConnectionState::Revoked => None,
        })
    }

    /// Returns the approved connections that list `origin`, or that name the device at `origin`.
    pub fn claimants(&self, origin: &Origin) -> &[Arc<Connection>] {
        self.by_origin.get(origin).map_or(&[], Vec::as_slice)
    }

    /// Returns sample requests within the scope of `connection`. If the allow rules admit any request in that
    /// scope, they admit one of the samples.
    pub fn sample_requests(&self, connection: &Connection) -> Vec<(Method, Path)> {
        let anything = Vec::from_iter("/**".parse::<PathPattern>());
        let granted: HashSet<_> = self.allowlist().path_patterns().collect();
        let own = connection.paths().unwrap_or(&anything).iter();
        let paths = own.flat_map(|own| {
            anything.iter().chain(granted.iter().copied()).filter_map(|granted| own.shared_example(granted))
        });
        let methods = || Method::ALL.into_iter().filter(|&method| connection.allows_method(method));
        paths.flat_map(|path| methods().map(move |method| (method, path.clone()))).collect()
    }
}
