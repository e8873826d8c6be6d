//! Encrypted responses, stored for `Idempotency-Key` replays and for fetching the result of a write.
//!
//! Each response is kept for 24 hours of running time. The table is named `answers`.

use super::{AccountDb, IdSeed, StorageError};
use crate::limits;

pub(crate) struct StoredResponse {
    /// A fingerprint of the request.
    pub(crate) request: String,
    /// Every attempt derives its ids from this seed, so that a retry after a crash finds what the first
    /// attempt created.
    pub(crate) seed: IdSeed,
    /// The encrypted response. It is `None` until the request has succeeded.
    pub(crate) ciphertext: Option<Vec<u8>>,
}

impl AccountDb<'_> {
    pub(crate) fn response(&self, key: &str) -> Result<Option<StoredResponse>, StorageError> {
        let select =
            "SELECT request, seed, sealed FROM answers WHERE account = ?1 AND key = ?2 AND expires_at > ?3";
        let found = self.query(select, &[&key, &self.clock.seconds()], |row| {
            Ok(StoredResponse { request: row.get(0)?, seed: IdSeed(row.get(1)?), ciphertext: row.get(2)? })
        });
        Ok(found?.pop())
    }

    pub(crate) fn begin_response(&self, key: &str, response: &StoredResponse) -> Result<(), StorageError> {
        let expires_at = self.clock.seconds() + limits::WRITE_RETENTION.as_secs() as i64;
        // A REPLACE would not run the trigger that counts the bytes.
        self.run("DELETE FROM answers WHERE account = ?1 AND key = ?2", &[&key])?;
        self.run(
            "INSERT INTO answers VALUES (?1, ?2, ?3, ?4, NULL, ?5)",
            &[&key, &response.request, &response.seed.0, &expires_at],
        )?;
        response.ciphertext.iter().try_for_each(|ciphertext| self.finish_response(key, ciphertext))
    }

    pub(crate) fn finish_response(&self, key: &str, ciphertext: &[u8]) -> Result<(), StorageError> {
        let update = "UPDATE answers SET sealed = ?3 WHERE account = ?1 AND key = ?2 \
            AND (length(?3) <= ?4 OR (SELECT answer_bytes FROM accounts WHERE id = ?1) < ?5)";
        self.run(
            update,
            &[&key, &ciphertext, &limits::SMALL_RESPONSE_BYTES, &limits::MAX_ACCOUNT_RESPONSE_BYTES],
        )
        .map(drop)
    }
}
