//! Taking and changing first-use pins. Each change is written to the audit log before it takes effect
//! (LEGATE-SEC-014).

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::ensure;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use legate_dial::Pin;
use legate_executor::Executor;
use legate_policy::{Device, Inert, PinSource};
use legate_state::{Audit, Pins, StateDir};
use serde_json::json;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
const MAX_CONCURRENT_HANDSHAKES: usize = 16;

/// A change to the first-use pin of one device.
pub struct PinChange<'a> {
    /// The device's name.
    pub device: &'a str,
    /// The pin that the device has now.
    pub old: Option<Pin>,
    /// The pin to save, or `None` to remove the pin.
    pub new: Option<Pin>,
    /// The cause, for the audit log: `first-use`, `explicit-pin`, or the name of the command.
    pub by: &'static str,
}

impl PinChange<'_> {
    /// Writes the audit line, and then saves the change. Fails if the saved pin is no longer `old`.
    pub async fn apply(self, state: &StateDir, pins: &Arc<Pins>, audit: &Audit) -> anyhow::Result<()> {
        let Self { device, old, new, by } = self;
        let text = |pin: Option<Pin>| pin.map(|pin| pin.to_string());
        audit.note("pin", &json!({ "device": device, "old": text(old), "new": text(new), "by": by })).await?;
        let (state, pins, name) = (state.clone(), pins.clone(), device.to_owned());
        let replaced = tokio::task::spawn_blocking(move || pins.replace(&state, &name, old, new)).await??;
        ensure!(replaced, "the pin of `{device}` was changed by another process; see `legate devices list`");
        Ok(())
    }
}

/// Pins each first-use device as soon as the device is loaded and reachable. Jobs cannot influence the
/// timing.
pub(crate) async fn take_first_use_pins(executor: &Executor, state: &StateDir) {
    // This maps each device to its last backoff and the time of its next attempt. The key includes the
    // origin, so that a corrected address is tried at once.
    let mut retries: HashMap<_, (Duration, Option<Instant>)> = HashMap::new();
    let mut attempts = FuturesUnordered::new();
    // A change to a device or a pin causes a reload, and so a new policy. Until then, this policy needs no more work.
    let mut finished = Weak::new();
    loop {
        let policy = executor.policy();
        if !finished.ptr_eq(&Arc::downgrade(&policy)) {
            let mut is_finished = true;
            for device in
                policy.devices().iter().filter(|device| executor.services().pins.of(device).is_none())
            {
                is_finished = false;
                let key = (device.name.clone(), device.origin.clone());
                let (_, due) =
                    retries.entry(key.clone()).or_insert((POLL_INTERVAL * 2, Some(Instant::now())));
                if attempts.len() < MAX_CONCURRENT_HANDSHAKES
                    && due.take_if(|due| *due <= Instant::now()).is_some()
                {
                    let device = device.clone();
                    attempts.push(async move { (key, pin(&device, executor, state).await) });
                }
            }
            for device in policy.devices().iter().filter(|device| device.pin != PinSource::FirstUse) {
                is_finished &= retire_first_use_pin(device, executor, state).await;
            }
            if is_finished {
                finished = Arc::downgrade(&policy);
            }
        }
        drop(policy);
        tokio::select! {
            Some((key, outcome)) = attempts.next() => match (outcome, retries.remove(&key)) {
                (Err(error), Some((backoff, _))) => {
                    let backoff = (backoff * 2).min(MAX_BACKOFF);
                    tracing::warn!(device = key.0, "no pin yet: {}; trying again in {backoff:?}", Inert(error));
                    retries.insert(key, (backoff, Some(Instant::now() + backoff)));
                }
                _ => continue,
            },
            () = tokio::time::sleep(POLL_INTERVAL) => {}
        }
    }
}

/// Removes the first-use pin of a device that now has an explicit pin. Otherwise the old pin would be trusted
/// again if the device were set back to `first-use`. Returns false if the pin is still there.
async fn retire_first_use_pin(device: &Device, executor: &Executor, state: &StateDir) -> bool {
    let services = executor.services();
    let Some(old) = services.pins.saved(&device.name) else { return true };
    let change = PinChange { device: &device.name, old: Some(old), new: None, by: "explicit-pin" };
    if let Err(error) = change.apply(state, &services.pins, &services.audit).await {
        tracing::warn!(device = device.name, "the device's old first-use pin cannot be removed: {error}");
        tokio::time::sleep(MAX_BACKOFF).await;
        return false;
    }
    true
}

async fn pin(device: &Device, executor: &Executor, state: &StateDir) -> anyhow::Result<()> {
    let shown =
        executor.services().egress.first_contact(executor.policy().allowlist(), &device.origin).await?;
    let still_there =
        executor.policy().devices().get(&device.name).is_some_and(|now| now.origin == device.origin);
    ensure!(still_there, "the device's entry in the allowlist changed during the handshake");
    let services = executor.services();
    PinChange { device: &device.name, old: None, new: Some(shown.certificate), by: "first-use" }
        .apply(state, &services.pins, &services.audit)
        .await?;
    tracing::info!(device = device.name, "pinned {} at first use to {}", device.origin, shown.certificate);
    Ok(())
}
