//! MCP over streamable HTTP. A tool is called only while the server describes it as it was pinned (LEGATE-SEC-022).

mod reply;
mod session;

use legate_policy::{Mcp, Tool};
use legate_protocol::{Code, Lease, MAX_PARSED_BYTES, Sent, parsed_size};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use self::reply::Reply;
use self::session::{MAX_LIST_BYTES, Session};
use super::{ProtocolState, TargetSession, action_of, garbled};
use crate::context::JobContext;
use crate::gates::JobResponse;
use crate::gates::WithinLimits;
use crate::memory::reserve_separately;
use crate::offload;
use crate::refusal::Refusal;
use crate::resources::Resources;

/// Four times the most that can be pinned, which leaves room for spaces and escapes.
const LARGEST_DEFINITION: usize = 256 << 10;

/// A listed tool, with its schemas unparsed: parsed, they can take a hundred times their size.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Outline<'a> {
    name: String,
    #[serde(borrow)]
    input_schema: Option<&'a RawValue>,
    #[serde(borrow)]
    output_schema: Option<&'a RawValue>,
}

impl Outline<'_> {
    fn is_small(&self) -> bool {
        let schemas = || self.input_schema.iter().chain(&self.output_schema).map(|schema| schema.get());
        schemas().map(str::len).sum::<usize>() <= LARGEST_DEFINITION
            && schemas().map(|schema| parsed_size(schema.as_bytes())).sum::<usize>() <= MAX_PARSED_BYTES
    }
}

/// All of a result that the platform gets.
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
    state: &ProtocolState,
    context: &mut JobContext<'_>,
    memory: &mut Lease,
) -> Result<JobResponse, Refusal> {
    // The arguments, and the request that carries them.
    let _room = reserve_separately(2 * job.body.len(), memory)?;
    let (name, arguments) = action_of::<Box<RawValue>>(&job)?;
    let (connection, consumer) = (job.connection, &job.call.job.consumer);
    let target = TargetSession::open(job, resources, context, memory.sibling()).await?;
    let _permit = resources.concurrency.acquire(&target.job.origin, target.job.concurrency(), consumer).await;

    // Only the tool's own call counts as the job being sent.
    let mut aside = JobContext::new(&target.job.call.job, context.deadline, None);
    let opened = Session::open(target, &mut aside).await;
    context.has_called_target |= aside.sent != Sent::No;
    let mut session = opened?;
    let answered = async {
        let listed = session.list_tools(&mut aside).await?;
        let Some(pinned) = mcp.tools.get(name) else {
            return Ok((serde_json::to_vec(&listed).map_err(garbled)?, MAX_LIST_BYTES));
        };
        if changed_tools(mcp, listed, &session.target, state).await?.iter().any(|changed| changed == name) {
            let detail = format!(
                "the server no longer describes `{name}` as it was pinned; review that with `legate connections tools {}`",
                connection.name
            );
            return Err(Refusal::new(Code::NotApproved, "tool_changed", detail));
        }
        Ok((result_of(session.call(pinned, &arguments, context).await?)?, connection.max_response_bytes))
    };
    let answered = answered.await;
    // An answer that has come is not lost to the time that this takes.
    let target = context.deadline.suspended(session.close(&mut aside)).await;
    let (json, limit) = answered?;
    target.answer(json, limit, memory).await
}

/// The pinned tools that are gone, listed twice, or described otherwise. A change goes on record when it is first seen.
async fn changed_tools(
    mcp: &Mcp,
    listed: Vec<Box<RawValue>>,
    target: &TargetSession<'_>,
    state: &ProtocolState,
) -> Result<Vec<String>, Refusal> {
    let (connection, pinned) = (target.job.connection, mcp.tools.clone());
    let is_light = listed.iter().map(|tool| tool.get().len()).sum::<usize>() <= offload::LIGHT_BYTES;
    let compare = move || {
        let listed: Vec<(Outline<'_>, _)> = listed
            .iter()
            .filter_map(|tool| Some((serde_json::from_str(tool.get()).ok()?, tool.get())))
            .collect();
        let is_as_pinned = |pinned: &Tool| {
            let mut named = listed.iter().filter(|(outline, _)| outline.name == pinned.name);
            match (named.next(), named.next()) {
                (Some((outline, json)), None) if outline.is_small() => serde_json::from_str::<Tool>(json)
                    .is_ok_and(|live| live.definition() == pinned.definition()),
                _ => false,
            }
        };
        pinned.into_values().filter(|tool| !is_as_pinned(tool)).map(|tool| tool.name).collect::<Vec<_>>()
    };
    let changed = offload::run(is_light, compare).await?;
    let before = state.with(connection, |state| std::mem::replace(&mut state.changed_tools, changed.clone()));
    if before != changed {
        tracing::warn!(
            connection = connection.name,
            "the tools that differ from their pins, and are off, are now: {changed:?}"
        );
        let facts = json!({ "connection": connection.name, "changed": changed });
        target.resources.services.audit.note("tools", &facts).await?;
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
        None => return Err(super::target_session::unusable(reply.status)),
    };
    let result: ToolResult<'_> =
        serde_json::from_str(result.get()).map_err(|_| garbled("its answer is no tool's result"))?;
    if result.result_type.as_ref().is_some_and(|kind| kind != "complete") {
        return Err(Refusal::new(
            Code::FetchFailed,
            "input_required",
            "the tool asks for further input, which the agent never gives",
        ));
    }
    serde_json::to_vec(&result).map_err(garbled)
}
