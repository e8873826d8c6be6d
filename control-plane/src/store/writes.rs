//! Where each write went (LEGATE-SEC-012).

use legate_protocol::JobId;
use rusqlite::{OptionalExtension, Result, Row, params};

use super::Tables;
use crate::agent_id::AgentId;

/// With the caller's request, all that it takes to make a job again, byte for byte.
#[derive(Clone)]
pub(crate) struct Stamp {
    /// Of what the caller asked for.
    pub(crate) digest: [u8; 32],
    pub(crate) sent_at: u64,
    pub(crate) timeout_ms: u64,
    pub(crate) traceparent: Option<String>,
}

pub(crate) struct Recorded {
    pub(crate) instance: String,
    pub(crate) stamp: Stamp,
    pub(crate) is_answered: bool,
}

pub(crate) struct Entry {
    pub(crate) agent: AgentId,
    pub(crate) id: JobId,
    pub(crate) instance: String,
    pub(crate) fate: Fate,
}

pub(crate) enum Fate {
    /// It is about to go to the instance.
    Routed(Stamp),
    /// The target began to answer it.
    Answered,
    /// It never left, or was a read, so its id may run anywhere.
    Free,
}

impl Tables<'_> {
    pub(super) fn enter(&self, entry: &Entry, now: i64) -> Result<()> {
        let (agent, id, instance) = (entry.agent.as_str(), entry.id.as_str(), &entry.instance);
        let run = |statement, values: &[&dyn rusqlite::ToSql]| {
            self.0.prepare_cached(statement)?.execute(values).map(drop)
        };
        match &entry.fate {
            Fate::Routed(Stamp { digest, sent_at, timeout_ms, traceparent }) => run(
                "INSERT INTO writes VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, 0, ?8) ON CONFLICT DO UPDATE
                 SET instance = ?3, digest = ?4, sent_at = ?5, timeout_ms = ?6, traceparent = ?7, steady_at = ?8",
                params![agent, id, instance, digest, sent_at, timeout_ms, traceparent, now],
            ),
            Fate::Answered => run(
                "UPDATE writes SET answered = 1 WHERE agent = ?1 AND id = ?2 AND instance = ?3",
                params![agent, id, instance],
            ),
            Fate::Free => run(
                "DELETE FROM writes WHERE agent = ?1 AND id = ?2 AND instance = ?3",
                params![agent, id, instance],
            ),
        }
    }

    pub(super) fn recorded(&self, agent: &AgentId, id: &JobId) -> Result<Option<Recorded>> {
        let read = |row: &Row<'_>| {
            let stamp = Stamp {
                digest: row.get("digest")?,
                sent_at: row.get("sent_at")?,
                timeout_ms: row.get("timeout_ms")?,
                traceparent: row.get("traceparent")?,
            };
            Ok(Recorded { instance: row.get("instance")?, stamp, is_answered: row.get("answered")? })
        };
        let mut query = self.0.prepare_cached("SELECT * FROM writes WHERE agent = ?1 AND id = ?2")?;
        query.query_row([agent.as_str(), id.as_str()], read).optional()
    }

    /// Forgets at most `most` of the writes that were last sent before `time` on the steady clock.
    pub(super) fn prune_writes(&self, time: i64, most: u32) -> Result<()> {
        let delete =
            "DELETE FROM writes WHERE rowid IN (SELECT rowid FROM writes WHERE steady_at < ?1 LIMIT ?2)";
        self.0.prepare_cached(delete)?.execute(params![time, most]).map(drop)
    }
}
