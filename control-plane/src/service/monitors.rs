//! Runs monitors when they are due, and pauses the ones that are misconfigured.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use legate_protocol::{Code, Outcome};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;

use super::Service;
use crate::job::{Refusal, Reply, Request};
use crate::store::{
    AccountDb, Connection, Entity, IdSeed, Monitor, MonitorRun, StorageError, Tables, Verdict,
};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const MAX_CONCURRENT_RUNS: usize = 1024;
const RUN_TIMEOUT: Duration = Duration::from_secs(15);
/// These errors pause a monitor, because an immediate retry would fail in the same way.
const CONFIG_ERRORS: [Code; 7] = [
    Code::InvalidRequest,
    Code::Unsupported,
    Code::NotApproved,
    Code::AmbiguousConnection,
    Code::OutsideConnection,
    Code::NetworkBlocked,
    Code::ConfirmDenied,
];
/// These errors can go away without a change to the monitor, for example when the agent's admin resumes the
/// agent.
const RECOVERABLE_ERRORS: [Code; 3] = [Code::NotApproved, Code::NetworkBlocked, Code::ConfirmDenied];
/// Monitors that a recoverable error has paused are considered for a retry once in this many polls.
const POLLS_PER_RETRY_ROUND: u64 = 10;
/// A monitor pauses only after this many credential errors in a row, because a store may be briefly
/// unreachable.
const MAX_CREDENTIAL_ERRORS: u32 = 3;

/// A check's result, as the agent writes it.
#[derive(Deserialize)]
struct CheckResult {
    verdict: Verdict,
    #[serde(default)]
    failed: Vec<String>,
    status: Option<u16>,
    days_left: Option<i64>,
    ms: Option<Timings>,
}

#[derive(Deserialize)]
struct Timings {
    total: Option<f64>,
}

pub(super) async fn keep_running(service: &Service) {
    let running = Arc::new(Mutex::new(HashSet::new()));
    for poll in 0_u64.. {
        let list = move |tables: Tables<'_>| {
            let mut due = tables.due_monitors(Timestamp::now(), MAX_CONCURRENT_RUNS)?;
            if poll.is_multiple_of(POLLS_PER_RETRY_ROUND) {
                due.extend(tables.monitors_to_retry(
                    &RECOVERABLE_ERRORS,
                    poll / POLLS_PER_RETRY_ROUND,
                    MAX_CONCURRENT_RUNS,
                )?);
            }
            Ok(due)
        };
        let due = service.plane.reader().with(move |database| database.read(list)).await;
        for (account, id) in due.map_err(StorageError::from).unwrap_or_default() {
            if running.lock().len() < MAX_CONCURRENT_RUNS && running.lock().insert(id.clone()) {
                let (task_service, running) = (service.clone(), running.clone());
                service.spawn(async move {
                    if run(&task_service, &account, &id).await.is_err() {
                        // The monitor is still due. Without this back-off it would rerun at every poll while
                        // the disk fails.
                        tokio::time::sleep(RUN_TIMEOUT).await;
                    }
                    running.lock().remove(&id);
                });
            }
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

async fn run(service: &Service, account: &str, id: &str) -> Result<(), StorageError> {
    let (key, at) = (id.to_owned(), Timestamp::now());
    let load = move |db: &AccountDb<'_>| {
        let monitor = db.get::<Monitor>(&key)?.filter(|monitor| monitor.is_due(at) || may_resume(monitor));
        monitor
            .map(|monitor| Ok::<_, StorageError>((db.get::<Connection>(&monitor.connection)?, monitor)))
            .transpose()
    };
    let Some((connection, monitor)) = service.plane.reader().read_as(account, load).await? else {
        return Ok(());
    };
    let mut ran = None;
    if let Some(connection) = connection.filter(|connection| !connection.paused) {
        let Monitor { action, check, device, runs_as, .. } = monitor;
        let request = Request {
            action,
            check,
            device,
            consumer: runs_as,
            connection: Some(connection.name_on_agent),
            is_read: true,
            timeout: RUN_TIMEOUT,
            ..Request::new("")
        };
        let ended = service.plane.run(&connection.agent, request).await;
        if service.plane.stopping().is_cancelled() {
            return Ok(());
        }
        let (run, code) = to_run(id, &IdSeed::new(service.plane.clock()), at, ended);
        service.plane.metrics().count_monitor_run(["pass", "fail", "error"][run.verdict as usize]);
        ran = Some((run, code));
    }
    let key = id.to_owned();
    service.plane.writer().write_as(account, move |db| save_run(&key, at, ran, db)).await?;
    service.account_state(account).has_events.notify_waiters();
    Ok(())
}

fn may_resume(monitor: &Monitor) -> bool {
    RECOVERABLE_ERRORS.iter().any(|code| monitor.paused_because.as_deref() == Some(code.as_str()))
}

/// Turns a job's result into a run. Also returns the error code that decides whether the monitor pauses.
fn to_run(
    monitor: &str,
    seed: &IdSeed,
    at: Timestamp,
    ended: Result<Reply, Refusal>,
) -> (MonitorRun, Option<Code>) {
    let error = |word: &str| MonitorRun {
        id: seed.id(MonitorRun::PREFIX),
        monitor: monitor.into(),
        at,
        verdict: Verdict::Error,
        failed: vec![word.into()],
        status: None,
        days_left: None,
        total_ms: None,
    };
    match ended {
        Ok(Reply { outcome: Outcome::Failed { error: failure }, .. }) => {
            (error(failure.code.as_str()), Some(failure.code))
        }
        Ok(Reply { body, .. }) => match serde_json::from_slice(&body) {
            Ok(CheckResult { verdict, failed, status, days_left, ms }) => {
                let failed = failed.iter().take(8).map(|word| format!("{word:.32}")).collect();
                (
                    MonitorRun {
                        verdict,
                        failed,
                        status,
                        days_left,
                        total_ms: ms.and_then(|ms| ms.total),
                        ..error("")
                    },
                    None,
                )
            }
            Err(_) => (error("no_verdict"), Some(Code::InvalidRequest)),
        },
        Err(refusal @ (Refusal::Unsupported | Refusal::Revoked | Refusal::TooLarge)) => {
            (error(refusal.code()), Some(Code::Unsupported))
        }
        Err(refusal) => (error(refusal.code()), None),
    }
}

fn save_run(
    id: &str,
    at: Timestamp,
    ran: Option<(MonitorRun, Option<Code>)>,
    db: &AccountDb<'_>,
) -> Result<(), StorageError> {
    let Some(mut monitor) = db.get::<Monitor>(id)? else { return Ok(()) };
    if may_resume(&monitor) {
        // Only a verdict from the target shows that the error has gone away.
        if ran.as_ref().is_none_or(|(run, _)| run.verdict == Verdict::Error) {
            return Ok(());
        }
        (monitor.due_at, monitor.paused_because) = (Some(at.as_second()), None);
    }
    monitor.due_at = monitor.due_at.map(|_| at.as_second() + i64::from(monitor.every_seconds));
    if let Some((run, code)) = ran {
        let is_credential = matches!(code, Some(Code::SecretUnavailable | Code::AuthFailed));
        monitor.credential_faults = if is_credential { monitor.credential_faults + 1 } else { 0 };
        let add_event = |kind| {
            db.add_event(
                kind,
                id,
                None,
                &monitor.consumers,
                json!({ "name": monitor.name, "verdict": run.verdict, "failed": run.failed, "run": run.id }),
            )
        };
        if code.is_some_and(|code| CONFIG_ERRORS.contains(&code))
            || monitor.credential_faults >= MAX_CREDENTIAL_ERRORS
        {
            add_event("monitor.paused")?;
            (monitor.due_at, monitor.paused_because) = (None, run.failed.first().cloned());
        } else if monitor.verdict != Some(run.verdict) {
            add_event("monitor.changed")?;
        }
        monitor.verdict = Some(run.verdict);
        db.put(&run)?;
    }
    db.put(&monitor)
}
