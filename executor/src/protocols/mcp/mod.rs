//! MCP over streamable HTTP. A tool is called only if the server still describes it as it was pinned
//! (LEGATE-SEC-022).

mod reply;
mod reuse;
mod session;

use legate_policy::{Mcp, Tool};
use legate_protocol::{Code, MAX_PARSED_BYTES, Reservation, Sent, parsed_size};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use self::reply::Reply;
pub(super) use self::session::KeptSession;
use self::session::MAX_LIST_BYTES;
use super::{ProtocolState, TargetSession, action_of, protocol_error};
use crate::context::JobContext;
use crate::gates::{JobResponse, WithinLimits};
use crate::memory::reserve_separately;
use crate::offload;
use crate::refusal::Refusal;
use crate::resources::Resources;

/// This is four times the largest definition that can be pinned, to allow for whitespace and escapes.
const MAX_DEFINITION_BYTES: usize = 256 << 10;

/// A listed tool. Its schemas are left unparsed, because a parsed schema can take a hundred times the size of its
/// text.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListedTool<'a> {
    name: String,
    #[serde(borrow)]
    input_schema: Option<&'a RawValue>,
    #[serde(borrow)]
    output_schema: Option<&'a RawValue>,
}

impl ListedTool<'_> {
    fn is_small(&self) -> bool {
        let schemas = || self.input_schema.iter().chain(&self.output_schema).map(|schema| schema.get());
        schemas().map(str::len).sum::<usize>() <= MAX_DEFINITION_BYTES
            && schemas().map(|schema| parsed_size(schema.as_bytes())).sum::<usize>() <= MAX_PARSED_BYTES
    }
}

/// The fields of a tool's result that the platform gets.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct ToolResult<'a> {
    #[serde(borrow, default, skip_serializing_if = "Option::is_none")]
    content: Option<&'a RawValue>,
    #[serde(borrow, default, skip_serializing_if = "Option::is_none")]
    structured_content: Option<&'a RawValue>,
    #[serde(default)]
    is_error: bool,
    #[serde(default, skip_serializing)]
    result_type: Option<String>,
}

pub(super) async fn run<'a>(
    mcp: &'a Mcp,
    job: WithinLimits<'a>,
    resources: &'a Resources,
    protocol_state: &ProtocolState,
    context: &mut JobContext<'_>,
    memory: &mut Reservation,
) -> Result<JobResponse, Refusal> {
    // This covers the arguments, and the request that carries them.
    let _reservation = reserve_separately(2 * job.body.len(), memory)?;
    let (name, arguments) = action_of::<Box<RawValue>>(&job)?;
    let connection = job.connection;
    // An admin's call must not enter the session of the consumer whose name it borrows.
    let keeps_session = mcp.keeps_sessions && job.call.approved_by.is_none();
    let transport = TargetSession::open(job, resources, context, memory.sibling()).await?;
    let _running = resources.concurrency.acquire(transport.job.requester()).await;

    // Only the tool call counts as sending the job, so the session's other requests get a context of their own.
    let mut session_context = JobContext::new(&transport.job.call.job, context.deadline, None);
    let opened = reuse::open_and_list(transport, keeps_session, protocol_state, &mut session_context).await;
    context.has_called_target |= session_context.sent != Sent::No;
    let (mut session, listed) = opened?;
    let outcome = async {
        let listed = listed?;
        let Some(pinned) = mcp.tools.get(name) else {
            let json = serde_json::to_vec(&listed).map_err(protocol_error)?;
            // The agent's status must agree with what the admin is about to see.
            changed_tools(mcp, listed, &session.transport, protocol_state).await?;
            return Ok((json, MAX_LIST_BYTES));
        };
        if changed_tools(mcp, listed, &session.transport, protocol_state)
            .await?
            .iter()
            .any(|changed| changed == name)
        {
            let detail = format!(
                "the server no longer describes `{name}` as it was pinned; review that with `legate connections tools {}`",
                connection.name
            );
            return Err(Refusal::new(Code::NotApproved, "tool_changed", detail));
        }
        Ok((
            result_of(session.call(pinned, &arguments, context).await?)?,
            connection.max_whole_response_bytes(),
        ))
    };
    let outcome = outcome.await;
    // The deadline is suspended, so that a slow close cannot lose a result that has already arrived.
    let closing =
        reuse::keep_or_close(session, keeps_session && outcome.is_ok(), protocol_state, &mut session_context);
    let transport = context.deadline.suspended(closing).await;
    let (json, limit) = outcome?;
    transport.finish(json, limit, memory).await
}

/// Returns the pinned tools that are missing, listed twice, or described differently. A change is written to the
/// audit log when it is first seen.
async fn changed_tools(
    mcp: &Mcp,
    listed: Vec<Box<RawValue>>,
    transport: &TargetSession<'_>,
    protocol_state: &ProtocolState,
) -> Result<Vec<String>, Refusal> {
    let (connection, pinned) = (transport.job.connection, mcp.tools.clone());
    let is_light = listed.iter().map(|tool| tool.get().len()).sum::<usize>() <= offload::LIGHT_BYTES;
    let compare = move || {
        let listed: Vec<(ListedTool<'_>, _)> = listed
            .iter()
            .filter_map(|tool| Some((serde_json::from_str(tool.get()).ok()?, tool.get())))
            .collect();
        let is_as_pinned = |pinned: &Tool| {
            let mut named = listed.iter().filter(|(listed_tool, _)| listed_tool.name == pinned.name);
            match (named.next(), named.next()) {
                (Some((listed_tool, json)), None) if listed_tool.is_small() => {
                    serde_json::from_str::<Tool>(json)
                        .is_ok_and(|live| live.definition() == pinned.definition())
                }
                _ => false,
            }
        };
        pinned.into_values().filter(|tool| !is_as_pinned(tool)).map(|tool| tool.name).collect::<Vec<_>>()
    };
    let changed = offload::run(is_light, compare).await?;
    let before =
        protocol_state.with(connection, |state| std::mem::replace(&mut state.changed_tools, changed.clone()));
    if before != changed {
        tracing::warn!(
            connection = connection.name,
            "these tools now differ from their pins, and are disabled: {}",
            legate_policy::Inert(&changed.join(", "))
        );
        let facts = json!({ "connection": connection.name, "changed": changed });
        transport.resources.services.audit.note("tools", &facts).await?;
    }
    Ok(changed)
}

fn result_of(reply: Reply) -> Result<Vec<u8>, Refusal> {
    let result = match reply.outcome {
        Some(Ok(result)) => result,
        Some(Err(error)) => {
            let text = format!("MCP error {}: {}", error.code, error.message);
            return Ok(json!({ "content": [{ "type": "text", "text": text }], "isError": true })
                .to_string()
                .into());
        }
        None => return Err(super::target_session::status_error(reply.status)),
    };
    let result: ToolResult<'_> = serde_json::from_str(result.get())
        .map_err(|_| protocol_error("the server's response is not a tool result"))?;
    if result.result_type.as_ref().is_some_and(|kind| kind != "complete") {
        return Err(Refusal::new(
            Code::FetchFailed,
            "input_required",
            "the tool asks for further input, which the agent never gives",
        ));
    }
    serde_json::to_vec(&result).map_err(protocol_error)
}
