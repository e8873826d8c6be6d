//! Groups a long list of actions by the start of their paths, so that a person can still read the review.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use legate_policy::{Action, Class};

use super::list;

/// A longer list is grouped, and a larger group is divided further.
pub(super) const MAX_UNGROUPED: usize = 30;
const MAX_NAMES: usize = 6;

pub(super) type Named<'c> = (&'c String, &'c Action);

/// Actions whose paths start with the same segments.
pub(super) struct Group<'c> {
    pub(super) prefix: String,
    pub(super) actions: Vec<Named<'c>>,
}

/// The groups are made from the paths, and never from names or descriptions, which could mislead.
pub(super) fn group<'c>(actions: Vec<Named<'c>>) -> Vec<Group<'c>> {
    let (mut groups, mut large) = (Vec::new(), vec![(0, actions)]);
    while let Some((depth, actions)) = large.pop() {
        let mut by_segment = BTreeMap::<_, Vec<_>>::new();
        if actions.len() > MAX_UNGROUPED {
            actions.iter().for_each(|named| {
                by_segment.entry(segments(named.1).into_iter().nth(depth)).or_default().push(*named)
            });
        }
        let (mut rest, is_divided) = (Vec::new(), by_segment.keys().any(Option::is_some));
        for (segment, members) in by_segment {
            // Groups of one action would only make the list longer.
            if segment.is_some() && members.len() > 1 {
                large.push((depth + 1, members))
            } else {
                rest.extend(members)
            }
        }
        let actions = if is_divided { rest } else { actions };
        groups.extend((!actions.is_empty()).then(|| Group { prefix: shared_prefix(&actions), actions }));
    }
    groups.sort_by(|one, other| one.prefix.cmp(&other.prefix));
    groups
}

fn segments(action: &Action) -> Vec<String> {
    action
        .reach
        .to_string()
        .split('/')
        .skip(1)
        .filter(|segment| *segment != "**")
        .map(str::to_owned)
        .collect()
}

fn shared_prefix(actions: &[Named<'_>]) -> String {
    let shared = actions.iter().map(|(_, action)| segments(action)).reduce(|own, other| {
        own.into_iter().zip(other).take_while(|(own, other)| own == other).map(|(own, _)| own).collect()
    });
    format!("/{}", shared.unwrap_or_default().join("/"))
}

impl fmt::Display for Group<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { prefix, actions } = self;
        let methods = BTreeSet::from_iter(actions.iter().map(|(_, action)| action.method.as_str()));
        write!(f, "{} in {prefix}: {} ", list(methods), actions.len())?;
        f.write_str(if actions.len() == 1 { "action" } else { "actions" })?;
        match actions.iter().filter(|(_, action)| action.class == Class::WriteIrreversible).count() {
            0 => {}
            irreversible => write!(f, ", {irreversible} irreversible")?,
        }
        let more = (actions.len() > MAX_NAMES).then_some("…");
        write!(f, " ({})", list(actions.iter().take(MAX_NAMES).map(|(name, _)| name.as_str()).chain(more)))?;

        // The names are the proposer's choice, so the paths must show what the group holds.
        let depth = prefix.split_terminator('/').skip(1).count();
        let next = BTreeSet::from_iter(
            actions.iter().filter_map(|(_, action)| segments(action).into_iter().nth(depth)),
        );
        let reaches = actions.iter().map(|(_, action)| action.reach.to_string());
        let open = BTreeSet::from_iter(reaches.filter(|reach| reach.ends_with("/**")));
        for (label, items) in [("next in the path", next), ("with slashes", open)] {
            if !items.is_empty() {
                write!(f, "; {label}: {}", list(items))?;
            }
        }
        Ok(())
    }
}
