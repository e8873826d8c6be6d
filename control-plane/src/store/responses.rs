//! Encrypted responses, stored for `Idempotency-Key` replays and for fetching the result of a write. The
//! bodies of events are stored beside them, for a shorter time.
//!
//! Each response is kept for 24 hours of running time. The table is named `answers`.

use super::sql::{self, Row};
use super::{AccountDb, IdSeed, ReplicaId, StorageError};
use crate::limits;

pub(crate) struct StoredResponse {
    /// A fingerprint of the request.
    pub(crate) request: String,
    /// Every attempt derives its ids from this seed, so that a retry after a crash finds what the first
    /// attempt created.
    pub(crate) seed: IdSeed,
    /// The encrypted response. It is `None` until the request has succeeded.
    pub(crate) ciphertext: Option<Vec<u8>>,
    pub(crate) claim: KeyClaim,
}

/// The latest attempt to run the request with one key.
#[derive(Clone)]
pub(crate) struct KeyClaim {
    pub(crate) attempt: i64,
    pub(crate) replica: Option<ReplicaId>,
}

impl AccountDb<'_> {
    pub(crate) fn response(&self, key: &str) -> Result<Option<StoredResponse>, StorageError> {
        let select =
            "SELECT request, seed, sealed, attempt, replica FROM answers WHERE account = ?1 AND key = ?2";
        let read = |row: &mut Row| {
            Ok(StoredResponse {
                request: row.take()?,
                seed: IdSeed(row.take()?),
                ciphertext: row.take()?,
                claim: KeyClaim {
                    attempt: row.take()?,
                    replica: row.take::<Option<String>>()?.map(ReplicaId::from),
                },
            })
        };
        Ok(self.query(select, &[&key], read)?.pop())
    }

    /// Records `key` as claimed by `replica`. Returns false, and changes nothing, if the key is already recorded.
    pub(crate) fn begin_response(
        &self,
        key: &str,
        request: &str,
        seed: &IdSeed,
        replica: Option<&ReplicaId>,
    ) -> Result<bool, StorageError> {
        let expires_at = self.clock.seconds().saturating_add_unsigned(limits::WRITE_RETENTION.as_secs());
        let insert =
            "INSERT INTO answers VALUES (?1, ?2, ?3, ?4, NULL, ?5, 0, ?6) ON CONFLICT DO NOTHING RETURNING 1";
        Ok(self.run(insert, &[&key, &request, &seed.0, &expires_at, &replica.map(ReplicaId::as_str)])?)
    }

    /// Claims `key` after the attempt `earlier` has ended. Returns false if another attempt was quicker, or if the
    /// earlier one has stored its response.
    pub(crate) fn claim_response(
        &self,
        key: &str,
        earlier: &StoredResponse,
        replica: &ReplicaId,
    ) -> Result<bool, StorageError> {
        let update = "UPDATE answers SET attempt = attempt + 1, replica = ?4 \
            WHERE account = ?1 AND key = ?2 AND attempt = ?3 AND (sealed IS NULL OR ?5 = 1) RETURNING 1";
        Ok(self
            .run(update, &[&key, &earlier.claim.attempt, &replica.as_str(), &earlier.ciphertext.is_some()])?)
    }

    /// Stores the response of `attempt`, unless a later attempt has claimed the key. A large response is not stored if
    /// the account has used up its space.
    pub(crate) fn finish_response(
        &self,
        key: &str,
        attempt: i64,
        ciphertext: &[u8],
    ) -> Result<(), StorageError> {
        let counted = |bytes: usize| if bytes > limits::SMALL_RESPONSE_BYTES { bytes as i64 } else { 0 };
        let select = "SELECT coalesce(length(sealed), 0) FROM answers WHERE account = ?1 AND key = ?2 AND attempt = ?3 FOR UPDATE";
        let Some(earlier) = self.query(select, &[&key, &attempt], Row::take::<u64>)?.pop() else {
            return Ok(());
        };
        let growth = counted(ciphertext.len()) - counted(earlier as usize);
        if growth == 0 || self.count_response_bytes(growth)? {
            self.run("UPDATE answers SET sealed = ?3 WHERE account = ?1 AND key = ?2", &[&key, &ciphertext])?;
        }
        Ok(())
    }

    /// Stores the encrypted body of an event. It shares the table and the account's space with responses. Returns false if
    /// that space is used up.
    pub(crate) fn store_event_body(&self, key: &str, ciphertext: &[u8]) -> Result<bool, StorageError> {
        if ciphertext.len() > limits::SMALL_RESPONSE_BYTES
            && !self.count_response_bytes(ciphertext.len() as i64)?
        {
            return Ok(false);
        }
        let expires_at = self.clock.seconds().saturating_add_unsigned(limits::EVENT_BODY_RETENTION.as_secs());
        self.run(
            "INSERT INTO answers VALUES (?1, ?2, '', '', ?3, ?4, 0, NULL)",
            &[&key, &ciphertext, &expires_at],
        )?;
        Ok(true)
    }

    pub(super) fn count_response_bytes(&self, growth: i64) -> sql::Result<bool> {
        let update = "UPDATE accounts SET answer_bytes = answer_bytes + ?2 \
            WHERE id = ?1 AND (?2 < 0 OR answer_bytes < ?3) RETURNING 1";
        self.run(update, &[&growth, &limits::MAX_ACCOUNT_RESPONSE_BYTES])
    }
}
