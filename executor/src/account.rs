//! However a job ends, it is journalled, counted and audited here (LEGATE-SEC-011).

use legate_policy::Inert;
use legate_protocol::{Failure, Job, JobId, Outcome, Sent};
use legate_state::{JobFacts, StagedLine, Write};

use crate::gates::read::Answer;
use crate::pipeline::{Trail, first_facts};
use crate::refusal::Refusal;
use crate::{Call, Executor, Finished};

impl Executor {
    /// Accounts for a job that was never run. `job` is absent if it was unreadable.
    pub fn record_refusal(&self, id: &JobId, job: Option<&Job>, failure: &Failure, detail: &str) {
        let mut facts = job.map(first_facts).unwrap_or_default();
        note_failure(&mut facts, failure);
        drop(self.account(id, job, &facts, Sent::No, Some(detail)));
    }

    /// Accounts for a job whose `run` panicked. It may have been sent, so its line is never only counted.
    pub fn record_panic(&self, job: &Job, failure: &Failure) {
        let mut facts = first_facts(job);
        note_failure(&mut facts, failure);
        drop(self.account(&job.id, Some(job), &facts, Sent::Maybe, Some("the agent has a bug; report it")));
    }

    pub(crate) fn finish(
        &self,
        call: &Call,
        trail: Trail<'_>,
        ended: Result<Answer, Refusal>,
    ) -> (Finished, Option<StagedLine<'_>>) {
        let Trail { mut facts, sent, journalled, .. } = trail;
        let id = &call.job.id;
        if journalled {
            self.services.journal.record(id, Write { digest: call.digest, sent_at: call.job.sent_at, sent });
        }
        facts.duration_ms = Some(call.arrived.elapsed().as_micros() as f64 / 1000.0);
        let wrote = journalled && sent != Sent::No;
        let finished = match ended {
            Ok(Answer { http, body, redactions, dropped_headers }) => {
                tracing::debug!(job = %id, status = http.status, "job answered");
                (facts.outcome, facts.sent, facts.redactions) = (Some("ok"), Some(sent), Some(redactions));
                Finished {
                    outcome: Outcome::Answered { http, redactions, dropped_headers },
                    body,
                    wrote,
                    detail: None,
                }
            }
            Err(Refusal { mut failure, detail }) => {
                failure.sent = failure.sent.max(sent);
                note_failure(&mut facts, &failure);
                Finished { outcome: failure.into(), body: Vec::new(), wrote, detail: Some(detail) }
            }
        };
        let line = self.account(id, Some(&call.job), &facts, sent, finished.detail.as_deref());
        (finished, line)
    }

    fn account(
        &self,
        id: &JobId,
        job: Option<&Job>,
        facts: &JobFacts,
        sent_now: Sent,
        failure: Option<&str>,
    ) -> Option<StagedLine<'_>> {
        let known = facts.connection.as_deref().filter(|name| self.policy.borrow().grant(name).is_some());
        (self.services.observer)(known.unwrap_or_default(), job, facts);
        // A flood that the record only counts stays out of the log too.
        let line = self.services.audit.job(id, facts, sent_now == Sent::No)?;
        if let Some(detail) = failure {
            tracing::info!(job = %id, code = %facts.outcome.unwrap_or_default(), "job failed: {}", Inert(detail));
        }
        Some(line)
    }
}

fn note_failure(facts: &mut JobFacts, failure: &Failure) {
    facts.outcome = Some(failure.code.as_str());
    facts.reason = failure.reason().map(str::to_owned);
    facts.sent = Some(failure.sent);
}
