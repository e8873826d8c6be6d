//! Obtains a key from a device after someone presses the device's button. The key goes straight to the store,
//! and is never shown.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use legate_authoring::ConnectionEdit;
use legate_daemon::build_dialer_and_stores;
use legate_egress::Egress;
use legate_executor::PairingProvider;
use legate_policy::{DeviceName, PinSource, Rules, SecretRef};
use legate_resolvers::Stores;
use legate_state::Pins;
use serde_json::json;

use crate::decisions::{self, SaveOutcome};
use crate::{Directories, secrets};

/// Looks up a kind of device that supports button pairing, such as `hue`.
pub fn find_provider(name: &str) -> Result<&'static PairingProvider, String> {
    let known = || PairingProvider::ALL.iter().map(|provider| provider.name).collect::<Vec<_>>().join(", ");
    PairingProvider::ALL
        .iter()
        .find(|provider| provider.name.eq_ignore_ascii_case(name))
        .ok_or_else(|| format!("choose one of: {}", known()))
}

/// A button pairing whose settings have been checked.
pub struct ButtonPairing {
    provider: &'static PairingProvider,
    device: DeviceName,
    /// Where the key will be stored.
    pub reference: SecretRef,
    stores: Stores,
    egress: Egress,
    /// The connection file that will use the key.
    pub edit: ConnectionEdit,
}

impl ButtonPairing {
    /// Checks everything that can be checked before someone has to walk to the button.
    pub fn prepare(
        provider: &'static PairingProvider,
        secret: &str,
        device: &DeviceName,
        directories: &Directories,
    ) -> anyhow::Result<Self> {
        let (directory, reference) =
            (directories.config(), secret.parse::<SecretRef>().map_err(|error| anyhow!(error))?);
        let config = directory.agent()?;
        config.check_reference(&reference).map_err(|error| anyhow!(error))?;
        ensure!(
            secrets::is_writable(&reference, &config),
            "{reference} is not under its store's `writable` list; add it there, in agent.toml"
        );
        let connection = device.as_str().replace(['.', '_'], "-");
        ensure!(
            connection.len() <= 40,
            "the connection is named after the device, so give a --name of at most 40 characters"
        );
        let (dialer, stores) = build_dialer_and_stores(&directory, &config, &directories.caller())?;
        let egress = Egress::new(dialer, Pins::open(&directories.state_dir)?.into(), config.observe.listen());
        let edit = ConnectionEdit::open(&directory, &connection)?;
        let is_another =
            std::fs::read_to_string(edit.file()).is_ok_and(|text| !text.contains(&reference.to_string()));
        ensure!(!is_another, "{} exists and uses another secret; give another --name", edit.file().display());
        Ok(Self { provider, device: device.clone(), reference, stores, egress, edit })
    }

    /// Waits for the button, obtains the key and stores it.
    ///
    /// `rules` must contain the device, with the pin that the admin has just accepted. `instruct` receives
    /// the instruction to show to the admin.
    pub async fn store_key(
        &self,
        rules: &Rules,
        timeout: Duration,
        instruct: impl FnOnce(&str),
    ) -> anyhow::Result<()> {
        let device = rules.devices.get(self.device.as_str()).context("the device is not in the allowlist")?;
        ensure!(matches!(device.pin, PinSource::Explicit(_)), "the device has no explicit pin");
        let stored = async {
            self.stores
                .check_login(self.reference.location().store())
                .await
                .map_err(|error| error.to_string())?;
            // Pairing again may replace this connection's own key, but no other secret.
            if !self.edit.exists() && secrets::exists(&self.reference, &self.stores).await {
                return Err(format!("{} holds a secret already; give another --secret", self.reference));
            }
            instruct(self.provider.instruction);
            let key =
                legate_executor::pair_device(self.provider, &self.egress, rules, device, timeout).await?;
            self.stores.write(&self.reference, &key).await.map_err(|error| error.to_string())
        };
        let stored = stored.await;
        self.stores.shut_down().await;
        stored.map_err(|error| anyhow!("{error}; no key was stored"))
    }

    /// Returns the text of the connection file to write, or `None` if the file already exists.
    pub fn connection_text(&self) -> Option<String> {
        let PairingProvider { header, paths, .. } = self.provider;
        let (device, reference) = (self.device.as_str(), json!(self.reference.to_string()));
        (!self.edit.exists()).then(|| {
            format!(
                "kind = \"api_key\"\ndevices = [\"{device}\"]\npaths = [\"{paths}\"]\n\n\
                 [secrets]\napi_key = {reference}\n\n[headers]\n{header} = \"{{{{api_key}}}}\"\n"
            )
        })
    }

    /// Writes the connection file, with the text from [`Self::connection_text`].
    pub async fn write_connection(
        &self,
        text: &str,
        directories: &Directories,
    ) -> anyhow::Result<SaveOutcome> {
        decisions::save_and_audit(&self.edit, text, json!({ "decision": "approved" }), directories).await
    }
}
