//! The part of gate 6 that waits for a person (LEGATE-SEC-019).

use std::sync::Arc;
use std::time::Instant;

use legate_policy::{Asking, Class, Connection, Policy};
use legate_protocol::{Challenge, Code, JobId};

use super::grant;
use super::network::Cleared;
use crate::Executor;
use crate::pipeline::Trail;
use crate::refusal::{Refusal, Stale};

/// A yes, kept for when the job is judged again. It holds only for the same request on the same grant.
pub(crate) struct Given {
    by: String,
    connection: Arc<Connection>,
    origin: String,
}

/// Returns who said yes.
pub(super) async fn a_person(
    cleared: &Cleared<'_>,
    class: Class,
    asking: &Asking,
    executor: &Executor,
    trail: &mut Trail<'_>,
) -> Result<String, Refusal> {
    let (connection, origin) = (cleared.connection, cleared.origin.to_string());
    let given = trail
        .given
        .as_ref()
        .filter(|given| Arc::ptr_eq(&given.connection, connection) && given.origin == origin);
    if let Some(by) = given.map(|given| &given.by).or(cleared.call.approved_by.as_ref()) {
        return Ok(by.clone());
    }
    let unattended = || {
        Refusal::new(
            Code::ConfirmDenied,
            "unapproved",
            "this write needs a person's yes; to give yours, add --approve",
        )
    };
    let tell = trail.on_wait.ok_or_else(unattended)?;
    let until = *trail.waits_until.get_or_insert_with(|| Instant::now() + asking.timeout);
    let mut seat =
        executor.waiting.enter(challenge(cleared, class, executor), origin.clone(), connection, until)?;
    executor.services.audit.waiting(&cleared.call.job.id, &trail.facts).await?;
    // A pause that came since this job was checked has found no wait to deny.
    executor.kill_switch.check_write()?;
    tell(seat.notice.clone());
    tracing::info!(job = %cleared.call.job.id, "a write waits for a person; see `legate confirms list`");

    let unanswered =
        || Refusal::new(Code::ConfirmDenied, "timeout", "nobody answered within `confirm_timeout`");
    let has_changed = |policy: &Arc<Policy>| !grant::is_current(connection, policy);
    let mut policies = executor.policy.subscribe();
    let answer = async {
        tokio::select! {
            biased;
            _ = policies.wait_for(has_changed) => Err(Stale.into()),
            decision = &mut seat.decision => decision.unwrap_or_else(|_| Err(unanswered())),
            () = tokio::time::sleep_until(until.into()) => Err(unanswered()),
        }
    };
    let by = trail.deadline.suspended(answer).await?;
    trail.given = Some(Given { by: by.clone(), connection: connection.clone(), origin });
    // No store is touched on the word of an allowlist that has been replaced meanwhile.
    let still_holds = Arc::ptr_eq(cleared.policy, &executor.policy()) && !connection.has_expired();
    if still_holds { Ok(by) } else { Err(Stale.into()) }
}

fn challenge(cleared: &Cleared<'_>, class: Class, executor: &Executor) -> Challenge {
    let job = &cleared.call.job;
    Challenge {
        agent: executor.agent.clone(),
        instance: executor.services.journal.instance().into(),
        nonce: JobId::random().to_string(),
        id: job.id.clone(),
        consumer: job.consumer.clone(),
        connection: cleared.connection.name.clone(),
        device: cleared.device().map(|device| device.name.clone()),
        action: cleared.action.map(|(name, _)| name.into()),
        class: class.as_str().into(),
        method: cleared.method.to_string(),
        url: cleared.url.to_string(),
        headers: cleared.http.headers.clone(),
        body_base64: Challenge::encode_body(&cleared.body),
    }
}
