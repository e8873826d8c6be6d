//! Compares who approves writes in two versions of a connection.

use legate_allowlist::{Method, PathPattern};
use legate_policy::{Approver, Connection, Period, StandingApproval};

use super::{Area, Found};
use crate::connection_review::widening::allows_more_calls;

/// `old` is `None` for a new connection.
pub(super) fn compare(new: &Connection, old: Option<&Connection>, found: &mut Found<'_>) {
    let (entries, before) = (new.standing(), old.map_or(&[][..], Connection::standing));
    // Each entry has a count of its own, so one limit cannot stand for two new entries.
    let mut is_spent = vec![false; before.len()];
    for (position, entry) in entries.iter().enumerate() {
        let covering = (0..before.len()).find(|&index| {
            !is_spent[index]
                && covers(&before[index], entry, new)
                && before[..index].iter().all(|earlier| still_binds(earlier, entry, &entries[..position]))
        });
        match covering {
            Some(index) => is_spent[index] = before[index].limit().is_some(),
            None if entry.has_expired() => {}
            None => found.add(Area::Write, "write with nobody asked", describe(entry, before)),
        }
    }

    let Some(confirm) = &new.confirm else { return };
    let before = old.and_then(|old| old.confirm.as_ref());
    match before {
        None => found.add(Area::Write, "ask an admin to approve", "any other write"),
        Some(before) => {
            let timeouts = [confirm, before].map(|settings| Some(Period(settings.timeout)));
            found.add_raised(
                (Area::Write, "keep a write waiting for longer"),
                "confirm_timeout",
                timeouts,
                PartialOrd::gt,
            );
        }
    }
    let was_approver = |key: &Approver| {
        before.is_some_and(|before| before.approvers.iter().any(|known| known.has_key_of(key)))
    };
    let approvers = confirm.approvers.iter().filter(|key| !was_approver(key)).map(Approver::name);
    found.add_each(Area::Write, "have writes approved by", approvers);
}

/// Describes `entry`, with its counterpart among `others`. Without the counterpart, a lowered limit would read as if
/// the whole approval had been removed.
fn describe(entry: &StandingApproval, others: &[StandingApproval]) -> String {
    let identity = entry.identity();
    match others.iter().find(|other| !other.has_expired() && other.identity() == identity) {
        Some(other) if other.to_string() != entry.to_string() => {
            format!("{entry}; the other policy has {other}")
        }
        _ => entry.to_string(),
    }
}

/// Whether the list `old` has everything in the list `new`. A missing list has everything.
fn includes<T>(old: Option<&[T]>, new: Option<&[T]>, covers: fn(&T, &T) -> bool) -> bool {
    old.is_none_or(|old| {
        new.is_some_and(|new| new.iter().all(|entry| old.iter().any(|own| covers(own, entry))))
    })
}

fn has_no_higher_limit(new: &StandingApproval, old: &StandingApproval) -> bool {
    old.limit().is_none_or(|old| new.limit().is_some_and(|new| !allows_more_calls(&new, &old)))
}

/// Whether `old` approves every write that `new` approves on `connection`, and as often.
fn covers(old: &StandingApproval, new: &StandingApproval, connection: &Connection) -> bool {
    let has_scope = |methods: Option<&[Method]>, paths: Option<&[PathPattern]>| {
        includes(old.scope.methods.as_deref(), methods, PartialEq::eq)
            && includes(old.scope.paths.as_deref(), paths, PathPattern::covers)
    };
    let has_route = |name: &String| {
        let action = connection.actions.get(name);
        action.is_some_and(|action| {
            has_scope(Some(&[action.method]), Some(std::slice::from_ref(&action.pattern)))
        })
    };
    includes(old.actions.as_deref(), new.actions.as_deref(), PartialEq::eq)
        && (has_scope(new.scope.methods.as_deref(), new.scope.paths.as_deref())
            || new.actions.as_ref().is_some_and(|names| names.iter().all(has_route)))
        && includes(old.consumers.as_deref(), new.consumers.as_deref(), PartialEq::eq)
        && old.expires.is_none_or(|end| new.expires.is_some_and(|own| own <= end))
        && (old.quiet_hours.is_none() || old.quiet_hours == new.quiet_hours)
        && old.target.as_ref().is_none_or(|old| new.target.as_ref().is_some_and(|new| old.covers(new)))
        && has_no_higher_limit(new, old)
}

/// The first entry that covers a write decides. So the `limit` or the `target` of an `earlier` entry holds back writes
/// that `entry` would approve, and must still be among the entries `ahead` of it.
fn still_binds(earlier: &StandingApproval, entry: &StandingApproval, ahead: &[StandingApproval]) -> bool {
    fn meet<T>(one: Option<&[T]>, other: Option<&[T]>, overlap: fn(&T, &T) -> bool) -> bool {
        one.zip(other)
            .is_none_or(|(one, other)| one.iter().any(|own| other.iter().any(|theirs| overlap(own, theirs))))
    }
    let may_hold_back = (earlier.limit().is_some() || earlier.target.is_some())
        && meet(earlier.actions.as_deref(), entry.actions.as_deref(), PartialEq::eq)
        && meet(earlier.consumers.as_deref(), entry.consumers.as_deref(), PartialEq::eq)
        && meet(earlier.scope.methods.as_deref(), entry.scope.methods.as_deref(), PartialEq::eq)
        && meet(earlier.scope.paths.as_deref(), entry.scope.paths.as_deref(), PathPattern::may_restrict);
    let is_earlier = |kept: &StandingApproval| {
        (&kept.actions, &kept.scope, &kept.consumers, &kept.target)
            == (&earlier.actions, &earlier.scope, &earlier.consumers, &earlier.target)
            && (kept.expires, &kept.quiet_hours) == (earlier.expires, &earlier.quiet_hours)
            && has_no_higher_limit(kept, earlier)
    };
    !may_hold_back || ahead.iter().any(is_earlier)
}
