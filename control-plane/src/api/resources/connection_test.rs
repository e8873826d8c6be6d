//! The route that runs a connection's test call.

use http::StatusCode;
use legate_protocol::Outcome;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::operation::Json;
use crate::api::{Context, Problem};
use crate::job::Request;
use crate::service::calls;
use crate::store::{Connection, HistoryKind};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::api) struct NewTest {
    /// The device to test, if the connection has several.
    device: Option<String>,
}

/// The outcome of a test call. It contains nothing from the target's body.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Tested")]
pub(in crate::api) struct TestResult {
    /// Whether the target responded with a 2xx status, and its body reported no failure.
    ok: bool,
    /// The target's HTTP status, if it responded.
    status: Option<u16>,
    /// Why the job failed, if it did.
    error: Option<legate_protocol::Failure>,
}

pub(in crate::api) async fn run(
    cx: Context,
    NewTest { device }: NewTest,
) -> Result<Json<TestResult>, Problem> {
    let connection: Connection = cx.load_from_path().await?;
    calls::check_usable(&connection)?;
    let no_test = || {
        Problem::new(
            StatusCode::CONFLICT,
            "no_test",
            "The connection has no `test`.",
            "Propose one, or have the agent's admin add it.",
        )
    };
    let test = connection.inventory.test.clone().ok_or_else(no_test)?;
    let action = connection.inventory.action(&test).map(|action| action.name.clone());
    let entry = cx.history_entry(HistoryKind::Test, &connection.id, action.as_deref().unwrap_or("test"));
    let request = Request {
        action,
        is_read: true,
        connection: Some(connection.name_on_agent.clone()),
        device,
        consumer: cx.consumer.clone(),
        ..Request::new(test)
    };
    let reply = calls::run_read(&cx, &connection, request, entry).await?;
    #[derive(Default, Deserialize)]
    struct BodyStatus {
        ok: Option<bool>,
        verdict: Option<String>,
        #[serde(rename = "isError")]
        is_error: Option<bool>,
    }
    // Some APIs, checks and MCP tools report a failure in the body of a 200 response.
    let body_status: BodyStatus = serde_json::from_slice(&reply.body).unwrap_or_default();
    let reports_failure = body_status.ok == Some(false)
        || body_status.is_error == Some(true)
        || body_status.verdict.as_deref() == Some("fail");
    Ok(Json(match reply.outcome {
        Outcome::Answered { http, .. } => TestResult {
            ok: (200..300).contains(&http.status) && !reports_failure,
            status: Some(http.status),
            error: None,
        },
        Outcome::Failed { error } => TestResult { ok: false, status: None, error: Some(error) },
    }))
}
