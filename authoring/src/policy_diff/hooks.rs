//! Compares the events that two policies relay to the platform.

use legate_policy::{ByteSize, Hook, Policy};

use super::{Ability, Area, Found};
use crate::connection_review::list;
use crate::connection_review::widening::allows_more_calls;
use crate::filter_coverage::no_longer_hidden;

pub(super) fn compare(new: &Policy, old: &Policy, abilities: &mut Vec<Ability>) {
    for hook in new.hooks() {
        let found = &mut Found { source: format!("hook {}", hook.name), abilities };
        // Another secret or scheme may belong to another sender.
        match old
            .hook(&hook.name)
            .filter(|before| (before.scheme, &before.secret) == (hook.scheme, &hook.secret))
        {
            Some(before) => compare_versions(hook, before, found),
            None => found.add(Area::See, "get events", describe_hook(hook)),
        }
    }
}

fn compare_versions(new: &Hook, old: &Hook, found: &mut Found<'_>) {
    found.add_grown(Area::See, "get events from", Some(&new.networks), Some(&old.networks));
    found.add_grown(Area::See, "get events of the kinds", new.events.as_deref(), old.events.as_deref());
    found.add_grown(
        Area::See,
        "give events to the consumers",
        new.consumers.as_deref(),
        old.consumers.as_deref(),
    );
    found.add_raised(
        (Area::See, "get more events"),
        "limit",
        [Some(new.limit), Some(old.limit)],
        allows_more_calls,
    );
    found.add_raised(
        (Area::See, "get larger events"),
        "max_bytes",
        [new, old].map(|hook| Some(ByteSize(hook.max_bytes))),
        PartialOrd::gt,
    );
    let rules = Vec::from_iter(new.filters.iter().map(|filter| &*filter.rule));
    found.add_each(
        Area::See,
        "see unfiltered",
        old.filters.iter().flat_map(|filter| no_longer_hidden(&filter.rule, &rules)),
    );
}

/// Describes a hook on one line.
pub fn describe_hook(hook: &Hook) -> String {
    let filters = hook.filters.iter().map(|filter| filter.to_string().replace("every response: ", ""));
    format!(
        "{} from {}, verified with {}; at most {} of {}; for {}; {}",
        hook.events.as_ref().map_or("every kind".into(), list),
        list(&hook.networks),
        hook.secret,
        hook.limit,
        ByteSize(hook.max_bytes),
        hook.consumers.as_ref().map_or("any consumer".into(), list),
        if hook.filters.is_empty() { "no filter".into() } else { Vec::from_iter(filters).join("; ") },
    )
}
