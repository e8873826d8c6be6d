//! Tools and their calls, over REST.

use std::num::NonZeroU64;
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::LOCATION;
use legate_protocol::{Audience, Released};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::agents::Signature;
use crate::Refusal;
use crate::api::operation::{Json, Nothing, Output};
use crate::api::paging::{Page, Paging};
use crate::api::{Context, Problem};
use crate::service::calls::{self, Ask, Call, CallStatus};
use crate::service::holdings::{Holdings, Tool};
use crate::store::UseKind;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::api) struct NewCall {
    /// It must fit the tool's `input_schema`.
    #[serde(default)]
    input: Map<String, Value>,
    /// 30 seconds unless given. Waiting for a person does not count.
    timeout_ms: Option<NonZeroU64>,
    /// With `model`, private addresses are scrubbed too.
    audience: Option<Audience>,
}

/// The answer to making a call.
pub(in crate::api) struct Made(Call);

impl Output for Made {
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
    let all = cx.read(move |owned| Ok(Holdings::of(&consumer, owned)?.tools())).await?;
    let next = |after: Option<&str>, count| {
        Ok(all.into_iter().filter(|tool| Some(tool.name.as_str()) > after).take(count as usize).collect())
    };
    paging.page(next, |tool: &Tool| tool.name.clone()).map(Json)
}

pub(in crate::api) async fn make(
    cx: Context,
    NewCall { input, timeout_ms, audience }: NewCall,
) -> Result<Made, Problem> {
    let timeout = timeout_ms.map(|millis| Duration::from_millis(millis.get()));
    calls::make(&cx, Ask { tool: cx.id(0).into(), input, timeout, audience, kind: UseKind::Rest })
        .await
        .map(Made)
}

pub(in crate::api) async fn show(cx: Context, _: Nothing) -> Result<Json<Call>, Problem> {
    calls::find(&cx, cx.id(0), None).await.map(Json)
}

pub(in crate::api) async fn cancel(cx: Context, _: Nothing) -> Result<Json<Call>, Problem> {
    calls::cancel(&cx, cx.id(0)).await.map(Json)
}

pub(in crate::api) async fn approve(cx: Context, signature: Signature) -> Result<Json<Released>, Problem> {
    let (agent, job) = calls::place_of(&cx, cx.id(0)).ok_or(Refusal::NotWaiting)?;
    Ok(Json(cx.service.plane.release(agent.id.as_str(), signature.for_job(job)).await?))
}
