//! Each account's events, numbered without gaps so that a consumer can resume.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{AccountDb, StorageError};

/// A notification from a webhook or a monitor.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Event {
    /// The event's number. It increases by one with each event of the account.
    pub(crate) id: i64,
    /// `webhook.received`, `monitor.changed` or `monitor.paused`.
    #[serde(rename = "type")]
    pub(crate) kind: String,
    /// When the event happened.
    pub(crate) at: Timestamp,
    /// The id of the webhook or the monitor.
    pub(crate) source: String,
    /// The details. A webhook's event has `name` and `message_id`. A monitor's event has `name`, `verdict`,
    /// `failed` and `run`.
    pub(crate) data: Value,
}

impl AccountDb<'_> {
    /// Adds an event. Returns false, and adds nothing, if `source` has already delivered a message with this
    /// id.
    pub(crate) fn add_event(
        &self,
        kind: &str,
        source: &str,
        message: Option<&str>,
        consumers: &[String],
        data: Value,
    ) -> Result<bool, StorageError> {
        if self.run(
            "SELECT 1 FROM events WHERE source = ?2 AND message = ?3 AND account = ?1",
            &[&source, &message],
        )? {
            return Ok(false);
        }
        let counted = self.query(
            "UPDATE accounts SET last_event = last_event + 1 WHERE id = ?1 RETURNING last_event",
            &[],
            |row| Ok(row.get::<_, i64>(0)?),
        )?;
        let event = Event {
            id: counted.into_iter().sum(),
            kind: kind.into(),
            at: Timestamp::now(),
            source: source.into(),
            data,
        };
        let (consumers, json) = (json!(consumers).to_string(), serde_json::to_string(&event)?);
        self.run(
            "INSERT INTO events VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
            &[&event.id, &self.clock.seconds(), &source, &message, &consumers, &json],
        )?;
        Ok(true)
    }

    /// Returns up to `count` events after the id `after`. If `consumer` is given, returns only the events
    /// that name it.
    pub(crate) fn events(
        &self,
        consumer: Option<&str>,
        with_messages: bool,
        after: i64,
        count: u32,
    ) -> Result<Vec<Event>, StorageError> {
        let select = "SELECT data FROM events WHERE account = ?1 AND number > ?2 AND (?5 OR message IS NULL) \
            AND (?3 IS NULL OR EXISTS (SELECT 1 FROM json_each(consumers) WHERE value = ?3)) ORDER BY number LIMIT ?4";
        self.query(select, &[&after, &consumer, &count, &with_messages], |row| {
            Ok(serde_json::from_str(&row.get::<_, String>(0)?)?)
        })
    }

    /// Returns the ids from which a reader can resume without missing a pruned event.
    pub(crate) fn resumable(&self) -> Result<std::ops::RangeInclusive<i64>, StorageError> {
        let select = "SELECT coalesce((SELECT min(number) - 1 FROM events WHERE account = ?1), last_event), \
            last_event FROM accounts WHERE id = ?1";
        self.query(select, &[], |row| Ok(row.get(0)?..=row.get(1)?))?.pop().ok_or(StorageError)
    }
}
