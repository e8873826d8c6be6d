//! Running monitors when they are due, and pausing those whose set-up is wrong.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use legate_protocol::{Code, Outcome};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;

use super::Service;
use crate::api::Problem;
use crate::store::{Connection, Fault, Monitor, Owned, Record, Run, Seed, Tables, Verdict};
use crate::{Refusal, Reply, Request};

const LOOK_EVERY: Duration = Duration::from_millis(500);
const AT_ONCE: usize = 1024;
const RUN_TIME: Duration = Duration::from_secs(15);
/// Trying again cannot help with these.
const WRONG_SET_UP: [Code; 7] = [
    Code::InvalidRequest,
    Code::Unsupported,
    Code::NotApproved,
    Code::AmbiguousConnection,
    Code::OutsideConnection,
    Code::NetworkBlocked,
    Code::ConfirmDenied,
];
/// These can end by themselves, as when the agent's clock was wrong or its admin had paused it.
const MAY_PASS: [Code; 3] = [Code::NotApproved, Code::NetworkBlocked, Code::ConfirmDenied];
/// The monitors that one of those has paused are looked at once in this many looks.
const LOOKS_IN_A_ROUND: u64 = 10;
/// A store may be away for a moment.
const CREDENTIAL_FAULTS: u32 = 3;

/// A check's result, as the agent writes it.
#[derive(Deserialize)]
struct Checked {
    verdict: Verdict,
    #[serde(default)]
    failed: Vec<String>,
    status: Option<u16>,
    days_left: Option<i64>,
    ms: Option<Times>,
}

#[derive(Deserialize)]
struct Times {
    total: Option<f64>,
}

pub(super) async fn keep_running(service: &Service) {
    let running = Arc::new(Mutex::new(HashSet::new()));
    for look in 0_u64.. {
        let list = move |tables: Tables<'_>| {
            let mut due = tables.due_monitors(Timestamp::now(), AT_ONCE)?;
            if look.is_multiple_of(LOOKS_IN_A_ROUND) {
                due.extend(tables.monitors_to_retry(&MAY_PASS, look / LOOKS_IN_A_ROUND, AT_ONCE)?);
            }
            Ok(due)
        };
        let due = service.plane.reader().with(move |database| database.read(list)).await;
        for (account, id) in due.map_err(Fault::from).unwrap_or_default() {
            if running.lock().len() < AT_ONCE && running.lock().insert(id.clone()) {
                let (own, running) = (service.clone(), running.clone());
                service.spawn(async move {
                    if run(&own, &account, &id).await.is_err() {
                        // It is still due, and must not run as fast as the disk fails.
                        tokio::time::sleep(RUN_TIME).await;
                    }
                    running.lock().remove(&id);
                });
            }
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

async fn run(service: &Service, account: &str, id: &str) -> Result<(), Fault> {
    let (key, at) = (id.to_owned(), Timestamp::now());
    let load = move |owned: &Owned<'_>| {
        let monitor = owned.get::<Monitor>(&key)?.filter(|monitor| monitor.is_due(at) || may_resume(monitor));
        monitor
            .map(|monitor| Ok::<_, Fault>((owned.get::<Connection>(&monitor.connection)?, monitor)))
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
            timeout: RUN_TIME,
            ..Request::new("")
        };
        let ended = service.plane.run(&connection.agent, request).await;
        if service.plane.stopping().is_cancelled() {
            return Ok(());
        }
        let (run, code) = judge(id, &Seed::new(service.plane.clock()), at, ended);
        service.plane.metrics().count_monitor_run(["pass", "fail", "error"][run.verdict as usize]);
        ran = Some((run, code));
    }
    let key = id.to_owned();
    service.plane.writer().write_as(account, move |owned| record(&key, at, ran, owned)).await?;
    service.tenant(account).has_events.notify_waiters();
    Ok(())
}

fn may_resume(monitor: &Monitor) -> bool {
    MAY_PASS.iter().any(|code| monitor.paused_because.as_deref() == Some(code.as_str()))
}

/// Also gives the agent's code, if it refused or failed.
fn judge(monitor: &str, seed: &Seed, at: Timestamp, ended: Result<Reply, Refusal>) -> (Run, Option<Code>) {
    let error = |word: &str| Run {
        id: seed.id(Run::PREFIX),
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
            Ok(Checked { verdict, failed, status, days_left, ms }) => {
                let failed = failed.iter().take(8).map(|word| format!("{word:.32}")).collect();
                (
                    Run {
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
            (error(Problem::from(refusal).code()), Some(Code::Unsupported))
        }
        Err(refusal) => (error(Problem::from(refusal).code()), None),
    }
}

fn record(id: &str, at: Timestamp, ran: Option<(Run, Option<Code>)>, owned: &Owned<'_>) -> Result<(), Fault> {
    let Some(mut monitor) = owned.get::<Monitor>(id)? else { return Ok(()) };
    if may_resume(&monitor) {
        // Only a verdict from the target shows that the refusal has ended.
        if ran.as_ref().is_none_or(|(run, _)| run.verdict == Verdict::Error) {
            return Ok(());
        }
        (monitor.due_at, monitor.paused_because) = (Some(at.as_second()), None);
    }
    monitor.due_at = monitor.due_at.map(|_| at.as_second() + i64::from(monitor.every_seconds));
    if let Some((run, code)) = ran {
        let is_credential = matches!(code, Some(Code::SecretUnavailable | Code::AuthFailed));
        monitor.credential_faults = if is_credential { monitor.credential_faults + 1 } else { 0 };
        let tell = |kind| {
            owned.add_event(
                kind,
                id,
                None,
                &monitor.consumers,
                json!({ "name": monitor.name, "verdict": run.verdict, "failed": run.failed, "run": run.id }),
            )
        };
        if code.is_some_and(|code| WRONG_SET_UP.contains(&code))
            || monitor.credential_faults >= CREDENTIAL_FAULTS
        {
            tell("monitor.paused")?;
            (monitor.due_at, monitor.paused_because) = (None, run.failed.first().cloned());
        } else if monitor.verdict != Some(run.verdict) {
            tell("monitor.changed")?;
        }
        monitor.verdict = Some(run.verdict);
        owned.put(&run)?;
    }
    owned.put(&monitor)
}
