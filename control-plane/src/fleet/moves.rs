//! When a job goes to another instance than its first (LEGATE-SEC-012).

use legate_protocol::{Code, Failure, JobId, Sent};

use super::{Fleet, Pending};
use crate::job;

impl Fleet {
    /// The instance with the most free capacity, of those that take jobs. One that has refused the job comes last.
    pub(super) fn roomiest(&self, refused_by: &[(String, Option<u64>)]) -> Option<String> {
        let serving = self.links.iter().map(|link| &link.status).filter(|status| !status.draining);
        let roomiest = serving.max_by_key(|status| {
            (!is_among(&status.instance, refused_by), i64::from(status.capacity) - i64::from(status.running))
        });
        roomiest.map(|status| status.instance.clone())
    }

    /// Moves each job whose instance has no link, where that is safe.
    pub(super) fn rescue_all(&mut self) {
        for id in self.job_ids(|job| self.links.iter().all(|link| link.status.instance != job.instance)) {
            self.rescue(&id);
        }
    }

    /// Moves a job that was never sent, or that looks like a read.
    pub(super) fn rescue(&mut self, id: &JobId) -> Option<()> {
        let job = self.jobs.get(id).filter(|job| job.sent == Sent::No || job.may_fail_over)?;
        let home = job.home.clone().or_else(|| (job.sent != Sent::No).then(|| job.instance.clone()));
        self.move_job(id, self.roomiest(&job.refused_by)?, home)
    }

    /// Moves a job whose instance has answered with `failure`, if that asks for it.
    pub(super) fn move_after(&mut self, id: &JobId, failure: &mut Failure, is_authentic: bool) -> Option<()> {
        let job = self.jobs.get_mut(id)?;
        let home = job.home.clone();
        match (failure.code, failure.sent, failure.reason()) {
            // This `no` may be forged, so the job moves only as it would if the link had dropped.
            (Code::Draining, Sent::No, _) if !is_authentic => self.rescue(id),
            (Code::Draining, Sent::No, _) => {
                let refused_by = job.refused_by.clone();
                self.move_job(id, self.roomiest(&refused_by)?, home)
            }
            (Code::ConfirmDenied, Sent::No, Some("limit")) | (Code::Internal, Sent::No, Some("audit"))
                if is_authentic && home.is_none() =>
            {
                self.try_another(id, failure)
            }
            // An instance that is paused or busy must not hide a later one that has a share left.
            (Code::ConfirmDenied, Sent::No, Some("paused")) | (Code::Busy, Sent::No, _)
                if is_authentic && home.is_none() && !job.refused_by.is_empty() =>
            {
                self.try_another(id, failure)
            }
            // The agent's files class it as a write, so only its first instance may answer it.
            (Code::Duplicate, _, Some("failover")) => {
                job.may_fail_over = false;
                self.move_job(id, home.clone()?, home)
            }
            _ => None,
        }
    }

    /// Each instance has its own share of a standing approval and its own disk, so another may take the job.
    fn try_another(&mut self, id: &JobId, failure: &mut Failure) -> Option<()> {
        let job = self.jobs.get_mut(id)?;
        job.refused_by.push((job.instance.clone(), failure.retry_after_ms));
        failure.retry_after_ms = job.refused_by.iter().filter_map(|(_, wait)| *wait).min();
        // On a link that is not authenticated, this certain `no` would become a `maybe`.
        let untried = self.links.iter().map(|link| &link.status).find(|status| {
            status.authenticated && !status.draining && !is_among(&status.instance, &job.refused_by)
        });
        self.move_job(id, untried?.instance.clone(), None)
    }

    fn move_job(&mut self, id: &JobId, instance: String, home: Option<String>) -> Option<()> {
        let is_back_home = home.as_ref() == Some(&instance);
        let (home, sent) = if is_back_home { (None, Sent::Maybe) } else { (home, Sent::No) };
        let frame = job::for_instance(&self.jobs.get(id)?.frame, &instance, home.is_some())?;
        let job = self.remove_job(id)?;
        self.insert_job(id, Pending { instance, frame, sent, home, wait: None, ..job });
        Some(())
    }
}

fn is_among(instance: &str, refused_by: &[(String, Option<u64>)]) -> bool {
    refused_by.iter().any(|(refused, _)| refused == instance)
}
