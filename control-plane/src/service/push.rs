//! Pushes the events of all accounts to the operator's subscriptions, as Standard Webhooks (LEGATE-SEC-024).
//!
//! Each subscription gets its events in order, and each event at least once.

use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use jiff::Timestamp;
use legate_dial::{Dialer, ServiceClient, Trust};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::Service;
use crate::limits;
use crate::store::{FleetEvent, StorageError, Subscription};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// A replica starts requests for this long, and then saves how far it got.
const TURN: Duration = Duration::from_secs(5);
/// If the replica dies, another one goes on after this long.
const CLAIM: Duration = Duration::from_secs(20);
const BATCH_EVENTS: u32 = 500;

static CLIENT: LazyLock<Option<ServiceClient>> = LazyLock::new(|| {
    let dialer = Dialer::new(Trust::system(), None).ok()?;
    Some(ServiceClient::new(dialer.with_ca_setting("the system's CAs")))
});

pub(super) async fn keep_pushing(service: &Service) {
    loop {
        sleep(limits::POLL_INTERVAL).await;
        start_deliveries(service).await.ok();
    }
}

async fn start_deliveries(service: &Service) -> Result<(), StorageError> {
    let store = service.plane.store();
    if store.read(|tables| tables.has_events_without_position()).await? {
        store.write(|tables| tables.assign_event_positions()).await?;
    }
    if !service.plane.draining().is_cancelled() && store.read(|tables| tables.has_due_subscriptions()).await?
    {
        for subscription in store.write(|tables| tables.claim_subscriptions(CLAIM)).await? {
            service.spawn(deliver(service.clone(), subscription));
        }
    }
    Ok(())
}

async fn deliver(service: Service, mut subscription: Subscription) -> Result<(), StorageError> {
    let (store, after, started) = (service.plane.store(), subscription.position, Instant::now());
    let page = store.read(move |tables| tables.fleet_events(after, BATCH_EVENTS)).await?;
    let (mut events, mut delay) = (page.events.iter(), Duration::ZERO);
    while started.elapsed() < TURN {
        let Some(event) = events.next() else {
            subscription.position = page.searched_to;
            break;
        };
        let types = &subscription.settings.types;
        if types.is_empty() || types.contains(&event.event.kind) {
            subscription.last_error = send(&service, &subscription, event).await.err();
            if let Some(cause) = &subscription.last_error {
                tracing::warn!(subscription = subscription.id, ?cause, "an event could not be pushed");
                delay = Duration::from_secs(1 << subscription.failures.min(16)).min(limits::MAX_PUSH_DELAY);
                subscription.failures += 1;
                break;
            }
            subscription.failures = 0;
        }
        subscription.position = event.event.id;
    }
    store.write(move |tables| tables.release_subscription(&subscription, delay)).await
}

async fn send(service: &Service, subscription: &Subscription, event: &FleetEvent) -> Result<(), String> {
    let sealed = hex::decode(&subscription.settings.sealed_secret_hex).unwrap_or_default();
    let key = service
        .cipher
        .decrypt(&secret_context(&subscription.id), &sealed)
        .ok_or("the secret cannot be decrypted")?;
    let mut body = json!(event);
    body["timestamp"] = json!(event.event.at);
    let (body, id) = (body.to_string(), format!("{}_{}", subscription.id, event.event.id));
    let timestamp = Timestamp::now().as_second().to_string();
    let request = http::Request::post(&subscription.settings.url)
        .header(CONTENT_TYPE, "application/json")
        .header("webhook-signature", legate_protocol::webhook::sign(&key, &id, &timestamp, body.as_bytes()))
        .header("webhook-id", id)
        .header("webhook-timestamp", timestamp)
        .body(Bytes::from(body))
        .map_err(|_| "the URL is not valid")?;
    let client = CLIENT.as_ref().ok_or("TLS cannot be set up")?;
    let response = client.send(request, REQUEST_TIMEOUT).await;
    let status = response.map_err(|error| format!("{:.300}", error.to_string()))?.status();
    if status.is_success() { Ok(()) } else { Err(format!("the receiver responded with {}", status.as_u16())) }
}

pub(crate) fn secret_context(subscription: &str) -> [&[u8]; 2] {
    [b"subscription", subscription.as_bytes()]
}
