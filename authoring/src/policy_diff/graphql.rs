//! Compares the `[graphql]` tables of two versions of a connection.

use legate_allowlist::PathPattern;
use legate_policy::{Class, Connection, Graphql};

use super::{Area, Found};
use crate::connection_review::list;

const UNPARSED: &str = "send requests that [graphql] does not judge, to";

pub(super) fn compare(new: &Connection, old: &Connection, found: &mut Found<'_>) {
    let (new, old) = match (&new.graphql, &old.graphql) {
        (Some(new), Some(old)) => (new, old),
        (Some(new), None) => return add_queries(new, new.paths.iter(), found),
        (None, Some(old)) => return found.add_each(Area::Write, UNPARSED, &old.paths),
        (None, None) => return,
    };
    let is_new = |path: &&PathPattern| !old.paths.iter().any(|before| before.covers_loosely(path));
    add_queries(new, new.paths.iter().filter(is_new), found);
    let is_gone = |path: &&PathPattern| !new.paths.iter().any(|kept| kept.covers_loosely(path));
    found.add_each(Area::Write, UNPARSED, old.paths.iter().filter(is_gone));

    let [queries, old_queries] = [new, old].map(|table| table.queries.as_ref().map(Vec::from_iter));
    found.add_grown(Area::Reach, "query the GraphQL fields", queries.as_deref(), old_queries.as_deref());
    let lowered = new.mutations.iter().filter(|(field, class)| **class < old.class_of_mutation(field));
    found.add_each(Area::Write, "run as reversible writes the mutations", lowered.map(|(field, _)| field));
    for (id, class) in &new.persisted_queries {
        if old.persisted_queries.get(id).is_none_or(|before| class < before) {
            let area = if *class == Class::Read { Area::Reach } else { Area::Write };
            found.add(area, "run the stored GraphQL document", format!("{id} ({})", class.as_str()));
        }
    }
    let depths = [Some(new.max_depth), Some(old.max_depth)];
    found.add_raised((Area::Reach, "send deeper GraphQL documents"), "max_depth", depths, PartialOrd::gt);
}

fn add_queries<'a>(table: &Graphql, paths: impl Iterator<Item = &'a PathPattern>, found: &mut Found<'_>) {
    let fields = table.queries.as_ref().map_or_else(|| "any root field".into(), list);
    let stored =
        table.persisted_queries.keys().map(|id| format!(", the stored document {id}")).collect::<String>();
    found.add_each(
        Area::Reach,
        "run GraphQL queries as reads",
        paths.map(|path| format!("{fields}{stored} at {path}")),
    );
}
