//! When a job goes to another instance than its first (LEGATE-SEC-012).

use legate_protocol::{Code, Failure, JobId, Sent};

use super::{Fleet, Pending};
use crate::job;

impl Fleet {
    /// The instance with the most free capacity, of those that take jobs. One that is `at_limit` comes last.
    pub(super) fn roomiest(&self, at_limit: &[(String, Option<u64>)]) -> Option<String> {
        let serving = self.links.iter().map(|link| &link.status).filter(|status| !status.draining);
        let roomiest = serving.max_by_key(|status| {
            (!is_among(&status.instance, at_limit), i64::from(status.capacity) - i64::from(status.running))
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
        self.move_job(id, self.roomiest(&job.at_limit)?, home)
    }

    /// Moves a job whose instance has answered with `failure`, if that asks for it.
    pub(super) fn move_after(&mut self, id: &JobId, failure: &mut Failure, is_authentic: bool) -> Option<()> {
        let job = self.jobs.get_mut(id)?;
        let home = job.home.clone();
        match (failure.code, failure.sent, failure.reason()) {
            // This `no` may be forged, so the job moves only as it would if the link had dropped.
            (Code::Draining, Sent::No, _) if !is_authentic => self.rescue(id),
            (Code::Draining, Sent::No, _) => {
                let at_limit = job.at_limit.clone();
                self.move_job(id, self.roomiest(&at_limit)?, home)
            }
            // Each instance has its own share of a standing approval, and another may have some left.
            (Code::ConfirmDenied, Sent::No, Some("limit")) if is_authentic && home.is_none() => {
                job.at_limit.push((job.instance.clone(), failure.retry_after_ms));
                let at_limit = job.at_limit.clone();
                failure.retry_after_ms = at_limit.iter().filter_map(|(_, wait)| *wait).min();
                let untried = self.roomiest(&at_limit).filter(|next| !is_among(next, &at_limit))?;
                self.move_job(id, untried, None)
            }
            // The agent's files class it as a write, so only its first instance may answer it.
            (Code::Duplicate, _, Some("failover")) => {
                job.may_fail_over = false;
                self.move_job(id, home.clone()?, home)
            }
            _ => None,
        }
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

fn is_among(instance: &str, at_limit: &[(String, Option<u64>)]) -> bool {
    at_limit.iter().any(|(refused, _)| refused == instance)
}
