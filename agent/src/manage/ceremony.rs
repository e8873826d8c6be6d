//! Getting a key from a device by its button. It goes straight to the store, and is never shown.

use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use legate_authoring::ConnectionEdit;
use legate_executor::Provider;
use legate_policy::{DeviceName, PinSource, Rules, SecretRef};
use legate_resolvers::Stores;

use serde_json::json;

use super::Directories;
use super::decide::{self, Written};
use crate::setup::ways_out;

pub(crate) fn provider(name: &str) -> Result<&'static Provider, String> {
    let known = || Provider::ALL.iter().map(|provider| provider.name).collect::<Vec<_>>().join(", ");
    Provider::ALL
        .iter()
        .find(|provider| provider.name.eq_ignore_ascii_case(name))
        .ok_or_else(|| format!("choose one of: {}", known()))
}

pub(crate) struct Ceremony {
    provider: &'static Provider,
    device: DeviceName,
    pub(crate) reference: SecretRef,
    stores: Stores,
    pub(crate) edit: ConnectionEdit,
}

impl Ceremony {
    /// Checks all that can be checked before anyone walks to a button.
    pub(crate) fn prepare(
        provider: &'static Provider,
        secret: &str,
        device: &DeviceName,
        directories: &Directories,
    ) -> anyhow::Result<Self> {
        let (directory, reference) =
            (directories.config(), secret.parse::<SecretRef>().map_err(|why| anyhow!(why))?);
        let config = directory.agent()?;
        config.check_reference(&reference).map_err(|why| anyhow!(why))?;
        let location = reference.location();
        let is_writable =
            config.stores.get(location.store()).is_some_and(|store| store.may_write(location.path()));
        ensure!(
            is_writable,
            "{reference} is not under its store's `writable` list; add it there, in agent.toml"
        );
        let connection = device.as_str().replace(['.', '_'], "-");
        ensure!(
            connection.len() <= 40,
            "the connection is named after the device, so give a --name of at most 40 characters"
        );
        let (_, stores) = ways_out(&directory, &config, &directories.caller())?;
        let edit = ConnectionEdit::open(&directory, &connection)?;
        let is_another =
            std::fs::read_to_string(edit.file()).is_ok_and(|text| !text.contains(&reference.to_string()));
        ensure!(!is_another, "{} exists and uses another secret; give another --name", edit.file().display());
        Ok(Self { provider, device: device.clone(), reference, stores, edit })
    }

    /// `rules` hold the device, with the pin that the admin has just accepted.
    pub(crate) async fn store_key(
        &self,
        rules: &Rules,
        patience: Duration,
        instruct: impl FnOnce(&str),
    ) -> anyhow::Result<()> {
        let device = rules.devices.get(self.device.as_str()).context("the device is not in the allowlist")?;
        let PinSource::Explicit(pin) = device.pin else { bail!("the device has no explicit pin") };
        let stored = async {
            self.stores
                .check_login(self.reference.location().store())
                .await
                .map_err(|error| error.to_string())?;
            // Pairing again may replace this connection's own key, and no other.
            let fields = [(String::new(), self.reference.clone())].into();
            if !self.edit.exists() && self.stores.resolve(&fields, Instant::now()).await.is_ok() {
                return Err(format!("{} holds a secret already; give another --secret", self.reference));
            }
            instruct(self.provider.instruction);
            let key =
                legate_executor::exchange(self.provider, &rules.allowlist, device, pin, patience).await?;
            self.stores.write(&self.reference, &key).await.map_err(|error| error.to_string())
        };
        let stored = stored.await;
        self.stores.shut_down().await;
        stored.map_err(|why| anyhow!("{why}; no key was stored"))
    }

    /// The file that would be written. None means that it is there already.
    pub(crate) fn connection_text(&self) -> Option<String> {
        let Provider { header, paths, .. } = self.provider;
        let (device, reference) = (self.device.as_str(), json!(self.reference.to_string()));
        (!self.edit.exists()).then(|| {
            format!(
                "kind = \"api_key\"\ndevices = [\"{device}\"]\npaths = [\"{paths}\"]\n\n\
                 [secrets]\napi_key = {reference}\n\n[headers]\n{header} = \"{{{{api_key}}}}\"\n"
            )
        })
    }

    pub(crate) async fn write_connection(
        &self,
        directories: &Directories,
    ) -> anyhow::Result<Option<Written>> {
        let Some(text) = self.connection_text() else { return Ok(None) };
        decide::write_on_record(&self.edit, &text, json!({ "decision": "approved" }), directories)
            .await
            .map(Some)
    }
}
