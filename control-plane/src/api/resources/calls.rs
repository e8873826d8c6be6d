//! Tools and their calls, over REST.

use std::num::NonZeroU64;
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::StatusCode;
use http::header::LOCATION;
use legate_protocol::{Audience, SignatureOutcome};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::agents::Signature;
use crate::api::operation::{Json, NoInput, Output};
use crate::api::paging::{Page, Paging};
use crate::api::{Context, Problem};
use crate::service::calls::{self, Call, CallRequest, CallStatus};
use crate::service::entitlements::Tool;
use crate::store::HistoryKind;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::api) struct NewCall {
    /// The tool's input. It must match the tool's `input_schema`.
    #[serde(default = "empty_object")]
    #[schemars(with = "Map<String, Value>")]
    input: Box<RawValue>,
    /// The timeout in milliseconds. The default is 30 seconds. Time spent waiting for approval does not
    /// count.
    timeout_ms: Option<NonZeroU64>,
    /// Who reads the result. With `model`, private addresses are replaced with labels.
    audience: Option<Audience>,
}

fn empty_object() -> Box<RawValue> {
    serde_json::value::to_raw_value(&Map::new()).unwrap_or_default()
}

/// The response to a new call: 200 if the call has ended, and otherwise 202.
pub(in crate::api) struct CallResponse(Call);

impl Output for CallResponse {
    type Body = Call;
    const STATUSES: &[StatusCode] = &[StatusCode::OK, StatusCode::ACCEPTED];

    fn bytes(&self) -> usize {
        self.0.result.as_ref().map_or(0, |reply| reply.body_bytes())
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
    let entitlements = cx.entitlements().await?;
    let next = |after: Option<&str>, count| Ok(entitlements.tools(after).take(count as usize).collect());
    paging.page(next, |tool: &Tool| tool.name.clone()).map(Json)
}

pub(in crate::api) fn authorize(cx: &Context) -> BoxFuture<'_, Result<(), Problem>> {
    async { Ok(calls::resolve(cx.path_param(0), &cx.consumer, &*cx.entitlements().await?).map(drop)?) }
        .boxed()
}

pub(in crate::api) async fn make(
    cx: Context,
    NewCall { input, timeout_ms, audience }: NewCall,
) -> Result<CallResponse, Problem> {
    let input = String::from(Box::<str>::from(input));
    if !input.starts_with('{') {
        return Err(Problem::invalid("`input` is a JSON object."));
    }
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
    Ok(Json(calls::approve(&cx, cx.path_param(0), signature.expires_at, signature.signature).await?))
}
