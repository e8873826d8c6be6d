//! What the plane says on a link: signed batches, pings and the time.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Sink, SinkExt};
use legate_protocol::{FRAGMENT_BYTES, Frame, PlaneRecord, Signer, Welcome};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};
use tokio_tungstenite::tungstenite::protocol::frame::Frame as Fragment;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use tokio_tungstenite::tungstenite::{self, Message};

use super::{Attachment, Ending};
use crate::fleet::Next;
use crate::job::unix_millis;
use crate::limits;

pub(super) async fn run(
    sink: impl Sink<Message, Error = tungstenite::Error> + Unpin,
    signer: Signer,
    link: &Attachment<'_>,
) -> Result<Infallible, Ending> {
    let mut writer = Writer { sink, signer };
    let welcome = Welcome { agent: link.agent.id.to_string(), time: unix_millis(), features: Vec::new() };
    writer.send(vec![PlaneRecord::Welcome(welcome).encode(&[])?]).await?;

    let (mut pings, mut clocks) = (every(limits::PING_INTERVAL), every(limits::CLOCK_INTERVAL));
    link.has_news.notify_one();
    loop {
        tokio::select! {
            _ = pings.tick() => writer.ping().await?,
            _ = clocks.tick() => writer.send(vec![PlaneRecord::Clock { time: unix_millis() }.encode(&[])?]).await?,
            () = link.has_news.notified() => writer.send_next_batch(link).await?,
        }
    }
}

fn every(period: Duration) -> Interval {
    let mut interval = interval_at(Instant::now() + period, period);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    interval
}

struct Writer<S> {
    sink: S,
    signer: Signer,
}

impl<S: Sink<Message, Error = tungstenite::Error> + Unpin> Writer<S> {
    /// Nothing waits for a batch to fill: it is what gathered while the last one was written.
    async fn send_next_batch(&mut self, link: &Attachment<'_>) -> Result<(), Ending> {
        let next = link.agent.fleet.lock().next_for(link.id);
        match next {
            Next::Wait => Ok(()),
            Next::Send(batch) => {
                // More may be waiting than one batch holds.
                link.has_news.notify_one();
                self.send(batch).await
            }
            Next::Leave(mut batch) => {
                batch.push(PlaneRecord::Reconnect.encode(&[])?);
                self.send(batch).await?;
                Err(Ending::ShuttingDown)
            }
            Next::Replaced => Err(Ending::Replaced),
        }
    }

    async fn send(&mut self, records: Vec<Frame>) -> Result<(), Ending> {
        let mut rest = self.signer.sign(records.iter().map(Frame::as_bytes));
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
