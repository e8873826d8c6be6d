//! What the plane says on a link: signed batches, pings and the time.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Sink, SinkExt};
use legate_protocol::{FRAGMENT_BYTES, Frame, PlaneRecord, Signer};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, timeout_at};
use tokio_tungstenite::tungstenite::protocol::frame::Frame as Fragment;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use tokio_tungstenite::tungstenite::{self, Message};

use super::clock::AgentsView;
use super::{Attachment, Ending};
use crate::fleet::{Batch, Next};
use crate::limits;

pub(super) async fn run(
    sink: impl Sink<Message, Error = tungstenite::Error> + Unpin,
    signer: Signer,
    time: AgentsView,
    unsent_welcome: Option<Frame>,
    link: &Attachment<'_>,
) -> Result<Infallible, Ending> {
    let mut writer = Writer { sink, signer, time, link, last_batch: Instant::now() };
    if let Some(welcome) = unsent_welcome {
        writer.send_message(vec![welcome]).await?;
    }

    let mut pings = every(limits::PING_INTERVAL);
    link.has_news.notify_one();
    loop {
        tokio::select! {
            _ = pings.tick() => {
                writer.ping().await?;
                writer.tell_time_if_stale().await?;
            }
            () = link.has_news.notified() => writer.send_next_batch().await?,
        }
    }
}

fn every(period: Duration) -> Interval {
    let mut interval = interval_at(Instant::now() + period, period);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    interval
}

struct Writer<'a, S> {
    link: &'a Attachment<'a>,
    sink: S,
    signer: Signer,
    time: AgentsView,
    last_batch: Instant,
}

impl<S: Sink<Message, Error = tungstenite::Error> + Unpin> Writer<'_, S> {
    async fn gather(&self) {
        let until = self.last_batch + limits::GATHER_TIME;
        while Instant::now() < until && self.link.agent.fleet.lock().may_gather(self.link.id) {
            timeout_at(until, self.link.has_news.notified()).await.ok();
        }
    }

    async fn send_next_batch(&mut self) -> Result<(), Ending> {
        self.gather().await;
        let link = self.link;
        let next = link.agent.fleet.lock().next_for(link.id);
        match next {
            Next::Wait => Ok(()),
            Next::Send(batch) => {
                self.last_batch = Instant::now();
                // More may be waiting than one batch holds.
                link.has_news.notify_one();
                let records = self.once_recorded(batch).await;
                if records.is_empty() { Ok(()) } else { self.send(records).await }
            }
            Next::Leave(mut batch) => {
                batch.push(PlaneRecord::Reconnect.encode(&[])?);
                self.send(batch).await?;
                Err(Ending::ShuttingDown)
            }
            Next::Replaced => Err(Ending::Replaced),
        }
    }

    /// No write leaves before the disk says where it went (LEGATE-SEC-012).
    async fn once_recorded(&mut self, Batch { mut records, writes, receipt }: Batch) -> Vec<Frame> {
        if writes.is_empty() || self.link.gateway.plane.ledger().commit(receipt).await {
            records.extend(writes.into_iter().map(|(_, frame, _)| frame));
        } else {
            let mut fleet = self.link.agent.fleet.lock();
            writes.iter().for_each(|(id, _, before)| fleet.refuse_unrecorded(self.link.id, id, *before));
        }
        records
    }

    /// If the system's clock has been set, the agent hears of that first, or it would find the jobs expired.
    async fn send(&mut self, records: Vec<Frame>) -> Result<(), Ending> {
        self.tell_time_if_stale().await?;
        self.send_message(records).await
    }

    async fn tell_time_if_stale(&mut self) -> Result<(), Ending> {
        if !self.time.is_stale() {
            return Ok(());
        }
        self.time = AgentsView::now();
        self.send_message(vec![PlaneRecord::Clock { time: self.time.told() }.encode(&[])?]).await
    }

    async fn send_message(&mut self, records: Vec<Frame>) -> Result<(), Ending> {
        // Chosen for each message, so that a key is rotated without a new link.
        let key = self.link.gateway.standing.borrow().key_among(&self.link.trusted_keys);
        self.signer.change_key(key.ok_or(Ending::UntrustedKey)?);
        let mut rest = self.signer.sign(records.iter().map(Frame::as_bytes));
        self.link.gateway.plane.metrics().count_message(records.len());
        drop(records);
        let mut kind = Data::Binary;
        loop {
            let piece = rest.split_to(rest.len().min(FRAGMENT_BYTES));
            self.sink
                .send(Message::Frame(Fragment::message(piece, OpCode::Data(kind), rest.is_empty())))
                .await?;
            if rest.is_empty() {
                return Ok(());
            }
            // On a slow path, this is all that the agent hears until the message is whole.
            self.ping().await?;
            kind = Data::Continue;
        }
    }

    async fn ping(&mut self) -> Result<(), Ending> {
        Ok(self.sink.send(Message::Ping(Bytes::new())).await?)
    }
}
