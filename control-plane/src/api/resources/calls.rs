//! Tools and their calls, over REST.

use std::num::NonZeroU64;
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::LOCATION;
use legate_protocol::{Audience, SignatureOutcome};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::agents::Signature;
use crate::api::operation::{Json, NoInput, Output};
use crate::api::paging::{Page, Paging};
use crate::api::{Context, Problem};
use crate::job::Refusal;
use crate::service::calls::{self, Call, CallRequest, CallStatus};
use crate::service::entitlements::{Entitlements, Tool};
use crate::store::HistoryKind;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::api) struct NewCall {
    /// The tool's input. It must match the tool's `input_schema`.
    #[serde(default)]
    input: Map<String, Value>,
    /// The timeout in milliseconds. The default is 30 seconds. Time spent waiting for approval does not
    /// count.
    timeout_ms: Option<NonZeroU64>,
    /// Who reads the result. With `model`, private addresses are also redacted.
    audience: Option<Audience>,
}

/// The response to a new call: 200 if the call has ended, and otherwise 202.
pub(in crate::api) struct CallResponse(Call);

impl Output for CallResponse {
    type Body = Call;
    const STATUSES: &[StatusCode] = &[StatusCode::OK, StatusCode::ACCEPTED];

    fn bytes(&self) -> usize {
        self.0
            .result
            .iter()
            .flat_map(|reply| reply.body.as_ref().or(reply.body_base64.as_ref()))
            .map(String::len)
            .sum()
    }

    fn respond(self) -> Response {
        match self.0.status {
            CallStatus::Done => Json(self.0).respond(),
            _ => (StatusCode::ACCEPTED, [(LOCATION, format!("/v1/calls/{}", self.0.id))], axum::Json(self.0))
                .into_response(),
        }
    }
}

pub(in crate::api) async fn tools(cx: Context, paging: Paging) -> Result<Json<Page<Tool>>, Problem> {
    let consumer = cx.consumer.clone();
    let all = cx.read(move |db| Ok(Entitlements::of(&consumer, db)?.tools())).await?;
    let next = |after: Option<&str>, count| {
        Ok(all.into_iter().filter(|tool| Some(tool.name.as_str()) > after).take(count as usize).collect())
    };
    paging.page(next, |tool: &Tool| tool.name.clone()).map(Json)
}

pub(in crate::api) async fn make(
    cx: Context,
    NewCall { input, timeout_ms, audience }: NewCall,
) -> Result<CallResponse, Problem> {
    let timeout = timeout_ms.map(|millis| Duration::from_millis(millis.get()));
    let call_request =
        CallRequest { tool: cx.path_param(0).into(), input, timeout, audience, kind: HistoryKind::Rest };
    Ok(CallResponse(calls::call_tool(&cx, call_request).await?))
}

pub(in crate::api) async fn show(cx: Context, _: NoInput) -> Result<Json<Call>, Problem> {
    Ok(Json(calls::find(&cx, cx.path_param(0), None).await?))
}

pub(in crate::api) async fn cancel(cx: Context, _: NoInput) -> Result<Json<Call>, Problem> {
    Ok(Json(calls::cancel(&cx, cx.path_param(0)).await?))
}

pub(in crate::api) async fn approve(
    cx: Context,
    signature: Signature,
) -> Result<Json<SignatureOutcome>, Problem> {
    let (agent, job) = calls::running_job(&cx, cx.path_param(0)).ok_or(Refusal::NotWaiting)?;
    Ok(Json(cx.service.plane.forward_signature(agent.id.as_str(), signature.for_job(job)).await?))
}
