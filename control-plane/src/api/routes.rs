//! Every route that takes an API token, with what that token needs.

use super::context::Need::{Owner, Read, ReadOrUse, Use, Write};
use super::mcp;
use super::operation::{Operation, delete, get, post};
use super::resources::{agents, calls, connections, events, grants, monitors, webhooks};
use crate::limits::{CALL_BYTES, JOB_JSON_BYTES};

#[rustfmt::skip]
pub(super) fn all() -> Vec<Operation> {
    vec![
        get("/v1/connections", Read, "list_connections", "The connections, with their approval and health", connections::list),
        post("/v1/connections", Write, "create_connection", "Propose a connection to an agent, or take up one that its admin wrote", connections::create),
        get("/v1/connections/{connection}", Read, "get_connection", "One connection, with its actions", connections::show),
        delete("/v1/connections/{connection}", Write, "delete_connection", "Delete it here, with its grants and monitors", connections::delete),
        post("/v1/connections/{connection}/pause", Write, "pause_connection", "Stop its calls and monitors", connections::pause),
        post("/v1/connections/{connection}/resume", Write, "resume_connection", "Let them run again", connections::resume),
        post("/v1/connections/{connection}/test", Write, "test_connection", "Make its test call", connections::test),
        get("/v1/connections/{connection}/export", Read, "export_connection", "What was proposed, for `legate connections import`", connections::export),
        get("/v1/history", Read, "list_history", "Who used or changed which connection, newest first", connections::history),

        get("/v1/grants", Read, "list_grants", "The grants", grants::list),
        post("/v1/grants", Write, "create_grant", "Give a consumer some actions of a connection, until a time", grants::create),
        delete("/v1/grants/{grant}", Write, "revoke_grant", "Revoke it, and cancel its writes that still wait", grants::revoke),

        get("/v1/tools", Use, "list_tools", "The caller's tools", calls::tools),
        post("/v1/tools/{tool}/calls", Use, "call_tool", "Call one; 202 means that it waits for a person", calls::make).taking(CALL_BYTES),
        get("/v1/calls/{call}", Use, "get_call", "How one of the caller's calls stands", calls::show),
        delete("/v1/calls/{call}", Use, "cancel_call", "Cancel it", calls::cancel),
        post("/v1/calls/{call}/approval", Use, "approve_call", "Carry an approver's signature to it", calls::approve),
        post("/v1/mcp", Use, "mcp", "The caller's tools, as an MCP server", mcp::serve).taking(CALL_BYTES),

        get("/v1/webhooks", Read, "list_webhooks", "The webhooks", webhooks::list),
        post("/v1/webhooks", Write, "create_webhook", "Make a webhook; only this answer shows its secret", webhooks::create),
        delete("/v1/webhooks/{webhook}", Write, "delete_webhook", "Delete it", webhooks::delete),
        post("/v1/webhooks/{webhook}/secrets", Write, "add_webhook_secret", "Add a secret beside the others", webhooks::add_secret),
        delete("/v1/webhooks/{webhook}/secrets/{secret}", Write, "remove_webhook_secret", "Remove one", webhooks::remove_secret),

        get("/v1/monitors", Read, "list_monitors", "The monitors", monitors::list),
        post("/v1/monitors", Write, "create_monitor", "Run a check on a schedule", monitors::create),
        get("/v1/monitors/{monitor}", Read, "get_monitor", "One monitor", monitors::show),
        delete("/v1/monitors/{monitor}", Write, "delete_monitor", "Delete it", monitors::delete),
        post("/v1/monitors/{monitor}/pause", Write, "pause_monitor", "Stop running it", monitors::pause),
        post("/v1/monitors/{monitor}/resume", Write, "resume_monitor", "Run it again, from now", monitors::resume),
        get("/v1/monitors/{monitor}/runs", Read, "list_monitor_runs", "Its outcomes of the last 90 days, newest first", monitors::runs),
        get("/v1/events", ReadOrUse, "list_events", "Events, oldest first; as a stream with `Accept: text/event-stream`", events::list),

        get("/v1/agents", Read, "list_agents", "The agents, linked or not", agents::list),
        get("/v1/agents/{agent}/inventory", Read, "get_inventory", "What each linked instance offers", agents::inventory),
        post("/v1/agents/{agent}/proposals/{name}", Write, "propose", "Propose a connection, or a change to one, and keep nothing of it", agents::propose),
        post("/v1/agents/{agent}/jobs", Owner, "run_job", "Run one job, with no grant", agents::run_job).taking(JOB_JSON_BYTES),
        get("/v1/agents/{agent}/jobs/{job}", Owner, "find_job", "What is on record of a write", agents::find_job),
        get("/v1/agents/{agent}/waiting", Owner, "list_waiting", "Every write that waits there for a person", agents::waiting),
        post("/v1/agents/{agent}/waiting/{job}/release", Owner, "release_job", "Carry an approver's signature to one", agents::release),
    ]
}
