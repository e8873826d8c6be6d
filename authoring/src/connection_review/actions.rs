//! Describes an action's request for a review.

use legate_policy::Action;

/// Returns the action's method and path, or the operation of its check or protocol.
pub(crate) fn summary(action: &Action) -> String {
    action.operation.clone().unwrap_or_else(|| format!("{} {}", action.method, action.path))
}

/// Describes, on one line, everything that decides which requests the action can make.
pub(crate) fn full_description(action: &Action) -> String {
    format!("{} with the input {}{}", summary(action), action.input_schema(), action.placement)
}

/// Returns whether both actions put the same properties in the same places of the same request.
pub(super) fn have_same_route(one: &Action, other: &Action) -> bool {
    (summary(one), one.placement.to_string()) == (summary(other), other.placement.to_string())
}
