//! Passes the events that arrive on links to the service, which stores them (LEGATE-SEC-031).

use std::sync::Arc;

use bytes::Bytes;
use legate_protocol::{HookEvent, JobId, MAX_EVENT_BYTES, PlaneRecord, Receipt, ReceiptStatus};
use tokio::sync::OwnedSemaphorePermit;

use super::{Agent, Plane};
use crate::fleet::LinkId;
use crate::memory;

const MAX_TEXT_BYTES: usize = 128;
/// A body is held as it arrived, in JSON, and encrypted.
const COPIES_OF_A_BODY: usize = 4;

/// An event that waits to be stored.
pub(crate) struct ArrivedEvent {
    pub(crate) agent: Arc<Agent>,
    pub(crate) header: HookEvent,
    pub(crate) body: Bytes,
    link: LinkId,
    _permit: OwnedSemaphorePermit,
}

impl ArrivedEvent {
    pub(crate) fn respond(self, status: ReceiptStatus) {
        send_receipt(&self.agent, self.link, self.header.id, status);
    }
}

fn send_receipt(agent: &Agent, link: LinkId, id: JobId, status: ReceiptStatus) {
    if let Ok(frame) = PlaneRecord::Receipt(Receipt { id, status }).encode(&[]) {
        agent.fleet.lock().send_on(link, frame);
    }
}

impl Plane {
    /// Never waits, so that the link goes on being read.
    pub(crate) fn receive_event(&self, agent: &Arc<Agent>, link: LinkId, header: HookEvent, body: &[u8]) {
        let id = header.id.clone();
        if !agent.fleet.lock().is_authenticated(link) {
            return send_receipt(agent, link, id, ReceiptStatus::Unauthenticated);
        }
        let has_bad_text = [&header.hook, &header.message_id]
            .into_iter()
            .chain(&header.kind)
            .chain(&header.content_type)
            .any(|text| text.len() > MAX_TEXT_BYTES || text.contains(char::is_control));
        let queue = || {
            (body.len() <= MAX_EVENT_BYTES && !has_bad_text).then_some(())?;
            let _permit = agent.event_permits.clone().try_acquire_owned().ok()?;
            let memory = memory::reserve(&agent.memory, COPIES_OF_A_BODY * body.len())?;
            let body = memory::counted(body.to_vec(), memory);
            self.0.events.0.try_send(ArrivedEvent { agent: agent.clone(), header, body, link, _permit }).ok()
        };
        if queue().is_none() {
            send_receipt(agent, link, id, ReceiptStatus::Busy);
        }
    }

    pub(crate) async fn next_event(&self) -> Option<ArrivedEvent> {
        self.0.events.1.lock().await.recv().await
    }
}
