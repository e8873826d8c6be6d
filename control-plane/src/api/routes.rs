//! Every route that takes an API token, with the scopes that it needs and its text for the OpenAPI document.

use super::context::RequiredScopes::{Owner, Read, ReadOrUse, Use, Write};
use super::operation::{Operation, delete, get, patch, post};
use super::resources::{
    agents, calls, connection_test, connections, events, grants, history, monitors, webhooks,
};
use super::{mcp, operator};
use crate::limits::{MAX_CALL_BYTES, MAX_JOB_JSON_BYTES, MAX_PROPOSAL_REQUEST_BYTES};

pub(super) fn all() -> Vec<Operation> {
    [
        connection_routes(),
        grant_routes(),
        tool_routes(),
        webhook_routes(),
        monitor_and_event_routes(),
        agent_routes(),
        operator::routes::all(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn connection_routes() -> Vec<Operation> {
    vec![
        get("/v1/connections", Read, "list_connections", connections::list).documented(
            "List connections",
            "Returns the account's connections, oldest first, with the status and health of each. The items \
             do not include `actions`.",
        ),
        post("/v1/connections", Write, "create_connection", connections::create).with_large_body(MAX_PROPOSAL_REQUEST_BYTES).documented(
            "Create a connection",
            "With `terms`, proposes the connection to the agent, whose admin must then approve it. The \
             agent refuses terms that contain a credential, and such terms are not stored. If the agent is offline, \
             the terms are sent when it links. Without `terms`, \
             refers to a connection that the agent's admin wrote.",
        ),
        get("/v1/connections/{connection}", Read, "get_connection", connections::show).documented(
            "Get a connection",
            "Returns one connection, including the actions that can be granted.",
        ),
        patch("/v1/connections/{connection}", Write, "update_connection", connections::update).with_large_body(MAX_PROPOSAL_REQUEST_BYTES).documented(
            "Update a connection",
            "Proposes new `terms`, or changes the `exposure`. The connection keeps its id, grants and monitors, and \
             its approved terms stay in use until the agent's admin approves the new ones.",
        ),
        delete("/v1/connections/{connection}", Write, "delete_connection", connections::delete).documented(
            "Delete a connection",
            "Deletes the connection from the control plane, together with its grants and monitors, and \
             cancels its unfinished writes. The connection's file on the agent is not changed.",
        ),
        post("/v1/connections/{connection}/pause", Write, "pause_connection", connections::pause).documented(
            "Pause a connection",
            "Refuses new calls to the connection, stops running its monitors, and ends its unfinished \
             writes and gateway requests.",
        ),
        post("/v1/connections/{connection}/resume", Write, "resume_connection", connections::resume)
            .documented(
                "Resume a connection",
                "Lets the calls and monitors of a paused connection run again.",
            ),
        post("/v1/connections/{connection}/test", Write, "test_connection", connection_test::run).documented(
            "Test a connection",
            "Runs the connection's `test` call and reports whether it succeeded. The target's body is not \
             returned.",
        ),
        get("/v1/connections/{connection}/export", Read, "export_connection", connections::export)
            .documented(
                "Export a connection",
                "Returns the approved terms, in the format that `legate connections import` reads.",
            ),
        get("/v1/history", Read, "list_history", history::list).documented(
            "List who called or changed each connection",
            "Returns who called or changed each connection, and with what outcome, newest first. Entries \
             are kept for 90 days, and never contain an input or a response.",
        ),
    ]
}

fn grant_routes() -> Vec<Operation> {
    vec![
        get("/v1/grants", Read, "list_grants", grants::list)
            .documented("List grants", "Returns the account's grants, oldest first."),
        post("/v1/grants", Write, "create_grant", grants::create).documented(
            "Create a grant",
            "Lets a consumer call the named `actions` of an approved connection, or send it the requests in \
             `http` through the gateway, until `expires_at`. Fails \
             with `unsafe_combination` if the consumer would then have all three of these: untrusted input, \
             private data, and a way to send data out without approval.",
        ),
        delete("/v1/grants/{grant}", Write, "revoke_grant", grants::revoke).documented(
            "Revoke a grant",
            "Deletes the grant, and ends its unfinished writes and gateway requests. The consumer's next call under this grant \
             is refused.",
        ),
    ]
}

fn tool_routes() -> Vec<Operation> {
    vec![
        get("/v1/tools", Use, "list_tools", calls::tools).documented(
            "List the caller's tools",
            "Returns the granted actions that the caller's consumer can call now. Each tool is named \
             `CONNECTION__ACTION`, and has a class and an input schema.",
        ),
        post("/v1/tools/{tool}/calls", Use, "call_tool", calls::make).with_large_body(MAX_CALL_BYTES).authorized_by(calls::authorize).documented(
            "Call a tool",
            "Responds with 200 once the call has ended, even if its `result` is an error. Responds with 202 \
             if the call is a write that waits for approval. That write keeps waiting after the response, \
             and the `Location` header has the path to poll.",
        ),
        get("/v1/calls/{call}", Use, "get_call", calls::show).documented(
            "Get the status of a tool call",
            "Returns the status of one of the caller's own calls. A write's result of up to 2 MiB can be \
             fetched for 24 hours. A read's result cannot be fetched again.",
        ),
        delete("/v1/calls/{call}", Use, "cancel_call", calls::cancel).documented(
            "Cancel a tool call",
            "Cancels one of the caller's writes that is running or waiting, and returns the call. A write \
             that has already reached its target is not undone.",
        ),
        post("/v1/calls/{call}/approval", Use, "approve_call", calls::approve).documented(
            "Forward an approver's signature for a waiting tool call",
            "Forwards an approver's signature to the instance where the write waits. The body is the output \
             of `legate confirms sign`. The agent verifies the signature.",
        ),
        post("/v1/mcp", Use, "mcp", mcp::serve).with_large_body(MAX_CALL_BYTES).documented(
            "Use the caller's tools over MCP",
            "Serves the caller's tools as an MCP server, over streamable HTTP. The server keeps no session, \
             and refuses a request that has an `Origin` header. Calls run with `audience: \"model\"`, so \
             private addresses are replaced with labels.",
        ),
    ]
}

fn webhook_routes() -> Vec<Operation> {
    vec![
        get("/v1/webhooks", Read, "list_webhooks", webhooks::list).documented(
            "List webhooks",
            "Returns the account's webhooks, oldest first, without the values of their secrets.",
        ),
        post("/v1/webhooks", Write, "create_webhook", webhooks::create).documented(
            "Create a webhook",
            "Creates a path that a sender can post signed messages to. Only this response shows the \
             webhook's secret. The webhook counts as untrusted input for each of its `consumers`, so the \
             request can fail with `unsafe_combination`.",
        ),
        delete("/v1/webhooks/{webhook}", Write, "delete_webhook", webhooks::delete).documented(
            "Delete a webhook",
            "Deletes the webhook and its secrets. Later messages to its path get `bad_signature`.",
        ),
        post("/v1/webhooks/{webhook}/secrets", Write, "add_webhook_secret", webhooks::add_secret).documented(
            "Add a secret to a webhook",
            "The existing secrets stay valid, so the sender can switch without losing messages. Only this \
             response shows the new secret. A webhook can have up to five secrets.",
        ),
        delete(
            "/v1/webhooks/{webhook}/secrets/{secret}",
            Write,
            "remove_webhook_secret",
            webhooks::remove_secret,
        )
        .documented(
            "Remove a secret from a webhook",
            "Messages that are signed only with this secret are then refused. A webhook's last secret \
             cannot be removed.",
        ),
    ]
}

fn monitor_and_event_routes() -> Vec<Operation> {
    vec![
        get("/v1/monitors", Read, "list_monitors", monitors::list)
            .documented("List monitors", "Returns the account's monitors, oldest first."),
        post("/v1/monitors", Write, "create_monitor", monitors::create).documented(
            "Create a monitor",
            "Runs a check on a connection every `every_seconds`. Give either an `action` or a `check`. The \
             monitor emits an event when its verdict changes, and when it pauses itself because of an \
             error.",
        ),
        get("/v1/monitors/{monitor}", Read, "get_monitor", monitors::show).documented(
            "Get a monitor",
            "Returns one monitor, with its last verdict and the time of its next run.",
        ),
        delete("/v1/monitors/{monitor}", Write, "delete_monitor", monitors::delete)
            .documented("Delete a monitor", "Deletes the monitor, so that its check no longer runs."),
        post("/v1/monitors/{monitor}/pause", Write, "pause_monitor", monitors::pause)
            .documented("Pause a monitor", "Stops running the monitor until it is resumed."),
        post("/v1/monitors/{monitor}/resume", Write, "resume_monitor", monitors::resume)
            .documented("Resume a monitor", "Restarts a paused monitor. Its next run is due at once."),
        get("/v1/monitors/{monitor}/runs", Read, "list_monitor_runs", monitors::runs).documented(
            "List a monitor's runs",
            "Returns the monitor's runs from the last 90 days, newest first. Beyond the newest 100, runs in a row \
             that had the same result on the same day are one entry.",
        ),
        get("/v1/events", ReadOrUse, "list_events", events::list).documented(
            "List or stream events",
            "Returns the account's events from the last 90 days, oldest first. With `Accept: \
             text/event-stream`, the response stays open and delivers new events. To resume, send the last \
             id that you saw as `after` or `Last-Event-ID`. A token without the `read` scope sees only the \
             events that name its consumer.",
        ),
    ]
}

fn agent_routes() -> Vec<Operation> {
    vec![
        get("/v1/agents", Read, "list_agents", agents::list).documented(
            "List agents",
            "Returns the account's agents, whether linked or not, with their linked instances.",
        ),
        get("/v1/agents/{agent}/inventory", Read, "get_inventory", agents::inventory).documented(
            "Get an agent's inventory of connections and actions",
            "Returns the last inventory that each linked instance reported. An inventory lists the \
             instance's connections and their actions.",
        ),
        post("/v1/agents/{agent}/proposals/{name}", Write, "propose", agents::propose).with_large_body(MAX_PROPOSAL_REQUEST_BYTES).documented(
            "Send a proposal to an agent",
            "Proposes a connection, or a change to one, to every linked instance, and returns their \
             responses. The control plane stores the proposal only if it has a connection with that name on the agent.",
        ),
        post("/v1/agents/{agent}/jobs", Owner, "run_job", agents::run_job)
            .with_large_body(MAX_JOB_JSON_BYTES).authorized_by(agents::authorize)
            .documented(
                "Run a job without a grant",
                "Runs one job on the agent and waits for its result. Grants, the history and pausing in the \
             control plane do not apply, but the agent's own gates do. Once the job exists, the status is \
             200, even if the result is an error. Closing the HTTP connection cancels the job, unless the \
             request has an `Idempotency-Key`.",
            ),
        get("/v1/agents/{agent}/jobs/{job}", Owner, "find_job", agents::find_job).documented(
            "Look up which agent instance a write was sent to, and whether the target responded",
            "Returns the instance that a write was sent to, and whether the target responded. Nothing is \
             sent to the agent. A 404 means that the job was never sent, was a read on an authenticated \
             link, or is over 24 hours old.",
        ),
        get("/v1/agents/{agent}/waiting", Owner, "list_waiting", agents::waiting).documented(
            "List the writes that wait for approval",
            "Returns every write that waits for approval on the agent, oldest first.",
        ),
        post("/v1/agents/{agent}/waiting/{job}/release", Owner, "release_job", agents::release).documented(
            "Forward an approver's signature for a waiting write",
            "Forwards an approver's signature to the instance where the write waits. The body is the output \
             of `legate confirms sign`. The agent verifies the signature.",
        ),
    ]
}
