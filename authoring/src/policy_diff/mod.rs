//! Compares two policies by what the platform can do under each (LEGATE-SEC-029).
//!
//! One function lists what the platform can do under one policy and not under another. Run in the other direction, it
//! lists what the platform loses. Every comparison errs in the same way: if it cannot prove that the platform already
//! had an ability, it reports the ability.

mod aws;
mod classes;
mod graphql;
mod hooks;
mod login;
mod network;
mod reach;
mod responses;
mod settings;
mod standing;

use std::fmt::Display;

use legate_policy::{Connection, ConnectionState, Policy};
use serde::Serialize;

pub use self::hooks::describe_hook;
pub(crate) use self::network::{describe_rule, expiry_of};
use crate::PolicyFiles;
use crate::connection_review::list;

/// The difference between two policies.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct PolicyDiff {
    /// What the platform can do only under the new policy.
    pub gains: Vec<Ability>,
    /// What the platform can do only under the old policy.
    pub losses: Vec<Ability>,
    /// What was not compared.
    pub notes: Vec<String>,
}

/// Something that the platform can do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Ability {
    /// The kind of ability.
    pub area: Area,
    /// The part of the policy that gives the ability, such as `connection grafana`.
    pub source: String,
    /// Fixed words that follow "The platform can".
    pub ability: &'static str,
    /// The hosts, paths or values that the ability is about. The platform may have proposed this text.
    pub detail: String,
}

/// A kind of ability.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Area {
    /// The platform can send requests somewhere.
    Reach,
    /// The platform can make writes.
    Write,
    /// The platform gets more of a response.
    See,
}

impl PolicyDiff {
    /// Compares `old` with `new`.
    pub fn between(old: &PolicyFiles, new: &PolicyFiles) -> Self {
        let gains = abilities_beyond(new, old);
        // A change that cannot be judged is found in both directions, and is reported only as a gain.
        let mut losses = abilities_beyond(old, new);
        losses.retain(|loss| loss.ability != UNJUDGED);
        let mut notes = new.left_out();
        notes.extend(settings::not_compared(old, new).map(str::to_owned));
        Self { gains, losses, notes }
    }

    /// Sums the difference up in one sentence.
    pub fn verdict(&self) -> &'static str {
        match (self.widens(), self.losses.is_empty()) {
            (true, _) => "This change widens what the platform can do.",
            (false, false) => "This change only narrows what the platform can do.",
            (false, true) => "This change does not alter what the platform can do.",
        }
    }

    /// Whether the platform may be able to do something new.
    pub fn widens(&self) -> bool {
        !self.gains.is_empty()
    }
}

const UNJUDGED: &str = "perhaps do more, because of a change that cannot be judged";

/// Collects the abilities that one part of a policy gives.
struct Found<'a> {
    source: String,
    abilities: &'a mut Vec<Ability>,
}

impl Found<'_> {
    fn add(&mut self, area: Area, ability: &'static str, detail: impl Display) {
        self.abilities.push(Ability {
            area,
            source: self.source.clone(),
            ability,
            detail: detail.to_string(),
        });
    }

    /// Adds the ability if there are any `items`.
    fn add_each(&mut self, area: Area, ability: &'static str, items: impl IntoIterator<Item = impl Display>) {
        Some(list(items))
            .filter(|items| !items.is_empty())
            .into_iter()
            .for_each(|items| self.add(area, ability, items));
    }

    /// Adds the entries that only the `new` list has. A missing list allows everything.
    fn add_grown<T: Display + PartialEq>(
        &mut self,
        area: Area,
        ability: &'static str,
        new: Option<&[T]>,
        old: Option<&[T]>,
    ) {
        match (new, old) {
            (_, None) => {}
            (None, Some(_)) => self.add(area, ability, "any"),
            (Some(new), Some(old)) => {
                self.add_each(area, ability, new.iter().filter(|entry| !old.contains(entry)))
            }
        }
    }

    /// Adds the ability if the `new` limit allows more. A missing limit allows everything.
    fn add_raised<T: Display>(
        &mut self,
        (area, ability): (Area, &'static str),
        key: &str,
        [new, old]: [Option<T>; 2],
        allows_more: fn(&T, &T) -> bool,
    ) {
        match (new, old) {
            (None, Some(old)) => self.add(area, ability, format!("beyond {key} {old}, with no limit")),
            (Some(new), Some(old)) if allows_more(&new, &old) => {
                self.add(area, ability, format!("beyond {key} {old}, up to {new}"))
            }
            _ => {}
        }
    }
}

fn serving<'p>(policy: &'p Policy, name: &str) -> Option<&'p Connection> {
    match policy.connection_state(name)? {
        ConnectionState::Approved(connection) => {
            Some(&**connection).filter(|connection| !connection.has_expired())
        }
        ConnectionState::Revoked => None,
    }
}

fn abilities_beyond(new: &PolicyFiles, old: &PolicyFiles) -> Vec<Ability> {
    let mut abilities = Vec::new();
    network::compare(&new.policy, &old.policy, &mut abilities);
    hooks::compare(&new.policy, &old.policy, &mut abilities);
    settings::compare(new, old, &mut Found { source: "settings".into(), abilities: &mut abilities });
    for connection in new.policy.connections().filter(|connection| !connection.has_expired()) {
        let name = &connection.name;
        let found = &mut Found { source: format!("connection {name}"), abilities: &mut abilities };
        let before = serving(&old.policy, name);
        standing::compare(connection, before, found);
        aws::compare(connection, before, found);
        let Some(before) = before else {
            reach::describe_new(connection, found);
            responses::describe_new(connection, found);
            continue;
        };
        let known = old.certificates_of(name);
        for certificate in new.certificates_of(name).into_iter().filter(|file| !known.contains(file)) {
            let ability = if certificate.is_authority {
                "reach servers that are certified by"
            } else {
                "use the client certificate"
            };
            found.add(Area::Reach, ability, certificate.file);
        }
        reach::compare(connection, before, found);
        classes::compare(connection, before, found);
        graphql::compare(connection, before, found);
        responses::compare(connection, before, found);
    }
    abilities.dedup();
    abilities.sort_by_key(|ability| ability.area);
    abilities
}
