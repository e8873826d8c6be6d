//! Serves an open link (LEGATE-SEC-001). One half reads and verifies messages. The other half writes messages
//! and pings.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::SplitSink;
use futures_util::{SinkExt, Stream, StreamExt};
use legate_protocol::{FRAGMENT_BYTES, Frames, LinkMac, PlaneRecord, RecordError, Verifier};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{CloseCode, Data, OpCode};
use tokio_tungstenite::tungstenite::{self, Message};

use crate::handshake::OpenedLink;
use crate::link::Queued;
use crate::overlap::Overlap;
use crate::socket::{IDLE_TIMEOUT, WebSocket, next_message};
use crate::{Handler, Link, LinkError};

const PING_INTERVAL: Duration = Duration::from_secs(15);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// Serves the link until it fails, or until `stop` resolves and every queued record has been sent.
pub(crate) async fn serve(
    opened_link: OpenedLink,
    link: &Link,
    handler: &impl Handler,
    overlap: &Overlap,
    stop: impl Future<Output = ()>,
    new_keys: impl Future<Output = ()>,
) -> Result<(), LinkError> {
    let (sink, mut messages) = opened_link.socket.split();
    let mut writer = Writer { sink, mac: opened_link.mac, next_ping: Instant::now() + PING_INTERVAL };
    let exchange = async {
        tokio::select! {
            failure = read(&mut messages, opened_link.verifier, opened_link.early, link, handler, overlap) => Err(failure),
            written = writer.run(link, stop) => written,
        }
    };
    let ended = tokio::select! {
        // This branch is checked first, so that no further message is accepted from a key that has been
        // removed.
        biased;
        () = new_keys => Err(LinkError::NewKeys),
        why = link.retired() => Err(LinkError::Retired(why)),
        ended = exchange => ended,
    };
    let closing = async {
        writer.sink.send(Message::Close(Some(close_frame(&ended)))).await.ok()?;
        // Closing while the peer's bytes are unread would reset the socket, which could lose the last
        // results.
        while ended.is_ok() {
            messages.next().await?.ok()?;
        }
        Some(())
    };
    timeout(CLOSE_TIMEOUT, closing).await.ok();
    ended
}

fn close_frame(ended: &Result<(), LinkError>) -> CloseFrame {
    let (code, reason) = match ended {
        Ok(()) => (CloseCode::Away, "the agent is stopping"),
        Err(LinkError::Message(_)) => (CloseCode::Policy, "bad signature or framing"),
        Err(LinkError::Protocol(_)) => (CloseCode::Protocol, "protocol error"),
        Err(LinkError::Retired(_)) => (CloseCode::Normal, "the handover is over"),
        Err(_) => (CloseCode::Normal, "dialling again"),
    };
    CloseFrame { code, reason: reason.into() }
}

async fn read(
    messages: &mut (impl Stream<Item = tungstenite::Result<Message>> + Unpin),
    mut verifier: Verifier,
    mut frames: Frames,
    link: &Link,
    handler: &impl Handler,
    overlap: &Overlap,
) -> LinkError {
    loop {
        let next = async {
            deliver(frames, link, handler, overlap).await?;
            Ok(verifier.open(next_message(messages).await?)?)
        };
        frames = match next.await {
            Ok(frames) => frames,
            Err(failure) => return failure,
        };
    }
}

async fn deliver(
    frames: Frames,
    link: &Link,
    handler: &impl Handler,
    overlap: &Overlap,
) -> Result<(), LinkError> {
    let mut ignored = 0;
    for frame in frames {
        link.wait_for_queue_slot().await;
        // One message can hold enough records to starve every running job.
        tokio::task::coop::consume_budget().await;
        match PlaneRecord::decode(&frame) {
            Ok(PlaneRecord::Job(job)) if !overlap.admit(&job.id, link) => {}
            Err(RecordError::Job(job)) if !overlap.admit(&job.id, link) => {}
            Ok(PlaneRecord::Job(job)) => handler.job(*job, &frame, link),
            Err(RecordError::Job(job)) => handler.broken_job(job, link),
            Ok(PlaneRecord::Cancel { id }) => handler.cancel(&id),
            Ok(PlaneRecord::Ack { id }) => handler.ack(&id),
            Ok(PlaneRecord::Data { id, last }) => handler.data(&id, &frame.body(), last, link),
            Ok(PlaneRecord::Credit { id, bytes }) => handler.credit(&id, bytes, link),
            Ok(PlaneRecord::Propose(propose)) => handler.propose(propose, &frame.body(), link),
            Ok(PlaneRecord::Release(signature)) => handler.approver_signature(&signature, link),
            Ok(PlaneRecord::Receipt(receipt)) => handler.receipt(receipt),
            Ok(PlaneRecord::Clock { time }) => link.set_plane_time(time),
            Ok(PlaneRecord::Reconnect) => return Err(LinkError::Reconnect),
            Ok(PlaneRecord::Handover) => link.request_handover(),
            Ok(PlaneRecord::Welcome(_) | PlaneRecord::Unknown) => {}
            Err(RecordError::Malformed) => ignored += 1,
        }
    }
    if ignored > 0 {
        tracing::warn!("ignored {ignored} records from the control plane: {}", RecordError::Malformed);
    }
    Ok(())
}

struct Writer {
    sink: SplitSink<WebSocket, Message>,
    mac: Option<LinkMac>,
    next_ping: Instant,
}

impl Writer {
    async fn run(&mut self, link: &Link, stop: impl Future<Output = ()>) -> Result<(), LinkError> {
        let mut stop = pin!(stop);
        loop {
            tokio::select! {
                biased;
                batch = link.next_batch(FRAGMENT_BYTES) => self.send_batch(batch).await?,
                () = &mut stop => return Ok(()),
                () = sleep_until(self.next_ping) => self.ping_if_due().await?,
            }
        }
    }

    /// `batch` is kept until it has been sent, so its memory stays reserved until then.
    async fn send_batch(&mut self, batch: Vec<Queued>) -> Result<(), LinkError> {
        let (mut rest, tag) = match batch.as_slice() {
            // A large record is not copied. Its MAC is appended to its last fragment instead.
            [alone] if alone.record.frame.as_bytes().len() > FRAGMENT_BYTES => {
                let record = alone.record.frame.as_bytes();
                (record.clone(), self.mac.as_mut().map(|mac| mac.tag(record)))
            }
            small => (self.join_and_tag(small), None),
        };
        let mut kind = Data::Binary;
        while !rest.is_empty() {
            self.ping_if_due().await?;
            let mut fragment = rest.split_to(rest.len().min(FRAGMENT_BYTES));
            if let Some(tag) = tag.as_deref().filter(|_| rest.is_empty()) {
                fragment = [&fragment[..], tag].concat().into();
            }
            self.send(Message::Frame(Frame::message(fragment, OpCode::Data(kind), rest.is_empty()))).await?;
            kind = Data::Continue;
        }
        Ok(())
    }

    fn join_and_tag(&mut self, batch: &[Queued]) -> Bytes {
        let records = batch.iter().map(|queued| queued.record.frame.as_bytes());
        let mut message =
            Vec::with_capacity(records.clone().map(Bytes::len).sum::<usize>() + LinkMac::RECORD_BYTES);
        records.for_each(|record| message.extend_from_slice(record));
        if let Some(mac) = &mut self.mac {
            let tag = mac.tag(&message);
            message.extend_from_slice(&tag);
        }
        message.into()
    }

    async fn ping_if_due(&mut self) -> Result<(), LinkError> {
        let now = Instant::now();
        if now >= self.next_ping {
            self.next_ping = now + PING_INTERVAL;
            self.send(Message::Ping(Bytes::new())).await?;
        }
        Ok(())
    }

    async fn send(&mut self, message: Message) -> Result<(), LinkError> {
        Ok(timeout(IDLE_TIMEOUT, self.sink.send(message))
            .await
            .map_err(|_| LinkError::Stalled("did not read what was sent"))??)
    }
}
