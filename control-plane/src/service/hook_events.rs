//! Stores the events that agents relay from their hooks, and reads their bodies back (LEGATE-SEC-031).

use base64::prelude::{BASE64_STANDARD, Engine};
use legate_protocol::{HookEvent, ReceiptStatus};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Service;
use crate::cipher::Cipher;
use crate::limits;
use crate::plane::ArrivedEvent;
use crate::store::{AccountDb, Event, EventPage, HookSource, Order, StorageError, Webhook};

const KIND: &str = "hook.received";

/// What is encrypted. Only these consumers may read the body.
#[derive(Serialize, Deserialize)]
struct SealedBody {
    consumers: Vec<String>,
    base64: String,
}

enum NotStored {
    NoRoom,
    Storage,
}

impl From<StorageError> for NotStored {
    fn from(_: StorageError) -> Self {
        Self::Storage
    }
}

pub(super) async fn keep_storing(service: &Service) {
    while let Some(event) = service.plane.next_event().await {
        let task_service = service.clone();
        service.spawn(async move {
            let status = store(&task_service, &event).await.unwrap_or_else(|why| {
                if matches!(why, NotStored::NoRoom) {
                    tracing::warn!(agent = %event.agent.id, "an event was refused, because its account's space for bodies is used up");
                }
                ReceiptStatus::Busy
            });
            event.respond(status);
        });
    }
}

pub(crate) fn webhook_of(source: &HookSource, db: &AccountDb<'_>) -> Result<Option<Webhook>, StorageError> {
    let webhooks = db.page::<Webhook>(&[], Order::OldestFirst, None, limits::MAX_ACCOUNT_WEBHOOKS)?;
    Ok(webhooks.into_iter().find(|webhook| webhook.source.as_ref() == Some(source)))
}

fn body_key(webhook: &str, message_id: &str) -> String {
    format!("event {webhook} {message_id}")
}

async fn store(service: &Service, arrived: &ArrivedEvent) -> Result<ReceiptStatus, NotStored> {
    let (HookEvent { hook, message_id, kind, content_type, consumers: allowed, .. }, agent) =
        (arrived.header.clone(), &arrived.agent);
    let (store, source) =
        (service.plane.store(), HookSource { agent: agent.id.to_string(), hook: hook.clone() });
    let webhook = store.read_as(&agent.account, move |db| webhook_of(&source, db)).await?;
    let Some(Webhook { id, name, mut consumers, .. }) = webhook else { return Ok(ReceiptStatus::Unwanted) };
    consumers.retain(|consumer| allowed.as_ref().is_none_or(|allowed| allowed.contains(consumer)));
    if consumers.is_empty() {
        return Ok(ReceiptStatus::Unwanted);
    } else if !service.rate_limiter.allows_webhook(&id) {
        return Ok(ReceiptStatus::Busy);
    }
    let (key, sealed) = (
        body_key(&id, &message_id),
        SealedBody { consumers: consumers.clone(), base64: BASE64_STANDARD.encode(&arrived.body) },
    );
    let ciphertext = serde_json::to_vec(&sealed)
        .ok()
        .and_then(|json| service.cipher.encrypt(&[agent.account.as_bytes(), key.as_bytes()], &json));
    let ciphertext = ciphertext.ok_or(NotStored::Storage)?;
    let data = json!({
        "name": name, "agent": agent.id.as_str(), "hook": hook, "message_id": message_id, "kind": kind,
        "content_type": content_type, "body_bytes": arrived.body.len(),
    });
    let adding = store.write_as(&agent.account, move |db| {
        if !db.add_event(KIND, &id, Some(&message_id), &consumers, data).map_err(StorageError::from)? {
            return Ok(ReceiptStatus::Duplicate);
        }
        db.store_event_body(&key, &ciphertext)?.then_some(ReceiptStatus::Stored).ok_or(NotStored::NoRoom)
    });
    adding.await.inspect(|_| service.announce_change())
}

/// Adds to each event its body, if that is still kept and is for `consumer`. `None` stands for the account's owner.
pub(crate) fn add_bodies(
    page: &mut EventPage<Event>,
    (account, consumer): (&str, Option<&str>),
    cipher: &Cipher,
    db: &AccountDb<'_>,
) -> Result<(), StorageError> {
    let mut bytes = 0;
    for (index, event) in page.events.iter_mut().enumerate().filter(|(_, event)| event.kind == KIND) {
        if bytes >= limits::MAX_PAGE_BODY_BYTES {
            (page.searched_to, page.is_at_end) = (event.id - 1, false);
            page.events.truncate(index);
            break;
        }
        let key = body_key(&event.source, event.data["message_id"].as_str().unwrap_or_default());
        let Some(ciphertext) = db.response(&key)?.and_then(|stored| stored.ciphertext) else { continue };
        bytes += ciphertext.len();
        let json = cipher.decrypt(&[account.as_bytes(), key.as_bytes()], &ciphertext);
        let sealed = json.and_then(|json| serde_json::from_slice::<SealedBody>(&json).ok());
        let is_for_reader = |sealed: &SealedBody| {
            consumer.is_none_or(|consumer| sealed.consumers.iter().any(|named| named == consumer))
        };
        let Some(SealedBody { base64, .. }) = sealed.filter(is_for_reader) else { continue };
        match BASE64_STANDARD.decode(&base64).ok().and_then(|body| String::from_utf8(body).ok()) {
            Some(text) => event.data["body"] = text.into(),
            None => event.data["body_base64"] = base64.into(),
        }
    }
    Ok(())
}
