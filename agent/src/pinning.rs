//! Taking and changing first-use pins, each on record before it holds (LEGATE-SEC-014).

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use legate_dial::Pin;
use legate_executor::Executor;
use legate_policy::{Device, Inert, PinSource};
use legate_state::{Audit, Pins, StateDir};
use serde_json::json;

const LOOK_EVERY: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const AT_ONCE: usize = 16;

/// A change to the first-use pin of one device.
pub(crate) struct PinChange<'a> {
    pub(crate) device: &'a str,
    pub(crate) old: Option<Pin>,
    pub(crate) new: Option<Pin>,
    /// `first-use`, `explicit-pin`, or the command that asked.
    pub(crate) by: &'static str,
}

impl PinChange<'_> {
    pub(crate) async fn apply(self, state: &StateDir, pins: &Arc<Pins>, audit: &Audit) -> anyhow::Result<()> {
        let Self { device, old, new, by } = self;
        let text = |pin: Option<Pin>| pin.map(|pin| pin.to_string());
        audit.note("pin", &json!({ "device": device, "old": text(old), "new": text(new), "by": by })).await?;
        let (state, pins, name) = (state.clone(), pins.clone(), device.to_owned());
        let replaced = tokio::task::spawn_blocking(move || pins.replace(&state, &name, old, new)).await??;
        ensure!(replaced, "the pin of `{device}` was changed meanwhile; look at `legate devices list`");
        Ok(())
    }
}

/// Pins each first-use device as soon as it is loaded and answers. Jobs have no say in when.
pub(crate) async fn take_first_use_pins(executor: &Executor, state: &StateDir) {
    // By name and origin, so that a corrected address is tried at once: the last pause, and the next try.
    let mut waits: HashMap<_, (Duration, Option<Instant>)> = HashMap::new();
    let mut attempts = FuturesUnordered::new();
    loop {
        let policy = executor.policy();
        for device in policy.devices().iter().filter(|device| executor.services().pins.of(device).is_none()) {
            let key = (device.name.clone(), device.origin.clone());
            let (_, due) = waits.entry(key.clone()).or_insert((LOOK_EVERY * 2, Some(Instant::now())));
            if attempts.len() < AT_ONCE && due.take_if(|due| *due <= Instant::now()).is_some() {
                let device = device.clone();
                attempts.push(async move { (key, pin(&device, executor, state).await) });
            }
        }
        for device in policy.devices().iter().filter(|device| device.pin != PinSource::FirstUse) {
            retire_first_use_pin(device, executor, state).await;
        }
        drop(policy);
        tokio::select! {
            Some((key, outcome)) = attempts.next() => match (outcome, waits.remove(&key)) {
                (Err(why), Some((pause, _))) => {
                    let pause = (pause * 2).min(LONGEST_PAUSE);
                    tracing::warn!(device = key.0, "no pin yet: {}; trying again in {pause:?}", Inert(why));
                    waits.insert(key, (pause, Some(Instant::now() + pause)));
                }
                _ => continue,
            },
            () = tokio::time::sleep(LOOK_EVERY) => {}
        }
    }
}

/// Otherwise it would come back to life if the device were set to `first-use` again.
async fn retire_first_use_pin(device: &Device, executor: &Executor, state: &StateDir) {
    let services = executor.services();
    let Some(old) = services.pins.saved(&device.name) else { return };
    let change = PinChange { device: &device.name, old: Some(old), new: None, by: "explicit-pin" };
    if let Err(why) = change.apply(state, &services.pins, &services.audit).await {
        tracing::warn!(device = device.name, "its old first-use pin cannot be dropped: {why}");
        tokio::time::sleep(LONGEST_PAUSE).await;
    }
}

async fn pin(device: &Device, executor: &Executor, state: &StateDir) -> anyhow::Result<()> {
    let shown = legate_executor::first_contact(executor.policy().allowlist(), &device.origin)
        .await
        .map_err(anyhow::Error::msg)?;
    let still_there =
        executor.policy().devices().get(&device.name).is_some_and(|now| now.origin == device.origin);
    ensure!(still_there, "its entry changed during the handshake");
    let services = executor.services();
    PinChange { device: &device.name, old: None, new: Some(shown.certificate), by: "first-use" }
        .apply(state, &services.pins, &services.audit)
        .await?;
    tracing::info!(device = device.name, "pinned {} at first use to {}", device.origin, shown.certificate);
    Ok(())
}
