//! Which signing keys an agent's instances trust, so that none is retired while one needs it.

use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

use legate_protocol::PublicKey;

use crate::limits;
use crate::store::LoginId;

/// Each different list of `keys` among the instances that share a login.
pub(crate) type KeyLists = BTreeSet<Vec<PublicKey>>;

#[derive(Default)]
pub(crate) struct Trust {
    instances: HashMap<(LoginId, String), Seen>,
    saved: HashMap<LoginId, KeyLists>,
}

struct Seen {
    keys: Vec<PublicKey>,
    links: usize,
    last: Instant,
}

impl Trust {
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
    pub(crate) fn unsaved(&mut self) -> HashMap<LoginId, KeyLists> {
        self.instances.retain(|_, seen| seen.links > 0 || seen.last.elapsed() < limits::ABSENCE);
        let mut lists = HashMap::<_, KeyLists>::new();
        for ((login, _), seen) in &self.instances {
            lists.entry(*login).or_default().insert(seen.keys.clone());
        }
        lists.retain(|login, lists| self.saved.get(login) != Some(lists));
        lists
    }

    pub(crate) fn mark_saved(&mut self, login: LoginId, lists: KeyLists) {
        self.saved.insert(login, lists);
    }
}
