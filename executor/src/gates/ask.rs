//! The part of gate 6 that waits for a person's approval (LEGATE-SEC-019).

use std::sync::Arc;
use std::time::Instant;

use legate_policy::{Class, ConfirmSettings, NotifyEvent, Policy};
use legate_protocol::{Challenge, Code, JobId};
use legate_state::truncate_path;

use super::network::Routed;
use crate::approvals::Approval;
use crate::context::JobContext;
use crate::current::is_current;
use crate::refusal::{Refusal, Stale};
use crate::resources::Resources;
use crate::services::Alert;

/// Waits until a person approves the write, and returns that person's name.
pub(super) async fn wait_for_approval(
    job: &Routed<'_>,
    class: Class,
    settings: &ConfirmSettings,
    resources: &Resources,
    context: &mut JobContext<'_>,
) -> Result<String, Refusal> {
    let (connection, origin) = (job.connection, job.origin.to_string());
    let approval = context
        .approval
        .as_ref()
        .filter(|approval| Arc::ptr_eq(&approval.connection, connection) && approval.origin == origin);
    if let Some(by) = approval.map(|approval| &approval.by).or(job.call.approved_by.as_ref()) {
        return Ok(by.clone());
    }
    let unattended = || {
        Refusal::new(
            Code::ConfirmDenied,
            "unapproved",
            "this write needs a person's approval; to approve it yourself, add --approve",
        )
    };
    let on_wait = context.on_wait.ok_or_else(unattended)?;
    if job.has_unread_upload {
        // The person must see the body, so the job goes through the gates again and reads its upload first.
        context.must_show_upload = true;
        return Err(Stale.into());
    }
    let until = *context.waits_until.get_or_insert_with(|| Instant::now() + settings.timeout);
    let (request, path) =
        (challenge(job, class, resources), context.facts.path.as_deref().map(truncate_path));
    let mut entry = resources.approvals.enter(request, origin.clone(), path, connection, until)?;
    resources.services.audit.waiting(&job.call.job.id, &context.facts).await?;
    // A pause denies only the writes that are in the queue. It may have come just before this write entered.
    resources.kill_switch.check_write()?;
    on_wait(entry.notice.clone());
    tracing::info!(job = %job.call.job.id, "a write waits for a person; see `legate confirms list`");

    let details = [
        ("code", Some(entry.notice.code.as_str())),
        ("class", Some(class.as_str())),
        ("action", job.action.map(|(name, _)| name)),
        ("method", context.facts.method),
        ("path", path),
        ("consumer", Some(job.consumer())),
    ];
    let details = details.into_iter().filter_map(|(name, text)| Some((name, text?.to_owned()))).collect();
    (resources.services.alert)(Alert {
        event: NotifyEvent::WriteWaiting,
        subject: connection.name.clone(),
        details,
    });

    let timed_out = || {
        Refusal::new(
            Code::ConfirmDenied,
            "timeout",
            "nobody approved or denied the write within `confirm_timeout`",
        )
    };
    let has_changed = |policy: &Arc<Policy>| !is_current(connection, policy);
    let mut policies = resources.policy.subscribe();
    let decided = async {
        tokio::select! {
            biased;
            _ = policies.wait_for(has_changed) => Err(Stale.into()),
            decision = &mut entry.decision => decision.unwrap_or_else(|_| Err(timed_out())),
            () = tokio::time::sleep_until(until.into()) => Err(timed_out()),
        }
    };
    let by = context.deadline.suspended(decided).await?;
    context.approval = Some(Approval { by: by.clone(), connection: connection.clone(), origin });
    // If the policy was replaced during the wait, the job goes through the gates again before any store is read.
    let is_unchanged = Arc::ptr_eq(job.policy, &resources.policy()) && !connection.has_expired();
    if is_unchanged { Ok(by) } else { Err(Stale.into()) }
}

fn challenge(job: &Routed<'_>, class: Class, resources: &Resources) -> Challenge {
    Challenge {
        agent: resources.agent.clone(),
        instance: resources.services.journal.instance().into(),
        nonce: JobId::random().to_string(),
        id: job.call.job.id.clone(),
        consumer: job.consumer().into(),
        connection: job.connection.name.clone(),
        device: job.device.map(|device| device.name.clone()),
        action: job.action.map(|(name, _)| name.into()),
        class: class.as_str().into(),
        method: job.method.to_string(),
        url: job.url.to_string(),
        headers: job.http.headers.clone(),
        body_base64: Challenge::encode_body(&job.body),
    }
}
