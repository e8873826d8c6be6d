//! Tunnels, through which a replica uses a link that another replica holds (LEGATE-SEC-026).
//!
//! A tunnel carries the link's own records, without signatures. The holder signs them.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Sink, SinkExt, Stream, StreamExt};
use legate_protocol::{CLOSE_REVOKED, Frame, Frames, PlaneRecord};
use tokio::sync::{Notify, Semaphore};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_tungstenite::tungstenite::{self, Message};

use super::writer::{commit_dispatches, every};
use super::{CloseReason, reader};
use crate::fleet::{LinkId, LinkInfo, Next, TunnelId, TunnelStep};
use crate::limits;
use crate::peers::{self, PeerRequest, PeerSocket};
use crate::plane::{Agent, Plane};
use crate::store::{Epoch, LinkEntry, ReplicaId};

/// How much of one tunnel's data may wait for the link.
const ROOM_BYTES: usize = 2 * limits::MAX_BATCH_BYTES;

/// Opens a tunnel to the link of `entry`, and serves it until it ends. `opening` is dropped once the tunnel is ready.
pub(crate) async fn open(plane: &Plane, agent: &Arc<Agent>, entry: LinkEntry, opening: impl Send) {
    let request =
        PeerRequest::Tunnel { agent: agent.name(), epoch: entry.epoch, origin: plane.peers().own_id() };
    let Ok(Some((Some(info), socket))) =
        plane.peers().open::<Option<LinkInfo>>(&entry.replica, &request).await
    else {
        return;
    };
    plane.metrics().tunnels.inc();
    let wake_writer = Arc::new(Notify::new());
    let link = agent.fleet.lock().attach(info, Some(entry.replica.clone()), wake_writer.clone());
    drop(opening);

    let (sink, stream) = socket.split();
    let Err(reason) = tokio::select! {
        () = plane.peers().gone(&entry.replica) => Err(CloseReason::Silent),
        ended = send_jobs(sink, agent, link, &wake_writer) => ended,
        ended = reader::run(stream, None, plane, agent, link) => ended,
    };
    tracing::debug!(agent = %agent.id, "a tunnel ended: {reason}");
    match reason {
        CloseReason::Revoked => agent.fleet.lock().detach_revoked(link),
        _ => agent.fleet.lock().detach(link),
    }
}

async fn send_jobs(
    mut sink: impl Sink<Message, Error = tungstenite::Error> + Unpin,
    agent: &Agent,
    link: LinkId,
    wake_writer: &Notify,
) -> Result<Infallible, CloseReason> {
    let mut pings = every(limits::PING_INTERVAL);
    loop {
        let next = agent.fleet.lock().next_for(link);
        match next {
            Next::Send(batch) => send(&mut sink, &commit_dispatches(agent, link, batch).await).await?,
            Next::Close(records) => {
                return send(&mut sink, &records).await.and(Err(CloseReason::ShuttingDown));
            }
            Next::Replaced => return Err(CloseReason::Replaced),
            Next::Wait => tokio::select! {
                () = wake_writer.notified() => {}
                _ = pings.tick() => sink.send(Message::Ping(Bytes::new())).await?,
            },
        }
    }
}

/// Serves the holder's end of a tunnel.
pub(crate) async fn serve(mut socket: PeerSocket, agent: Option<&Agent>, epoch: Epoch, origin: ReplicaId) {
    let opened = agent.and_then(|agent| agent.fleet.lock().open_tunnel(epoch, origin, agent.memory.clone()));
    let (tunnel, info) = opened.unzip();
    let is_answered = peers::send(&mut socket, &info).await.is_ok();
    let Some((agent, tunnel)) = agent.zip(tunnel) else { return };
    if is_answered {
        let (sink, stream) = socket.split();
        let mut reading = std::pin::pin!(pass_to_agent(stream, agent, &tunnel));
        tokio::select! {
            _ = &mut reading => {}
            // Closing with bytes unread would reset the connection, and could lose the last results.
            _ = pass_to_origin(sink, &tunnel) => drop(timeout(limits::CLOSE_TIMEOUT, reading).await),
        }
    }
    agent.fleet.lock().close_tunnel(&tunnel);
}

async fn pass_to_agent(
    mut stream: impl Stream<Item = tungstenite::Result<Message>> + Unpin,
    agent: &Agent,
    tunnel: &TunnelId,
) -> Result<Infallible, CloseReason> {
    let room = Arc::new(Semaphore::new(ROOM_BYTES));
    loop {
        let message = reader::next_message(&mut stream).await?;
        let needed = room.clone().acquire_many_owned(message.len().min(ROOM_BYTES) as u32);
        let permit = needed.await.map_err(|_| CloseReason::Closed)?;
        let decode = |frame: Frame| Some((PlaneRecord::decode(&frame).ok()?, frame));
        let records = Frames::parse(message)?.filter_map(decode).collect();
        agent.fleet.lock().forward_to_agent(tunnel, records, permit);
    }
}

async fn pass_to_origin(
    mut sink: impl Sink<Message, Error = tungstenite::Error> + Unpin,
    tunnel: &TunnelId,
) -> Result<(), CloseReason> {
    let mut pings = every(limits::PING_INTERVAL);
    loop {
        tokio::select! {
            step = tunnel.next_step() => match step {
                TunnelStep::Send(batch) => {
                    let (records, _memory): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
                    send(&mut sink, &records).await?;
                }
                TunnelStep::Close { is_revoked } => {
                    let close = is_revoked.then(|| CloseFrame { code: CLOSE_REVOKED.into(), reason: "".into() });
                    return Ok(sink.send(Message::Close(close)).await?);
                }
            },
            _ = pings.tick() => sink.send(Message::Ping(Bytes::new())).await?,
        }
    }
}

async fn send(
    sink: &mut (impl Sink<Message, Error = tungstenite::Error> + Unpin),
    records: &[Frame],
) -> Result<(), CloseReason> {
    let message = match records {
        [] => return Ok(()),
        [alone] => alone.as_bytes().clone(),
        several => Vec::from_iter(several.iter().map(|record| &record.as_bytes()[..])).concat().into(),
    };
    timeout(limits::WRITE_TIMEOUT, peers::send_bytes(sink, message))
        .await
        .map_err(|_| CloseReason::NotReading)??;
    Ok(())
}
