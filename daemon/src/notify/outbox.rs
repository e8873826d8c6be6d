//! Holds events until their next message is due.
//!
//! Events of one kind about one subject share a message. So the platform cannot flood the channel, and a flood of one
//! kind cannot hide an event of another kind.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use legate_executor::Alert;
use legate_policy::NotifyEvent;
use legate_protocol::JobId;
use tokio::time::Instant;

use super::message::Message;

/// Further subjects of one kind share an entry that names no subject.
const MAX_SUBJECTS: usize = 16;
const MAX_ATTEMPTS: u32 = 4;
/// The delay before the second attempt. Each later delay is four times as long.
const FIRST_RETRY: Duration = Duration::from_secs(5);
const IDLE: Duration = Duration::from_hours(1);

#[derive(Default)]
pub(super) struct Outbox(BTreeMap<(NotifyEvent, String), Entry>);

struct Entry {
    /// No message is sent before this time.
    due_at: Instant,
    pending: Option<Message>,
    /// A message that was not delivered, and the time of its next attempt. Later events wait behind it.
    retry: Option<(Instant, Message)>,
}

impl Entry {
    fn next_at(&self) -> Option<Instant> {
        self.retry.as_ref().map(|(at, _)| *at).or(self.pending.as_ref().map(|_| self.due_at))
    }
}

/// A waiting write is soon denied, so it is reported more often than a condition that lasts.
fn interval(event: NotifyEvent) -> Duration {
    match event {
        NotifyEvent::WriteWaiting | NotifyEvent::Proposal | NotifyEvent::BrokenFile => Duration::from_mins(1),
        NotifyEvent::PinMismatch | NotifyEvent::SecretEchoed | NotifyEvent::LimitReached => {
            Duration::from_mins(15)
        }
    }
}

impl Outbox {
    /// Returns whether the event starts a new message.
    pub(super) fn add(&mut self, alert: Alert, now: Instant) -> bool {
        self.0.retain(|_, entry| entry.next_at().is_some() || now < entry.due_at);
        let mut key = (alert.event, alert.subject.clone());
        if !self.0.contains_key(&key)
            && self.0.keys().filter(|(event, _)| *event == alert.event).count() >= MAX_SUBJECTS
        {
            key.1.clear();
        }
        let entry = self.0.entry(key.clone()).or_insert(Entry { due_at: now, pending: None, retry: None });
        let earlier = entry.pending.take().map_or(0, |message| message.count);
        let id = format!("msg_{}", JobId::random());
        entry.pending =
            Some(Message { id, key, alert, at: Timestamp::now(), count: earlier + 1, attempts: 0 });
        earlier == 0
    }

    /// Takes the message that has been due the longest. The error is the time at which to ask again.
    pub(super) fn take_due(&mut self, now: Instant) -> Result<Message, Instant> {
        let waiting = self.0.values_mut().filter_map(|entry| Some((entry.next_at()?, entry)));
        let (at, entry) = waiting.min_by_key(|(at, _)| *at).ok_or(now + IDLE)?;
        if let Some((_, message)) = entry.retry.take_if(|_| at <= now) {
            return Ok(message);
        }
        let message = entry.pending.take_if(|_| at <= now).ok_or(at)?;
        entry.due_at = now + interval(message.alert.event);
        Ok(message)
    }

    /// Schedules another attempt at a message that was not delivered.
    pub(super) fn put_back(&mut self, mut message: Message, now: Instant) {
        let at = now + FIRST_RETRY * 4_u32.pow(message.attempts);
        message.attempts += 1;
        let entry =
            self.0.entry(message.key.clone()).or_insert(Entry { due_at: now, pending: None, retry: None });
        entry.retry = (message.attempts < MAX_ATTEMPTS).then_some((at, message));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn alert(event: NotifyEvent, subject: impl ToString) -> Alert {
        Alert { event, subject: subject.to_string(), details: Vec::new() }
    }

    fn drain(outbox: &mut Outbox, now: Instant) -> Vec<(NotifyEvent, u64)> {
        std::iter::from_fn(|| outbox.take_due(now).ok())
            .map(|message| (message.alert.event, message.count))
            .collect()
    }

    #[test]
    fn a_flood_is_counted_in_one_later_message_and_hides_no_other_event() {
        let (mut outbox, start) = (Outbox::default(), Instant::now());
        outbox.add(alert(NotifyEvent::WriteWaiting, "api"), start);
        assert_eq!(drain(&mut outbox, start), [(NotifyEvent::WriteWaiting, 1)]);
        (0..500).for_each(|_| _ = outbox.add(alert(NotifyEvent::WriteWaiting, "api"), start));
        outbox.add(alert(NotifyEvent::PinMismatch, "api"), start);
        assert_eq!(drain(&mut outbox, start + Duration::from_secs(59)), [(NotifyEvent::PinMismatch, 1)]);
        assert_eq!(drain(&mut outbox, start + Duration::from_secs(60)), [(NotifyEvent::WriteWaiting, 500)]);

        (0..1000).for_each(|number| _ = outbox.add(alert(NotifyEvent::LimitReached, number), start));
        let messages = drain(&mut outbox, start);
        assert_eq!((messages.len(), messages.iter().map(|(_, count)| count).sum()), (MAX_SUBJECTS + 1, 1000));
    }

    #[test]
    fn a_message_that_fails_is_tried_four_times_with_one_id_whatever_comes_after_it() {
        let (mut outbox, start) = (Outbox::default(), Instant::now());
        let mut attempts = Vec::new();
        for second in 0..=105 {
            let now = start + Duration::from_secs(second);
            outbox.add(alert(NotifyEvent::Proposal, ""), now);
            if let Ok(message) = outbox.take_due(now) {
                attempts.push((second, message.id.clone()));
                outbox.put_back(message, now);
            }
        }
        assert_eq!(attempts, [0, 5, 25, 105].map(|second| (second, attempts[0].1.clone())));
        assert_eq!(drain(&mut outbox, start + Duration::from_secs(106)), [(NotifyEvent::Proposal, 105)]);
    }
}
