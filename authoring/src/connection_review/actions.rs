//! Describes an action's request for a review.

use legate_policy::Action;

/// Returns the action's method and path, or the operation of its check or protocol.
pub(crate) fn summary(action: &Action) -> String {
    action.operation.clone().unwrap_or_else(|| format!("{} {}", action.method, action.path))
}

/// Describes, on one line, everything that decides which requests the action can make.
pub(crate) fn full_description(action: &Action) -> String {
    let mut text = format!("{} with the input {}", summary(action), action.input_schema());
    if !action.query.is_empty() {
        text += &format!(", {:?} in the query", action.query);
    }
    text + &action.body.as_ref().map(|body| format!(", {body:?} in the body")).unwrap_or_default()
}

/// Returns whether both actions put the same properties in the same places of the same request.
pub(super) fn have_same_route(one: &Action, other: &Action) -> bool {
    (summary(one), &one.query, &one.body) == (summary(other), &other.query, &other.body)
}
