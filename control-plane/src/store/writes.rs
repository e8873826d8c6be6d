//! The `writes` table, which records the instance that each write was sent to (LEGATE-SEC-012).

use legate_protocol::JobId;
use rusqlite::{OptionalExtension, Result, Row, params};

use super::Tables;
use crate::agent_id::AgentId;

/// The values that, together with the caller's request, reproduce a job byte for byte.
#[derive(Clone)]
pub(crate) struct JobStamp {
    /// A keyed digest of the caller's request.
    pub(crate) digest: [u8; 32],
    pub(crate) sent_at: u64,
    pub(crate) timeout_ms: u64,
    pub(crate) traceparent: Option<String>,
}

pub(crate) struct RecordedWrite {
    pub(crate) instance: String,
    pub(crate) stamp: JobStamp,
    pub(crate) is_answered: bool,
}

pub(crate) struct DispatchEntry {
    pub(crate) agent: AgentId,
    pub(crate) id: JobId,
    pub(crate) instance: String,
    pub(crate) state: DispatchState,
}

pub(crate) enum DispatchState {
    /// The job is about to be sent to the instance.
    Assigned(JobStamp),
    /// The target began to respond.
    Answered,
    /// The job was never sent, or was a read, so its id may be used again on any instance.
    Free,
}

impl Tables<'_> {
    pub(super) fn record_dispatch(&self, entry: &DispatchEntry, now: i64) -> Result<()> {
        let (agent, id, instance) = (entry.agent.as_str(), entry.id.as_str(), &entry.instance);
        let run = |statement, values: &[&dyn rusqlite::ToSql]| {
            self.0.prepare_cached(statement)?.execute(values).map(drop)
        };
        match &entry.state {
            DispatchState::Assigned(JobStamp { digest, sent_at, timeout_ms, traceparent }) => run(
                "INSERT INTO writes VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, 0, ?8) ON CONFLICT DO UPDATE
                 SET instance = ?3, digest = ?4, sent_at = ?5, timeout_ms = ?6, traceparent = ?7, steady_at = ?8",
                params![agent, id, instance, digest, sent_at, timeout_ms, traceparent, now],
            ),
            DispatchState::Answered => run(
                "UPDATE writes SET answered = 1 WHERE agent = ?1 AND id = ?2 AND instance = ?3",
                params![agent, id, instance],
            ),
            DispatchState::Free => run(
                "DELETE FROM writes WHERE agent = ?1 AND id = ?2 AND instance = ?3",
                params![agent, id, instance],
            ),
        }
    }

    pub(super) fn recorded_write(&self, agent: &AgentId, id: &JobId) -> Result<Option<RecordedWrite>> {
        let read = |row: &Row<'_>| {
            let stamp = JobStamp {
                digest: row.get("digest")?,
                sent_at: row.get("sent_at")?,
                timeout_ms: row.get("timeout_ms")?,
                traceparent: row.get("traceparent")?,
            };
            Ok(RecordedWrite { instance: row.get("instance")?, stamp, is_answered: row.get("answered")? })
        };
        let mut query = self.0.prepare_cached("SELECT * FROM writes WHERE agent = ?1 AND id = ?2")?;
        query.query_row([agent.as_str(), id.as_str()], read).optional()
    }

    /// Deletes up to `max` writes that were last sent before `time` on the steady clock.
    pub(super) fn prune_writes(&self, time: i64, max: u32) -> Result<()> {
        let delete =
            "DELETE FROM writes WHERE rowid IN (SELECT rowid FROM writes WHERE steady_at < ?1 LIMIT ?2)";
        self.0.prepare_cached(delete)?.execute(params![time, max]).map(drop)
    }
}
