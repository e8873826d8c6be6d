//! Every job ends here, whatever its outcome: it is journalled, counted and audited (LEGATE-SEC-011).

use legate_policy::{Class, Inert, NotifyEvent};
use legate_protocol::{Code, Failure, Job, JobId, Sent};
use legate_redact::Redacted;
use legate_state::{JobFacts, JobKind, StagedLine, Write};

use crate::call::{Call, Finished};
use crate::context::{JobContext, first_facts};
use crate::gates::JobResponse;
use crate::refusal::Refusal;
use crate::resources::Resources;
use crate::services::Alert;

/// Audits and counts a job that was never run. `job` is `None` if the job could not be parsed.
pub(crate) fn record_refusal(
    resources: &Resources,
    id: &JobId,
    job: Option<&Job>,
    failure: &Failure,
    detail: &str,
) {
    let mut facts = job.map(first_facts).unwrap_or_default();
    note_failure(&mut facts, failure);
    let is_recorded = resources.services.audit.job(id, &facts, JobKind::Refusal).is_some();
    report(resources, id, job, &facts, is_recorded.then_some(detail));
}

/// Audits and counts a job whose `run` panicked. The job may have been a write, so its audit line is kept as
/// evidence.
pub(crate) fn record_panic(resources: &Resources, job: &Job, failure: &Failure) {
    let mut facts = first_facts(job);
    note_failure(&mut facts, failure);
    drop(resources.services.audit.job(&job.id, &facts, JobKind::Write));
    report(resources, &job.id, Some(job), &facts, Some("the agent has a bug; report it"));
}

/// Audits and counts a job that ran. A response is returned only after its line is in the audit log.
pub(crate) async fn finish(
    resources: &Resources,
    call: &Call,
    context: JobContext<'_>,
    mut outcome: Result<JobResponse, Refusal>,
) -> Finished {
    let JobContext { mut facts, sent, journalled, has_called_target, mut charges, upload, .. } = context;
    if let Some(upload) = upload {
        let mut upload = upload.lock();
        facts.request_bytes = Some(upload.bytes);
        // The HTTP client reports only that the body failed. The real cause is here.
        outcome = upload.refusal.take().map_or(outcome, Err);
    }
    let streamed_bytes = call.stream.as_ref().and_then(|stream| stream.streamed_bytes());
    let id = &call.job.id;
    if journalled {
        resources.services.journal.record(id, Write { digest: call.digest, sent_at: call.job.sent_at, sent });
    }
    // A check that could not connect has sent nothing, but its verdict still counts as an effect.
    let had_effect = sent != Sent::No || has_called_target || outcome.is_ok();
    // Refunds for unsent writes are limited. Otherwise the platform could fill the space for evidence with writes
    // that it cancels just before they are sent.
    let is_refundable =
        sent == Sent::No && (!journalled || resources.services.audit.allow_unsent_write_refund());
    if is_refundable {
        resources.rate_limits.refund_standing(&mut charges);
    }
    if is_refundable && !had_effect {
        resources.rate_limits.refund(charges);
    }

    let is_write = facts.class.is_some_and(|class| class != Class::Read.as_str());
    let kind = match (journalled, is_write, had_effect) {
        (true, _, _) => JobKind::Write,
        (false, true, _) => JobKind::RefusedWrite,
        (false, false, true) => JobKind::Read,
        (false, false, false) => JobKind::Refusal,
    };
    facts.duration_ms = Some(call.arrived.elapsed().as_micros() as f64 / 1000.0);
    note_outcome(&mut facts, &mut outcome, sent);
    facts.response_bytes = streamed_bytes.or(facts.response_bytes);
    if let Some(admin) = &call.approved_by {
        // The response to an admin's call stays on this machine.
        (facts.admin, facts.response_bytes) = (Some(admin.clone()), Some(0));
    }
    let line = resources.services.audit.job(id, &facts, kind);
    let is_recorded = line.is_some();
    // Yielding lets other jobs that are ready stage their lines too, so that one disk write covers them all.
    tokio::task::yield_now().await;
    if let (Some(Err(error)), Ok(_)) = (line.map(StagedLine::write), &outcome) {
        outcome = Err(error.into());
        note_outcome(&mut facts, &mut outcome, sent);
    }

    let wrote = journalled && sent != Sent::No;
    let finished = match outcome {
        Ok(response) => {
            tracing::debug!(job = %id, status = response.status(), "job succeeded");
            let (outcome, body) = response.into_result();
            Finished { outcome, body, wrote, detail: None }
        }
        Err(Refusal { failure, mut detail, .. }) => {
            alert_if_needed(resources, &facts, &failure);
            let (keys, policy) = (&resources.services.label_keys, resources.policy());
            keys.mask_for_log(&mut detail, facts.connection.as_deref(), &policy);
            Finished { outcome: failure.into(), body: Redacted::default(), wrote, detail: Some(detail) }
        }
    };
    report(resources, id, Some(&call.job), &facts, finished.detail.as_deref().filter(|_| is_recorded));
    finished
}

/// Tells a person about a failure that only a person can mend.
pub(crate) fn alert_if_needed(resources: &Resources, facts: &JobFacts, failure: &Failure) {
    let (event, detail) = match (failure.code, failure.reason()) {
        (Code::PinMismatch, _) => {
            (NotifyEvent::PinMismatch, ("device", facts.device.as_deref().unwrap_or_default()))
        }
        (Code::ConfirmDenied, Some("limit")) => (NotifyEvent::LimitReached, ("limit", "standing")),
        (_, Some(key @ ("limit" | "bytes_limit"))) => (NotifyEvent::LimitReached, ("limit", key)),
        _ => return,
    };
    let (subject, details) =
        (facts.connection.clone().unwrap_or_default(), vec![(detail.0, detail.1.to_owned())]);
    (resources.services.alert)(Alert { event, subject, details });
}

/// Reports a job to the metrics and, if it has a `failure`, to the log.
///
/// During a flood of refusals, the audit log only counts them. Callers then pass no `failure`, so that the flood
/// stays out of the log too.
fn report(resources: &Resources, id: &JobId, job: Option<&Job>, facts: &JobFacts, failure: Option<&str>) {
    let known =
        facts.connection.as_deref().filter(|name| resources.policy.borrow().connection_state(name).is_some());
    (resources.services.observer)(known.unwrap_or_default(), job, facts);
    if let Some(detail) = failure {
        tracing::info!(job = %id, code = %facts.outcome.unwrap_or_default(), "job failed: {}", Inert(detail));
    }
}

fn note_outcome(facts: &mut JobFacts, outcome: &mut Result<JobResponse, Refusal>, sent: Sent) {
    match outcome {
        Ok(response) => {
            (facts.outcome, facts.sent, facts.redactions) =
                (Some("ok"), Some(sent), Some(response.redactions()));
            facts.response_bytes = Some(response.body_bytes() as u64);
            facts.filtered = response.filtered();
        }
        Err(Refusal { failure, .. }) => {
            failure.sent = failure.sent.max(sent);
            note_failure(facts, failure);
        }
    }
}

fn note_failure(facts: &mut JobFacts, failure: &Failure) {
    facts.outcome = Some(failure.code.as_str());
    facts.reason = failure.reason().map(str::to_owned);
    (facts.sent, facts.response_bytes) = (Some(failure.sent), Some(0));
}
