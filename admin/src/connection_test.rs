//! Tests a connection. The running agent makes the call, because only that shows whether the platform's jobs will work.

use anyhow::{Context, bail};
use legate_daemon::{AdminRead, AdminRequest, ReadResult, ReadSubject, RequestError, send_request};
use serde_json::Value;

use crate::audit::admin_name;
use crate::{Catalog, Directories, local_job, reload};

/// How a test ended.
pub struct TestResult {
    /// The action or the path that was called, and the device that it was called on.
    pub called: String,
    /// The HTTP status, or the reason for the failure.
    pub verdict: Result<u16, String>,
    /// Why the result may not hold for the platform's jobs.
    pub caveat: Option<&'static str>,
}

/// Makes the call that the connection's `test` names.
pub async fn run(
    name: &str,
    device: Option<String>,
    directories: &Directories,
) -> anyhow::Result<TestResult> {
    let (ReadResult { called, device, response }, caveat) =
        read(name, ReadSubject::Test, device, directories).await?;
    Ok(TestResult {
        called: device.map_or(called.clone(), |device| format!("{called} on {device}")),
        verdict: response.and_then(|(status, body)| judge(status, &body)),
        caveat,
    })
}

/// Runs a read through the running agent, or in this process if no agent is running. Also returns any caveat.
pub(crate) async fn read(
    name: &str,
    subject: ReadSubject,
    device: Option<String>,
    directories: &Directories,
) -> anyhow::Result<(ReadResult, Option<&'static str>)> {
    let catalog = Catalog::open(directories)?;
    catalog
        .status_of(name)?
        .connection()
        .with_context(|| format!("`{name}` is not approved, so no secret may be used for it"))?;
    let read = AdminRead { connection: name.into(), device, subject, admin: admin_name() };
    // The file may have been saved a moment ago.
    let report = match reload::request(None, directories).await {
        Err(RequestError::NotRunning(_)) => {
            let caveat = "no agent is running, so the call was made with your own rights; the agent may not be able to read the secret or reach the target";
            return Ok((local_job::read(read, catalog, directories).await?, Some(caveat)));
        }
        report => report?,
    };
    if let Some(problem) = reload::problem_in(&report, &format!("connections/{name}.toml")) {
        bail!("the agent cannot load the connection: {problem}");
    }
    let caveat = (report.digest != catalog.policy.digest())
        .then_some("the agent made the call under other files than these; see `legate status`");
    Ok((send_request(&directories.state_dir, &AdminRequest::Read(read)).await?, caveat))
}

fn judge(status: u16, body: &str) -> Result<u16, String> {
    // Some APIs, Slack's among them, report a bad credential with status 200.
    let body = serde_json::from_str::<Value>(body).unwrap_or_default();
    match status {
        200..300 if body["ok"] == false => {
            Err("the response says `\"ok\": false`; check the credential and its scopes".into())
        }
        200..300 if body["verdict"] == "fail" || body["isError"] == true => {
            Err(format!("{:.500}", body.to_string()))
        }
        200..300 => Ok(status),
        401 | 403 => Err(format!("HTTP {status}; check the credential and its rights")),
        404 => Err("HTTP 404; the target was reached, but check that `test` names a path that it has".into()),
        _ => Err(format!("HTTP {status}")),
    }
}
