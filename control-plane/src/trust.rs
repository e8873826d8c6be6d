//! Which signing keys an agent's instances trust, so that none is retired while one needs it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Instant;

use legate_protocol::PublicKey;

use crate::store::LoginId;
use crate::{LoginRecord, limits};

/// Each different list of `keys` among the instances that share a login.
pub(crate) type KeyLists = BTreeSet<Vec<PublicKey>>;
/// The `keys` of each instance that shares a login.
pub(crate) type InstanceKeys = BTreeMap<String, Vec<PublicKey>>;

#[derive(Default)]
pub(crate) struct Trust {
    instances: HashMap<(LoginId, String), Seen>,
    saved: HashMap<LoginId, InstanceKeys>,
}

struct Seen {
    keys: Vec<PublicKey>,
    links: usize,
    last: Instant,
}

impl Trust {
    /// Starts from what an earlier process saved. Those instances count as having just left.
    pub(crate) fn restore(logins: Vec<LoginRecord>) -> Self {
        let mut trust = Self::default();
        for LoginRecord { number, instances, .. } in logins {
            for (instance, keys) in instances.clone() {
                trust.instances.insert((number, instance), Seen { keys, links: 0, last: Instant::now() });
            }
            trust.saved.insert(number, instances);
        }
        trust
    }

    pub(crate) fn linked(&mut self, login: LoginId, instance: &str, keys: &[PublicKey]) {
        let links = self.instances.get(&(login, instance.into())).map_or(0, |seen| seen.links) + 1;
        self.instances
            .insert((login, instance.into()), Seen { keys: keys.into(), links, last: Instant::now() });
        if self.instances.len() > 2 * limits::AGENT_LINKS {
            let gone = self.instances.iter().filter(|(_, seen)| seen.links == 0);
            let longest_gone = gone.min_by_key(|(_, seen)| seen.last).map(|(name, _)| name.clone());
            self.instances.retain(|name, _| Some(name) != longest_gone.as_ref());
        }
    }

    pub(crate) fn unlinked(&mut self, login: LoginId, instance: &str) {
        if let Some(seen) = self.instances.get_mut(&(login, instance.into())) {
            (seen.links, seen.last) = (seen.links.saturating_sub(1), Instant::now());
        }
    }

    /// A login with no instance left keeps what was last saved for it.
    pub(crate) fn unsaved(&mut self) -> HashMap<LoginId, InstanceKeys> {
        self.instances.retain(|_, seen| seen.links > 0 || seen.last.elapsed() < limits::ABSENCE);
        let mut lists = HashMap::<_, InstanceKeys>::new();
        for ((login, instance), seen) in &self.instances {
            lists.entry(*login).or_default().insert(instance.clone(), seen.keys.clone());
        }
        lists.retain(|login, lists| self.saved.get(login) != Some(lists));
        lists
    }

    pub(crate) fn mark_saved(&mut self, login: LoginId, lists: InstanceKeys) {
        self.saved.insert(login, lists);
    }
}
