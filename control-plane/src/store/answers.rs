//! Sealed answers: for an `Idempotency-Key`, and of calls that can be polled. Each lasts a day of running time.

use super::{Fault, Owned, Seed};
use crate::limits;

pub(crate) struct Answer {
    /// A fingerprint of what was asked.
    pub(crate) request: String,
    /// Each try makes its ids from this, so that one after a crash finds what the first had made.
    pub(crate) seed: Seed,
    /// None until the request has succeeded.
    pub(crate) sealed: Option<Vec<u8>>,
}

impl Owned<'_> {
    pub(crate) fn answer(&self, key: &str) -> Result<Option<Answer>, Fault> {
        let select =
            "SELECT request, seed, sealed FROM answers WHERE account = ?1 AND key = ?2 AND expires_at > ?3";
        let found = self.query(select, &[&key, &self.clock.seconds()], |row| {
            Ok(Answer { request: row.get(0)?, seed: Seed(row.get(1)?), sealed: row.get(2)? })
        });
        Ok(found?.pop())
    }

    pub(crate) fn begin_answer(&self, key: &str, answer: &Answer) -> Result<(), Fault> {
        let expires_at = self.clock.seconds() + limits::WRITES_KEPT.as_secs() as i64;
        // A REPLACE would not run the trigger that counts the bytes.
        self.run("DELETE FROM answers WHERE account = ?1 AND key = ?2", &[&key])?;
        self.run(
            "INSERT INTO answers VALUES (?1, ?2, ?3, ?4, NULL, ?5)",
            &[&key, &answer.request, &answer.seed.0, &expires_at],
        )?;
        answer.sealed.iter().try_for_each(|sealed| self.finish_answer(key, sealed))
    }

    pub(crate) fn finish_answer(&self, key: &str, sealed: &[u8]) -> Result<(), Fault> {
        let update = "UPDATE answers SET sealed = ?3 WHERE account = ?1 AND key = ?2 \
            AND (length(?3) <= ?4 OR (SELECT answer_bytes FROM accounts WHERE id = ?1) < ?5)";
        self.run(update, &[&key, &sealed, &limits::SMALL_ANSWER_BYTES, &limits::ACCOUNT_ANSWER_BYTES])
            .map(drop)
    }
}
