//! Each account's events, numbered without gaps so that a consumer can resume.
//!
//! Each event also gets a position among the events of all accounts. Positions are given out after the commit, one
//! batch at a time, because concurrent transactions would make them visible out of order.

use std::ops::RangeInclusive;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::sql::{self, Param, Row};
use super::{AccountDb, StorageError, Tables};

/// One query looks at no more events than this, so that a filter that matches few of them cannot make it slow.
const SCANNED_EVENTS: i64 = 2000;
const POSITION_BATCH_ROWS: u32 = 5000;

/// Something that happened in an account.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Event {
    /// The event's number. It increases by one with each event.
    pub(crate) id: i64,
    /// What happened, such as `agent.down` or `monitor.changed`.
    #[serde(rename = "type")]
    pub(crate) kind: String,
    /// When the event happened.
    pub(crate) at: Timestamp,
    /// The id of the agent, call, connection, monitor or webhook that the event is about.
    pub(crate) source: String,
    /// The details, which depend on the type.
    pub(crate) data: Value,
}

impl Event {
    pub(crate) const KINDS: [&str; 10] = [
        "agent.up",
        "agent.down",
        "proposal.decided",
        "call.waiting",
        "call.ended",
        "tool.disabled",
        "monitor.changed",
        "monitor.paused",
        "webhook.received",
        "hook.received",
    ];
}

/// An event of any account. Its `id` counts the events of all accounts.
#[derive(Serialize, JsonSchema)]
pub(crate) struct FleetEvent {
    /// The account that the event belongs to.
    pub(crate) account: String,
    #[serde(flatten)]
    pub(crate) event: Event,
}

#[derive(Clone)]
pub(crate) struct EventFilter {
    /// If this is given, only the events that name this consumer match.
    pub(crate) consumer: Option<String>,
    pub(crate) with_messages: bool,
}

/// The events that one query found.
pub(crate) struct EventPage<T> {
    pub(crate) events: Vec<T>,
    /// The id after which the search goes on.
    pub(crate) searched_to: i64,
    /// Whether the search has reached the newest event.
    pub(crate) is_at_end: bool,
}

impl<T> EventPage<T> {
    /// `events` are the first `count` matches up to the id `last`. `newest` must have been read before them.
    fn new(events: Vec<T>, count: u32, id_of: impl Fn(&T) -> i64, (last, newest): (i64, i64)) -> Self {
        let searched_to = events.last().filter(|_| events.len() >= count as usize).map_or(last, id_of);
        Self { events, searched_to, is_at_end: searched_to >= newest }
    }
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
    ) -> sql::Result<bool> {
        debug_assert!(Event::KINDS.contains(&kind));
        let select = "SELECT 1 FROM events WHERE source = ?2 AND message = ?3 AND account = ?1";
        if message.is_some() && self.run(select, &[&source, &message])? {
            return Ok(false);
        }
        let count = "UPDATE accounts SET last_event = last_event + 1 WHERE id = ?1 AND deleted = 0 RETURNING last_event";
        let Some(id) = self.query(count, &[], Row::take)?.pop() else { return Ok(true) };
        let event = Event { id, kind: kind.into(), at: self.tables.now()?, source: source.into(), data };
        let (consumers, json) = (json!(consumers).to_string(), serde_json::to_string(&event)?);
        self.run(
            "INSERT INTO events VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, NULL)",
            &[&event.id, &self.clock.seconds(), &source, &message, &consumers, &json],
        )?;
        Ok(true)
    }

    /// Returns up to `count` matching events after the id `after`.
    pub(crate) fn events(
        &self,
        filter: &EventFilter,
        after: i64,
        count: u32,
    ) -> Result<EventPage<Event>, StorageError> {
        // A consumer's name has no quote, so its quoted name is in the list only as a whole item.
        let select = "SELECT data FROM events WHERE account = ?1 AND number > ?2 AND number <= ?3 \
            AND (?4 = 1 OR message IS NULL) AND (?5 IS NULL OR replace(consumers, ?5, '') <> consumers) \
            ORDER BY number LIMIT ?6";
        let quoted = filter.consumer.as_ref().map(|consumer| json!(consumer).to_string());
        let newest = *self.resumable()?.end();
        let last = newest.clamp(after, after.saturating_add(SCANNED_EVENTS));
        let events =
            self.query(select, &[&after, &last, &filter.with_messages, &quoted, &count], Row::take_json)?;
        Ok(EventPage::new(events, count, |event: &Event| event.id, (last, newest)))
    }

    /// Returns the ids from which a reader can resume without missing a pruned event.
    pub(crate) fn resumable(&self) -> Result<RangeInclusive<i64>, StorageError> {
        let select = "SELECT coalesce((SELECT min(number) - 1 FROM events WHERE account = ?1), last_event), \
            last_event FROM accounts WHERE id = ?1";
        self.query(select, &[], |row| Ok(row.take()?..=row.take()?))?.pop().ok_or(StorageError)
    }
}

impl Tables<'_> {
    pub(crate) fn has_events_without_position(&self) -> sql::Result<bool> {
        self.0.run("SELECT 1 FROM events WHERE position IS NULL ORDER BY account, number LIMIT 1", &[])
    }

    pub(crate) fn assign_event_positions(&self) -> sql::Result<()> {
        let last: i64 = self.0.scalar("SELECT last_position FROM shared_state FOR UPDATE", &[])?;
        let select =
            "SELECT account, number FROM events WHERE position IS NULL ORDER BY account, number LIMIT ?1";
        let mut events: Vec<(String, i64, i64)> = Vec::new();
        for (mut row, position) in self.0.query(select, &[&POSITION_BATCH_ROWS])?.into_iter().zip(last + 1..)
        {
            events.push((row.take()?, row.take()?, position));
        }
        let lists = events
            .iter()
            .map(|(account, number, position)| vec![account.value(), number.value(), position.value()]);
        self.0.query_each(
            "UPDATE events SET position = ?3 WHERE account = ?1 AND number = ?2",
            &Vec::from_iter(lists),
        )?;
        self.0.run("UPDATE shared_state SET last_position = last_position + ?1", &[&events.len()]).map(drop)
    }

    /// Returns up to `count` events of all accounts after the position `after`.
    pub(crate) fn fleet_events(&self, after: i64, count: u32) -> sql::Result<EventPage<FleetEvent>> {
        let select = "SELECT account, position, data FROM events WHERE position > ?1 AND position <= ?2 \
            ORDER BY position LIMIT ?3";
        let read = |row: &mut Row| {
            let (account, id) = (row.take()?, row.take()?);
            Ok(FleetEvent { account, event: Event { id, ..row.take_json()? } })
        };
        let newest = self.last_event_position()?;
        let find = || {
            self.0.query(select, &[&after, &newest, &count])?.iter_mut().map(read).collect::<sql::Result<_>>()
        };
        let events = if newest > after { find()? } else { Vec::new() };
        Ok(EventPage::new(events, count, |found| found.event.id, (newest.max(after), newest)))
    }

    /// Returns the positions from which a reader can resume. The events of a deleted account leave gaps, so a reader that
    /// is behind the oldest event is not refused.
    pub(crate) fn resumable_positions(&self) -> sql::Result<RangeInclusive<i64>> {
        Ok(0..=self.last_event_position()?)
    }

    fn last_event_position(&self) -> sql::Result<i64> {
        self.0.scalar("SELECT last_position FROM shared_state", &[])
    }
}
