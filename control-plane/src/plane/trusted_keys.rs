//! Tracks which signing keys an agent's instances trust, so that a key is not retired while an instance needs
//! it.

use std::collections::HashMap;

use legate_protocol::PublicKey;
use tokio::time::Instant;

use crate::limits;
use crate::store::{InstanceKeys, LoginId, LoginInfo};

#[derive(Default)]
pub(crate) struct TrustedKeys {
    instances: HashMap<(LoginId, String), InstanceEntry>,
    saved: HashMap<LoginId, InstanceKeys>,
}

struct InstanceEntry {
    keys: Vec<PublicKey>,
    links: usize,
    last: Instant,
}

impl TrustedKeys {
    /// Starts from what an earlier process saved. The saved instances count as having just gone offline.
    pub(crate) fn restore(logins: Vec<LoginInfo>) -> Self {
        let mut trust = Self::default();
        for LoginInfo { number, instances, .. } in logins {
            for (instance, keys) in instances.clone() {
                trust
                    .instances
                    .insert((number, instance), InstanceEntry { keys, links: 0, last: Instant::now() });
            }
            trust.saved.insert(number, instances);
        }
        trust
    }

    pub(crate) fn linked(&mut self, login: LoginId, instance: &str, keys: &[PublicKey]) {
        let links = self.instances.get(&(login, instance.into())).map_or(0, |seen| seen.links) + 1;
        self.instances.insert(
            (login, instance.into()),
            InstanceEntry { keys: keys.into(), links, last: Instant::now() },
        );
        if self.instances.len() > 2 * limits::MAX_AGENT_LINKS {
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

    /// Returns the logins whose keys differ from what was saved. A login with no instances left is not
    /// returned, so its saved keys stay.
    pub(crate) fn unsaved(&mut self) -> HashMap<LoginId, InstanceKeys> {
        self.instances
            .retain(|_, seen| seen.links > 0 || seen.last.elapsed() < limits::OFFLINE_INSTANCE_RETENTION);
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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_offline_instance_stops_counting_after_15_minutes() {
        let mut trust = TrustedKeys::default();
        trust.linked(1, "online", &[]);
        trust.linked(1, "offline", &[]);
        trust.unlinked(1, "offline");

        tokio::time::advance(Duration::from_secs(15 * 60 - 1)).await;
        assert_eq!(Vec::from_iter(trust.unsaved()[&1].keys()), ["offline", "online"]);
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!(Vec::from_iter(trust.unsaved()[&1].keys()), ["online"]);
    }
}
