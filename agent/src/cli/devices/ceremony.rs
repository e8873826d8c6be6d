//! `legate devices pair --provider`: the device's key goes straight to the store, and is never shown.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use legate_executor::Provider;
use legate_policy::{DeviceName, PinSource, Rules, SecretRef};
use legate_resolvers::{Caller, Stores};

use super::refused;
use crate::cli::{Directories, REFUSED, output};
use crate::setup::ways_out;

pub(super) struct Ceremony {
    provider: &'static Provider,
    device: DeviceName,
    reference: SecretRef,
    stores: Stores,
    connection_file: PathBuf,
}

impl Ceremony {
    /// Checks all that can be checked before anyone walks to a button.
    pub(super) fn prepare(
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
        let (_, stores) = ways_out(&directory, &config, Caller::Admin)?;
        let connection_file = directory.connection_file(&connection);
        let is_another = std::fs::read_to_string(&connection_file)
            .is_ok_and(|text| !text.contains(&reference.to_string()));
        ensure!(
            !is_another,
            "{} exists and uses another secret; give another --name",
            connection_file.display()
        );
        Ok(Self { provider, device: device.clone(), reference, stores, connection_file })
    }

    /// `rules` hold the device, with the pin that the admin has just accepted.
    pub(super) async fn hold(self, rules: &Rules, patience: Duration) -> anyhow::Result<ExitCode> {
        let device = rules.devices.get(self.device.as_str()).context("the device is not in the allowlist")?;
        let PinSource::Explicit(pin) = device.pin else { bail!("the device has no explicit pin") };
        let stored = async {
            self.stores
                .check_login(self.reference.location().store())
                .await
                .map_err(|error| error.to_string())?;
            // Pairing again may replace this connection's own key, and no other.
            let fields = [(String::new(), self.reference.clone())].into();
            if !self.connection_file.exists() && self.stores.resolve(&fields, Instant::now()).await.is_ok() {
                return Err(format!("{} holds a secret already; give another --secret", self.reference));
            }
            output::line(self.provider.instruction);
            let key =
                legate_executor::exchange(self.provider, &rules.allowlist, device, pin, patience).await?;
            self.stores.write(&self.reference, &key).await.map_err(|error| error.to_string())
        };
        let stored = stored.await;
        self.stores.shut_down().await;
        if let Err(why) = stored {
            return refused(format!("{why}; no key was stored"));
        }
        output::line(format!("The key works, and is stored at {}", self.reference));
        Ok(self.write_connection())
    }

    fn write_connection(&self) -> ExitCode {
        let (file, Provider { header, paths, .. }) = (&self.connection_file, self.provider);
        if file.exists() {
            output::line(format!("{} exists, and is left as it is", file.display()));
            return ExitCode::SUCCESS;
        }
        let (device, reference) = (self.device.as_str(), serde_json::json!(self.reference.to_string()));
        let text = format!(
            "kind = \"api_key\"\ndevices = [\"{device}\"]\npaths = [\"{paths}\"]\n\n\
             [secrets]\napi_key = {reference}\n\n[headers]\n{header} = \"{{{{api_key}}}}\"\n"
        );
        let folder = file.parent().map_or(Ok(()), std::fs::create_dir_all);
        if let Err(error) = folder.and_then(|()| legate_policy::save(file, text.as_bytes(), 0o644)) {
            output::note(
                "not saved",
                format!("{} cannot be written ({error}); commit this in its place", file.display()),
            );
            text.lines().for_each(output::line);
            return REFUSED.into();
        }
        output::line(format!(
            "Wrote {}, which lets the platform read. Writes need a [[standing]] entry there.",
            file.display()
        ));
        ExitCode::SUCCESS
    }
}
