//! Tool calls: from a grant to a job, and the writes that outlast the request that made them (LEGATE-SEC-023).

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use legate_protocol::{Audience, Code, Failure, JobId, Outcome, Sent};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::holdings::{DEVICE, Held, Holdings};
use crate::api::{Context, JobReply, Problem};
use crate::plane::Agent;
use crate::store::{Action, Answer, Approval, Connection, Fault, Grant, Owned, Record, Seed, Use, UseKind};
use crate::{Reply, Request, WaitingWrite, limits};

type Ended = Result<Arc<JobReply>, Problem>;

/// The writes that are running, by id.
#[derive(Default)]
pub(crate) struct Calls(Mutex<HashMap<String, Arc<Running>>>);

struct Running {
    job: JobId,
    agent: Arc<Agent>,
    grant: Grant,
    kind: UseKind,
    cancel: CancellationToken,
    ended: watch::Receiver<Option<Ended>>,
}

pub(crate) struct Ask {
    pub(crate) tool: String,
    pub(crate) input: Map<String, Value>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) audience: Option<Audience>,
    pub(crate) kind: UseKind,
}

/// A tool call, as it stands.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Call {
    pub(crate) id: String,
    pub(crate) status: CallStatus,
    /// Once it is done. It can be fetched again only for a write, for a day, and up to 2 MiB.
    pub(crate) result: Option<Arc<JobReply>>,
    /// While it is waiting.
    pub(crate) approval: Option<WaitingWrite>,
    /// Its result is an MCP tool's.
    #[serde(skip)]
    pub(crate) is_mcp: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CallStatus {
    Running,
    /// For a person's yes.
    Waiting,
    Done,
    /// The server stopped meanwhile, so it may or may not have run.
    Interrupted,
}

impl Call {
    fn new(id: &str, status: CallStatus, result: Option<Arc<JobReply>>) -> Self {
        Self { id: id.into(), status, result, approval: None, is_mcp: false }
    }
}

impl Calls {
    /// Stops the writes that run, or wait, under such grants.
    pub(crate) fn cancel(&self, is_meant: impl Fn(&Grant) -> bool) {
        self.0
            .lock()
            .values()
            .filter(|running| is_meant(&running.grant))
            .for_each(|running| running.cancel.cancel());
    }

    fn of_caller(&self, id: &str, cx: &Context) -> Option<Arc<Running>> {
        self.0
            .lock()
            .get(id)
            .filter(|running| {
                running.agent.account == cx.token.account && running.grant.consumer == cx.consumer
            })
            .cloned()
    }
}

impl Running {
    fn now(&self) -> Result<Call, Problem> {
        let id = self.job.as_str();
        if let Some(ended) = self.ended.borrow().clone() {
            return Ok(Call::new(id, CallStatus::Done, Some(ended?)));
        }
        let approval = self.agent.fleet.lock().wait_of(&self.job);
        Ok(Call {
            status: if approval.is_some() { CallStatus::Waiting } else { CallStatus::Running },
            approval,
            ..Call::new(id, CallStatus::Running, None)
        })
    }

    /// Once it is done, or waits for a person.
    async fn settled(&self) -> Result<Call, Problem> {
        let mut ended = self.ended.clone();
        loop {
            let has_spoken = self.agent.has_spoken.notified();
            match self.now()? {
                call if call.status != CallStatus::Running => return Ok(call),
                _ => tokio::select! {
                    () = has_spoken => {}
                    changed = ended.changed() => changed.map_err(|_| Problem::internal())?,
                },
            }
        }
    }
}

/// The grant for a tool, as the database has it at this moment.
fn resolve(tool: &str, consumer: &str, owned: &Owned<'_>) -> Result<(Grant, Connection, Action), Problem> {
    let holdings = Holdings::of(consumer, owned)?;
    let not_granted = || {
        Problem::new(
            StatusCode::FORBIDDEN,
            "not_granted",
            "No grant gives this consumer that tool.",
            "Take a name from GET /v1/tools.",
        )
    };
    let held @ Held { grant, connection, action } =
        holdings.by_name().remove(tool).ok_or_else(not_granted)?;
    check_usable(connection)?;
    // The agent's admin may have made a write unattended since it was granted.
    match holdings.leak().filter(|_| held.sends_out()) {
        Some(leak) => Err(Problem::leak(StatusCode::FORBIDDEN, consumer, &leak)),
        None => Ok((grant.clone(), connection.clone(), action.clone())),
    }
}

pub(crate) fn check_usable(connection: &Connection) -> Result<(), Problem> {
    match connection.offer.status {
        _ if connection.paused => {
            Err(Problem::new(StatusCode::CONFLICT, "paused", "The connection is paused.", "Resume it."))
        }
        Approval::Approved => Ok(()),
        _ => Err(Problem::not_approved()),
    }
}

pub(crate) async fn make(cx: &Context, mut ask: Ask) -> Result<Call, Problem> {
    let (tool, consumer) = (ask.tool.clone(), cx.consumer.clone());
    let (grant, connection, action) = cx.read(move |owned| resolve(&tool, &consumer, owned)).await?;
    let device = (connection.offer.devices.len() > 1).then(|| ask.input.remove(DEVICE)).flatten();
    let defaults = Request::new("");
    let line = cx.history_line(ask.kind, &connection.id, &action.name);
    let request = Request {
        // A read gets the key's id too. Its class is only the inventory's word, which may be stale or forged.
        id: cx.has_idempotency_key().then(|| line.id.clone().try_into().ok()).flatten(),
        action: Some(action.name.clone()),
        is_read: action.is_read(),
        connection: Some(connection.name_on_agent.clone()),
        device: device.and_then(|device| device.as_str().map(str::to_owned)),
        body: Value::from(std::mem::take(&mut ask.input)).to_string().into(),
        consumer: cx.consumer.clone(),
        audience: ask.audience,
        timeout: ask.timeout.unwrap_or(defaults.timeout),
        traceparent: cx.header("traceparent").map(|trace| format!("{trace:.256}")),
        ..defaults
    };
    let call = match action.is_read() {
        true => Call::new(
            &line.id.clone(),
            CallStatus::Done,
            Some(JobReply::from(read(cx, &connection, request, line).await?).into()),
        ),
        // An earlier try under the same `Idempotency-Key` may have ended since it was told to wait.
        false => match find(cx, &line.id, None).await {
            Ok(earlier) if earlier.result.is_some() => earlier,
            _ => start_write(cx, ask, (grant, &connection), request, line).await?.settled().await?,
        },
    };
    if call.status != CallStatus::Done {
        cx.keep_no_answer();
    }
    Ok(Call { is_mcp: connection.offer.protocol.as_deref() == Some("mcp"), ..call })
}

/// It goes on record also if its caller leaves.
pub(crate) async fn read(
    cx: &Context,
    connection: &Connection,
    request: Request,
    mut line: Use,
) -> Result<Reply, Problem> {
    let (own, agent) = (cx.clone(), connection.agent.clone());
    let reading = cx.service.spawn(async move {
        let ended = own.service.plane.run(&agent, request).await.map_err(Problem::from);
        note_end(&mut line, &ended, &own);
        // On a full disk, reads go on.
        own.write(move |owned| Ok(owned.put(&line)?)).await.ok();
        ended
    });
    reading.await.ok().flatten().unwrap_or_else(|| Err(Problem::internal()))
}

async fn start_write(
    cx: &Context,
    ask: Ask,
    (grant, connection): (Grant, &Connection),
    mut request: Request,
    mut line: Use,
) -> Result<Arc<Running>, Problem> {
    let (job, agent) = (
        JobId::try_from(line.id.clone()).map_err(|_| Problem::internal())?,
        cx.agent(&connection.agent).await?,
    );
    (request.id, line.job, line.outcome) = (Some(job.clone()), Some(line.id.clone()), Use::RUNNING.into());
    let (end, ended) = watch::channel(None);
    let running =
        Arc::new(Running { job, agent, grant, kind: ask.kind, cancel: CancellationToken::new(), ended });
    let joined = cx.service.calls.0.lock().entry(line.id.clone()).or_insert_with(|| running.clone()).clone();
    if Arc::ptr_eq(&joined, &running) {
        let own = cx.clone();
        cx.service.spawn(async move {
            end.send_replace(Some(write(&own, ask.tool, &running, request, line).await));
            own.service.calls.0.lock().remove(running.job.as_str());
        });
    }
    Ok(joined)
}

async fn write(cx: &Context, tool: String, running: &Running, request: Request, mut line: Use) -> Ended {
    // Judged again now that it can be cancelled, so that no revocation falls between the two.
    let (begun, grant) = (line.clone(), running.grant.id.clone());
    let begin = move |owned: &Owned<'_>| {
        resolve(&tool, &begun.consumer, owned).and_then(|_| Context::must_have::<Grant>(&grant, owned))?;
        Ok(owned.put(&begun)?)
    };
    cx.write(begin).await?;
    let cancelled =
        |reason| Ok(Reply::failed(&running.job, Failure::new(Code::Cancelled, Sent::Maybe).because(reason)));
    let left = running.grant.expires_at.duration_since(Timestamp::now()).try_into().unwrap_or_default();
    let ended = tokio::select! {
        biased;
        () = running.cancel.cancelled() => cancelled("withdrawn"),
        () = tokio::time::sleep(left) => cancelled("withdrawn"),
        ended = cx.service.plane.run(running.agent.id.as_str(), request) => ended.map_err(Problem::from),
    };
    note_end(&mut line, &ended, cx);
    let ended = ended.map(|reply| Arc::new(JobReply::from(reply)));
    let json = ended
        .iter()
        .filter_map(|reply| serde_json::to_vec(reply).ok())
        .find(|json| json.len() <= limits::STORED_ANSWER_BYTES);
    let sealed =
        json.and_then(|json| cx.service.seal.seal(&[cx.token.account.as_bytes(), line.id.as_bytes()], &json));
    let finish = move |owned: &Owned<'_>| {
        owned.begin_answer(
            &line.id,
            &Answer { request: String::new(), seed: Seed::new(owned.clock), sealed },
        )?;
        Ok(owned.put(&line)?)
    };
    cx.write(finish).await.ok();
    ended
}

fn note_end(line: &mut Use, ended: &Result<Reply, Problem>, cx: &Context) {
    let outcome = match ended.as_ref().map(|reply| &reply.outcome) {
        Ok(Outcome::Answered { http, .. }) => {
            (line.status, line.sent) = (Some(http.status), Some(Sent::Yes));
            "ok"
        }
        Ok(Outcome::Failed { error }) => {
            (line.detail, line.sent) =
                (error.reason().map(|reason| format!("{reason:.64}")), Some(error.sent));
            error.code.as_str()
        }
        Err(problem) => problem.code(),
    };
    (line.outcome, line.job) = (outcome.into(), ended.as_ref().ok().map(|reply| reply.id.to_string()));
    cx.service.plane.metrics().count_call(outcome);
}

/// One of the caller's own calls. With `only`, it must be of that kind.
pub(crate) async fn find(cx: &Context, id: &str, only: Option<UseKind>) -> Result<Call, Problem> {
    let is_meant =
        move |kind| matches!(kind, UseKind::Rest | UseKind::Mcp) && only.is_none_or(|only| only == kind);
    if let Some(running) = cx.service.calls.of_caller(id, cx).filter(|running| is_meant(running.kind)) {
        return running.now();
    }
    let (key, consumer) = (id.to_owned(), cx.consumer.clone());
    let look_up = move |owned: &Owned<'_>| {
        let line = owned.get::<Use>(&key)?.filter(|line| line.consumer == consumer && is_meant(line.kind));
        Ok::<_, Fault>((line, owned.answer(&key)?))
    };
    let (line, answer) = cx.read(move |owned| Ok(look_up(owned)?)).await?;
    let is_cut_off = matches!(
        line.ok_or_else(|| Problem::unknown(Use::NOUN))?.outcome.as_str(),
        "interrupted" | Use::RUNNING
    );
    let opened = answer.and_then(|answer| {
        cx.service.seal.open(&[cx.token.account.as_bytes(), id.as_bytes()], &answer.sealed?)
    });
    let result = opened.and_then(|json| serde_json::from_slice::<JobReply>(&json).ok()).map(Arc::new);
    Ok(Call::new(id, if is_cut_off { CallStatus::Interrupted } else { CallStatus::Done }, result))
}

/// The agent where one of the caller's writes runs.
pub(crate) fn place_of(cx: &Context, id: &str) -> Option<(Arc<Agent>, JobId)> {
    cx.service.calls.of_caller(id, cx).map(|running| (running.agent.clone(), running.job.clone()))
}

pub(crate) async fn cancel(cx: &Context, id: &str) -> Result<Call, Problem> {
    if let Some(running) = cx.service.calls.of_caller(id, cx) {
        running.cancel.cancel();
        running.ended.clone().wait_for(Option::is_some).await.ok();
    }
    find(cx, id, None).await
}
