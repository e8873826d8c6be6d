//! Counts the bytes of responses against each connection's `bytes_limit` (LEGATE-SEC-027).
//!
//! Bytes are counted before they leave, and the count reaches the disk first. To spare a disk write for each response,
//! a block of bytes is saved in advance. After a restart, the whole block counts as used.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use legate_policy::{ByteRate, ByteSize, Connection};
use legate_protocol::Code;
use legate_state::{Journal, ReplicaShare, StateError};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::rate_limits::RateLimits;
use crate::refusal::Refusal;

/// In the journal, a block is one use with a name such as `(bytes) grafana 65536`.
const SAVED_BLOCK: &str = "(bytes) ";
/// The window is divided into this many periods. Bytes count until their whole period has left the window.
const PERIODS: u32 = 64;
const BLOCKS_PER_SHARE: u64 = 1024;
/// A remainder is small if it is less than the share divided by this.
const SMALL_REMAINDER: u64 = 16;
/// A restart takes up much of a shorter window anyway.
const MIN_SAVED_WINDOW: Duration = Duration::from_mins(1);

pub(crate) struct ByteLimits {
    counts: Mutex<HashMap<String, Count>>,
    journal: Arc<Journal>,
    share: ReplicaShare,
}

#[derive(Default)]
struct Count {
    periods: VecDeque<Period>,
    /// How many blocks have been given to the journal, and how many of them are known to be on the disk.
    recorded_blocks: u64,
    committed_blocks: u64,
    /// The size of the last response that did not fit, unless a later one did.
    withheld: u64,
}

struct Period {
    start: Instant,
    used: u64,
    saved: u64,
}

impl ByteLimits {
    pub(crate) fn new(journal: Arc<Journal>, share: ReplicaShare) -> Result<Self, StateError> {
        let (mut counts, now) = (HashMap::<_, Count>::new(), Instant::now());
        for (name, age) in journal.uses()? {
            let block = name.strip_prefix(SAVED_BLOCK).and_then(|block| block.split_once(' '));
            if let Some((connection, Ok(bytes))) =
                block.map(|(connection, bytes)| (connection, bytes.parse()))
            {
                let period = Period { start: now.checked_sub(age).unwrap_or(now), used: bytes, saved: bytes };
                counts.entry(connection.to_owned()).or_default().periods.push_back(period);
            }
        }
        Ok(Self { counts: counts.into(), journal, share })
    }

    /// Refuses a job if no byte of its response could be returned, so that the job does not reach its target.
    pub(crate) fn admit(&self, connection: &Connection, rate_limits: &RateLimits) -> Result<(), Refusal> {
        let Some(rate) = connection.bytes_limit else { return Ok(()) };
        if let Some(wait) = rate_limits.unknown_for(rate.window.0) {
            let detail = format!(
                "`{}` has a `bytes_limit` of {rate}, and this replica cannot know what was sent before it started, so it waits {} s more",
                connection.name,
                wait.as_secs()
            );
            return Err(Refusal::new(Code::Busy, "bytes_limit", detail).retry_after(wait));
        }
        let mut counts = self.counts.lock();
        let count = counts.entry(connection.name.clone()).or_default();
        // A small remainder that responses do not fit into counts as spent. Otherwise jobs would keep reaching the
        // target in vain, and the control plane could not move them to a replica that has room.
        let share = self.share_of(rate);
        let needed = count.withheld.min(share / SMALL_REMAINDER).max(1);
        count
            .wait_for_room(needed, share, rate)
            .map_or(Ok(()), |wait| Err(self.spent(connection, rate, wait)))
    }

    /// Counts `bytes` that are about to leave. After an error, they must not leave.
    pub(crate) async fn charge(&self, connection: &Connection, bytes: usize) -> Result<(), Refusal> {
        let Some(rate) = connection.bytes_limit.filter(|_| bytes > 0) else { return Ok(()) };
        let Some(blocks) = self.take(connection, rate, bytes as u64)? else { return Ok(()) };
        self.journal.commit().await.map_err(|error| Refusal::new(Code::Internal, "journal", error))?;
        if let Some(count) = self.counts.lock().get_mut(&connection.name) {
            count.committed_blocks = count.committed_blocks.max(blocks);
        }
        Ok(())
    }

    /// Returns the number of recorded blocks, if some of them are not on the disk yet.
    fn take(&self, connection: &Connection, rate: ByteRate, bytes: u64) -> Result<Option<u64>, Refusal> {
        let (share, now, name) = (self.share_of(rate), Instant::now(), &connection.name);
        if bytes > share {
            let detail = format!(
                "the response is larger than the {} that the `bytes_limit` of `{name}` allows this replica; ask for less, or raise the limit",
                ByteSize(share as usize)
            );
            return Err(Refusal::new(Code::SizeExceeded, "bytes_limit", detail));
        }
        let mut counts = self.counts.lock();
        let count = counts.entry(name.clone()).or_default();
        if let Some(wait) = count.wait_for_room(bytes, share, rate) {
            count.withheld = bytes;
            return Err(self.spent(connection, rate, wait));
        }
        count.withheld = 0;
        let is_current = |period: &mut Period| now < period.start + rate.window.0 / PERIODS;
        let mut period =
            count.periods.pop_back_if(is_current).unwrap_or(Period { start: now, used: 0, saved: 0 });
        period.used += bytes;
        if period.used > period.saved && rate.window.0 >= MIN_SAVED_WINDOW {
            let block = (period.used - period.saved).max(share / BLOCKS_PER_SHARE);
            self.journal.record_uses(&format!("{SAVED_BLOCK}{name} {block}"), 1, lifetime(rate));
            period.saved += block;
            count.recorded_blocks += 1;
        }
        count.periods.push_back(period);
        Ok((count.recorded_blocks > count.committed_blocks).then_some(count.recorded_blocks))
    }

    fn share_of(&self, rate: ByteRate) -> u64 {
        self.share.of_bytes(rate.bytes.0 as u64)
    }

    fn spent(&self, connection: &Connection, rate: ByteRate, wait: Duration) -> Refusal {
        let whose = if self.share == ReplicaShare::WHOLE { "its" } else { "this replica's share of its" };
        let detail = format!("`{}` has reached {whose} `bytes_limit` of {rate}", connection.name);
        Refusal::new(Code::Busy, "bytes_limit", detail).retry_after(wait)
    }
}

/// How long after the start of a period its bytes still count.
fn lifetime(rate: ByteRate) -> Duration {
    rate.window.0 + rate.window.0 / PERIODS
}

impl Count {
    /// Returns how long it takes until `bytes` more fit in `share`, or `None` if they fit now.
    fn wait_for_room(&mut self, bytes: u64, share: u64, rate: ByteRate) -> Option<Duration> {
        let left_of = |period: &Period| lifetime(rate).saturating_sub(period.start.elapsed());
        while self.periods.pop_front_if(|period| left_of(period).is_zero()).is_some() {}
        let used = self.periods.iter().map(|period| period.used).fold(bytes, u64::saturating_add);
        let mut surplus = used.checked_sub(share).filter(|&surplus| surplus > 0)?;
        let enough = self.periods.iter().find(|period| {
            surplus = surplus.saturating_sub(period.used);
            surplus == 0
        });
        Some(enough.map_or(rate.window.0, left_of))
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use legate_policy::ConnectionState;
    use legate_policy::parse::{Source, parse_connection};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn bytes_count_for_a_whole_window_and_no_longer_than_one_period_more() {
        let text = "kind = 'none'\norigins = ['https://a.test']\nbytes_limit = '1000/64m'";
        let state = parse_connection("a", &Source::for_review(Path::new(""), text.into()), None).unwrap();
        let ConnectionState::Approved(connection) = state else { unreachable!() };
        let limits = ByteLimits::new(Journal::unsaved(), ReplicaShare::WHOLE).unwrap();
        let charge = async |minutes, bytes| {
            tokio::time::advance(Duration::from_mins(minutes)).await;
            limits.charge(&connection, bytes).await.map_err(|refusal| refusal.failure.code)
        };
        assert_eq!(charge(0, 1001).await, Err(Code::SizeExceeded));
        assert_eq!(
            [charge(0, 600).await, charge(30, 400).await, charge(0, 1).await],
            [Ok(()), Ok(()), Err(Code::Busy)]
        );
        assert_eq!(charge(34, 1).await, Err(Code::Busy));
        assert_eq!([charge(1, 601).await, charge(0, 600).await], [Err(Code::Busy), Ok(())]);
    }
}
