//! Prepares the actions from an OpenAPI document for a connection's file.

use legate_openapi::{Converted, Remark};
use serde_json::json;

use crate::Terms;
use crate::proposal::load;

/// Moves each action that the agent would not load to `left_out`, so that one odd operation does not stop the rest.
pub fn leave_out_unloadable(converted: &mut Converted) {
    let Converted { actions, left_out, .. } = converted;
    actions.retain(|name, action| {
        let mut terms =
            Converted { actions: Terms::from_iter([(name.clone(), action.clone())]), ..Converted::default() }
                .terms();
        terms.extend([("kind".into(), "none".into()), ("origins".into(), json!(["https://a.example"]))]);
        let Err(objection) = load("a", &terms) else { return true };
        let operation = ["method", "path"].map(|key| action[key].as_str().unwrap_or_default()).join(" ");
        left_out.push(Remark { operation, reason: objection.detail });
        false
    });
}
