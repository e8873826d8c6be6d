//! When a job goes to another instance than its first (LEGATE-SEC-012).

use legate_protocol::{Code, Failure, JobId, Sent};

use super::{Fleet, Pending};
use crate::job;

impl Fleet {
    /// The instance with the most free capacity, of those that take jobs.
    pub(super) fn roomiest(&self) -> Option<String> {
        let serving = self.links.iter().map(|link| &link.status).filter(|status| !status.draining);
        let roomiest = serving.max_by_key(|status| i64::from(status.capacity) - i64::from(status.running));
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
        self.move_job(id, self.roomiest()?, home)
    }

    /// Moves a job whose instance has answered with `failure`, if that asks for it.
    pub(super) fn move_after(&mut self, id: &JobId, failure: &Failure) -> Option<()> {
        let job = self.jobs.get_mut(id)?;
        let home = job.home.clone();
        match (failure.code, failure.sent, failure.reason()) {
            (Code::Draining, Sent::No, _) => self.move_job(id, self.roomiest()?, home),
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
