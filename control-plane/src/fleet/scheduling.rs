//! Chooses a job's instance, and decides when a job may move to another instance (LEGATE-SEC-012).

use legate_protocol::{Code, Failure, JobId, Sent};

use super::{Fleet, PendingJob};
use crate::job;

/// The instances that have refused one job.
#[derive(Clone, Default)]
pub(super) struct Refusals {
    instances: Vec<String>,
    /// The shortest delay that any of the instances asked for.
    shortest_retry_after_ms: Option<u64>,
}

impl Refusals {
    fn add(&mut self, instance: &str, retry_after_ms: Option<u64>) {
        self.instances.push(instance.into());
        self.shortest_retry_after_ms = self.shortest_retry_after_ms.into_iter().chain(retry_after_ms).min();
    }

    fn contains(&self, instance: &str) -> bool {
        self.instances.iter().any(|refused| refused == instance)
    }

    fn is_empty(&self) -> bool {
        self.instances.is_empty()
    }
}

impl Fleet {
    /// Returns the instance with the most free capacity that is not draining. Instances that lack `feature`
    /// or have refused the job come last.
    pub(super) fn least_loaded(&self, refusals: &Refusals, feature: Option<&str>) -> Option<String> {
        let serving = self.current_links().filter(|link| !link.status.draining);
        let least_loaded = serving.max_by_key(|link| {
            let status = &link.status;
            let has_feature = feature.is_none_or(|feature| status.features.iter().any(|has| has == feature));
            (
                has_feature,
                !refusals.contains(&status.instance),
                i64::from(status.capacity) - i64::from(status.running),
                link.holder.is_none(),
            )
        });
        least_loaded.map(|link| link.status.instance.clone())
    }

    /// Queues each job that has no link on its instance's link. If there is none, moves the job where that is safe.
    pub(super) fn place_orphans(&mut self) {
        for id in self.job_ids(|job| job.link.is_none()) {
            if self.jobs.remove(&id).is_some_and(|job| !self.insert_job(&id, job)) {
                self.reassign(&id);
            }
        }
    }

    /// Moves a job to another instance, if the job was never sent or looks like a read.
    pub(super) fn reassign(&mut self, id: &JobId) -> Option<()> {
        let job = self.jobs.get(id).filter(|job| job.sent == Sent::No || job.may_fail_over)?;
        let first_instance =
            job.first_instance.clone().or_else(|| (job.sent != Sent::No).then(|| job.instance.clone()));
        self.move_job(id, self.least_loaded(&job.refusals, job.feature)?, first_instance)
    }

    /// Moves a job whose instance reported `failure`, if another instance could safely run it. Returns `None`
    /// if the job did not move.
    pub(super) fn reassign_after_failure(
        &mut self,
        id: &JobId,
        failure: &mut Failure,
        is_authentic: bool,
    ) -> Option<()> {
        let job = self.jobs.get_mut(id)?;
        let first_instance = job.first_instance.clone();
        match (failure.code, failure.sent, failure.reason()) {
            // This `sent: "no"` may be forged, so the job moves only if it could also move after a dropped
            // link.
            (Code::Draining, Sent::No, _) if !is_authentic => self.reassign(id),
            (Code::Draining, Sent::No, _) => {
                let (refusals, feature) = (job.refusals.clone(), job.feature);
                self.move_job(id, self.least_loaded(&refusals, feature)?, first_instance)
            }
            (Code::ConfirmDenied, Sent::No, Some("limit"))
            | (Code::Busy, Sent::No, Some("bytes_limit"))
            | (Code::Internal, Sent::No, Some("audit"))
                if is_authentic && first_instance.is_none() =>
            {
                self.try_another(id, failure)
            }
            // Keep going past a paused or busy instance, because a later instance may still have some of its
            // limit left.
            (Code::ConfirmDenied, Sent::No, Some("paused")) | (Code::Busy, Sent::No, _)
                if is_authentic && first_instance.is_none() && !job.refusals.is_empty() =>
            {
                self.try_another(id, failure)
            }
            // The agent's config classes this job as a write, so the job must return to its first instance.
            (Code::Duplicate, _, Some("failover")) => {
                job.may_fail_over = false;
                self.move_job(id, first_instance.clone()?, first_instance)
            }
            _ => None,
        }
    }

    /// Moves the job to an instance that has not refused it. Each instance has its own share of a standing
    /// approval's limit and of a `bytes_limit`, and its own disk, so another instance may accept the job.
    fn try_another(&mut self, id: &JobId, failure: &mut Failure) -> Option<()> {
        let job = self.jobs.get_mut(id)?;
        job.refusals.add(&job.instance, failure.retry_after_ms);
        failure.retry_after_ms = job.refusals.shortest_retry_after_ms;
        let refusals = job.refusals.clone();
        // Skip links that are not authenticated. There, a certain `sent: "no"` would turn into `maybe`.
        let untried = self
            .current_links()
            .map(|link| &link.status)
            .find(|status| status.authenticated && !status.draining && !refusals.contains(&status.instance));
        self.move_job(id, untried?.instance.clone(), None)
    }

    fn move_job(&mut self, id: &JobId, instance: String, first_instance: Option<String>) -> Option<()> {
        let is_back_at_first = first_instance.as_ref() == Some(&instance);
        let (first_instance, sent) =
            if is_back_at_first { (None, Sent::Maybe) } else { (first_instance, Sent::No) };
        let frame =
            job::for_instance(self.jobs.get(id)?.frame.as_ref()?, &instance, first_instance.is_some())?;
        let job = self.remove_job(id)?;
        self.insert_job(
            id,
            PendingJob { instance, frame: Some(frame), sent, first_instance, wait: None, ..job },
        );
        Some(())
    }
}
