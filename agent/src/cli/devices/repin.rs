//! `legate devices repin` and `forget`, which are the only commands that change a pin.

use std::process::ExitCode;

use anyhow::{Context, ensure};
use legate_admin::devices::{change_first_use_pin, fetch_certificate, pin_of};
use legate_authoring::AllowlistEdit;
use legate_daemon::PinChange;
use legate_dial::Pin;
use legate_policy::{DeviceName, PinSource};
use legate_state::Pins;

use super::{declined, refused, show};
use crate::cli::prompt::confirm;
use crate::cli::{Directories, edit, output};

#[derive(clap::Args)]
pub(in crate::cli) struct Repin {
    /// The device's name
    name: DeviceName,
    /// The fingerprint that the device's own console shows. If it matches, the command does not ask
    #[arg(long, value_name = "SHA-256")]
    fingerprint: Option<Pin>,
    /// Trust the certificate that the device shows, without asking
    #[arg(long, short)]
    yes: bool,
}

impl Repin {
    pub(super) async fn run(self, directories: &Directories) -> anyhow::Result<ExitCode> {
        let (name, mut allowlist) = (self.name.as_str(), AllowlistEdit::open(&directories.config())?);
        let rules = allowlist.validate()?;
        let device = rules
            .devices
            .get(name)
            .with_context(|| format!("there is no device `{name}`; see `legate devices list`"))?;
        let old = pin_of(device, directories)?;
        let shown = match fetch_certificate(&device.origin, &rules, directories).await {
            Ok(shown) => shown,
            Err(error) => return refused(error),
        };
        output::line(format!("{} shows:", device.origin));
        show(&shown);
        let new = old.map_or(shown.certificate, |old| shown.fingerprint_like(old));
        output::line(format!(
            "`{name}` is pinned to {}",
            old.map_or("nothing yet".into(), |old| old.to_string())
        ));
        if self.fingerprint.is_some_and(|expected| shown.fingerprint_like(expected) != expected) {
            return refused("the device's certificate does not match --fingerprint; nothing was changed");
        }
        if old == Some(new) {
            output::line("The certificate matches the pin, so nothing needs to change.");
            return Ok(ExitCode::SUCCESS);
        }
        if !confirm(
            "The device's credential will go to whoever holds this certificate. Trust the certificate?",
            self.yes || self.fingerprint.is_some(),
        )? {
            return declined();
        }
        if device.pin == PinSource::FirstUse {
            return change(PinChange { device: name, old, new: Some(new), by: "repin" }, directories).await;
        }
        allowlist.set_device_pin(name, new);
        edit::apply(allowlist, directories).await
    }
}

#[derive(clap::Args)]
pub(in crate::cli) struct Forget {
    /// The device's name
    name: DeviceName,
    /// Remove the pin without asking. Required if there is no terminal
    #[arg(long, short)]
    yes: bool,
}

impl Forget {
    pub(super) async fn run(self, directories: &Directories) -> anyhow::Result<ExitCode> {
        let name = self.name.as_str();
        let old = Pins::open(&directories.state_dir)?.saved(name);
        ensure!(
            old.is_some(),
            "`{name}` has no first-use pin; change an explicit pin with `devices repin`, or remove the device with `allowlist remove`"
        );
        if !confirm(
            &format!(
                "If `{name}` is still in the allowlist, the next certificate at its address will be trusted. Forget its pin?"
            ),
            self.yes,
        )? {
            return declined();
        }
        change(PinChange { device: name, old, new: None, by: "forget" }, directories).await
    }
}

async fn change(change: PinChange<'_>, directories: &Directories) -> anyhow::Result<ExitCode> {
    let done = if change.new.is_some() { "pinned" } else { "forgotten" };
    change_first_use_pin(change, directories).await?;
    output::line(done);
    Ok(ExitCode::SUCCESS)
}
