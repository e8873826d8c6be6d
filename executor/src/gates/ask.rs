//! The part of gate 6 that waits for a person (LEGATE-SEC-019).

use std::sync::Arc;
use std::time::Instant;

use legate_policy::{Asking, Class, Policy};
use legate_protocol::{Challenge, Code, JobId};

use super::network::Routed;
use crate::approvals::Approval;
use crate::context::JobContext;
use crate::current::is_current;
use crate::refusal::{Refusal, Stale};
use crate::resources::Resources;

/// Returns who said yes.
pub(super) async fn a_person(
    routed: &Routed<'_>,
    class: Class,
    asking: &Asking,
    resources: &Resources,
    context: &mut JobContext<'_>,
) -> Result<String, Refusal> {
    let (connection, origin) = (routed.connection, routed.origin.to_string());
    let given = context
        .approval
        .as_ref()
        .filter(|given| Arc::ptr_eq(&given.connection, connection) && given.origin == origin);
    if let Some(by) = given.map(|given| &given.by).or(routed.call.approved_by.as_ref()) {
        return Ok(by.clone());
    }
    let unattended = || {
        Refusal::new(
            Code::ConfirmDenied,
            "unapproved",
            "this write needs a person's yes; to give yours, add --approve",
        )
    };
    let tell = context.on_wait.ok_or_else(unattended)?;
    let until = *context.waits_until.get_or_insert_with(|| Instant::now() + asking.timeout);
    let mut entry =
        resources.approvals.enter(challenge(routed, class, resources), origin.clone(), connection, until)?;
    resources.services.audit.waiting(&routed.call.job.id, &context.facts).await?;
    // A pause that came since this job was checked has found no wait to deny.
    resources.kill_switch.check_write()?;
    tell(entry.notice.clone());
    tracing::info!(job = %routed.call.job.id, "a write waits for a person; see `legate confirms list`");

    let unanswered =
        || Refusal::new(Code::ConfirmDenied, "timeout", "nobody answered within `confirm_timeout`");
    let has_changed = |policy: &Arc<Policy>| !is_current(connection, policy);
    let mut policies = resources.policy.subscribe();
    let answer = async {
        tokio::select! {
            biased;
            _ = policies.wait_for(has_changed) => Err(Stale.into()),
            decision = &mut entry.decision => decision.unwrap_or_else(|_| Err(unanswered())),
            () = tokio::time::sleep_until(until.into()) => Err(unanswered()),
        }
    };
    let by = context.deadline.suspended(answer).await?;
    context.approval = Some(Approval { by: by.clone(), connection: connection.clone(), origin });
    // No store is touched on the word of an allowlist that has been replaced meanwhile.
    let still_holds = Arc::ptr_eq(routed.policy, &resources.policy()) && !connection.has_expired();
    if still_holds { Ok(by) } else { Err(Stale.into()) }
}

fn challenge(routed: &Routed<'_>, class: Class, resources: &Resources) -> Challenge {
    let job = &routed.call.job;
    Challenge {
        agent: resources.agent.clone(),
        instance: resources.services.journal.instance().into(),
        nonce: JobId::random().to_string(),
        id: job.id.clone(),
        consumer: job.consumer.clone(),
        connection: routed.connection.name.clone(),
        device: routed.device.map(|device| device.name.clone()),
        action: routed.action.map(|(name, _)| name.into()),
        class: class.as_str().into(),
        method: routed.method.to_string(),
        url: routed.url.to_string(),
        headers: routed.http.headers.clone(),
        body_base64: Challenge::encode_body(&routed.body),
    }
}
