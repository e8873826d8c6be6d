//! `legate devices repin` and `forget`, which are the only commands that change a pin.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use legate_admin::devices::{
    Comparison, change_first_use_pins, compare, edit_explicit_pins, save_first_use_pins,
};
use legate_authoring::AllowlistEdit;
use legate_daemon::PinChange;
use legate_dial::Pin;
use legate_policy::DeviceName;
use legate_state::Pins;

use super::{declined, progress_bar, read_devices, show};
use crate::cli::prompt::confirm;
use crate::cli::rows::RowArguments;
use crate::cli::{Directories, REFUSED, edit, output};

#[derive(clap::Args)]
pub(in crate::cli) struct Repin {
    /// The device's name
    #[arg(required_unless_present = "from", conflicts_with_all = ["conditions", "ignore_column"])]
    name: Option<DeviceName>,
    /// Repin the devices in this CSV file. It needs the column `name` or `address`, and may have `port` and
    /// `fingerprint`
    #[arg(long, value_name = "FILE", conflicts_with_all = ["name", "fingerprint"])]
    from: Option<PathBuf>,
    #[command(flatten)]
    rows: RowArguments,
    /// The fingerprint that the device's own console shows. If the device's certificate matches it, the
    /// command does not ask you to confirm
    #[arg(long, value_name = "SHA-256")]
    fingerprint: Option<Pin>,
    /// Trust the certificate that the device shows, without asking
    #[arg(long, short)]
    yes: bool,
}

impl Repin {
    pub(super) async fn run(self, directories: &Directories) -> anyhow::Result<ExitCode> {
        let mut allowlist = AllowlistEdit::open(&directories.config())?;
        let rules = allowlist.validate()?;
        let devices = match &self.from {
            Some(file) => read_devices(file, &self.rows)?.known_devices(&rules)?,
            None => {
                let name = self.name.as_ref().map_or("", DeviceName::as_str);
                let device = rules.devices.get(name);
                vec![(
                    device
                        .with_context(|| format!("there is no device `{name}`; see `legate devices list`"))?,
                    self.fingerprint,
                )]
            }
        };
        let progress = progress_bar(devices.len());
        let comparisons = compare(&devices, &rules, directories, move || progress.inc(1)).await?;
        comparisons.iter().for_each(if self.from.is_some() { print_row } else { print_in_full });

        let has_failed = comparisons.iter().any(|one| one.new_pin().is_err());
        let mut status = if has_failed { REFUSED.into() } else { ExitCode::SUCCESS };
        let changed = Vec::from_iter(comparisons.iter().filter(|one| matches!(one.new_pin(), Ok(Some(_)))));
        if changed.is_empty() {
            return Ok(status);
        }
        let question = match self.from {
            Some(_) => format!(
                "Credentials will go to whoever holds these certificates. Repin {} of {}?",
                changed.len(),
                devices.len()
            ),
            None => {
                "The device's credential will go to whoever holds this certificate. Trust the certificate?"
                    .into()
            }
        };
        if !confirm(&question, self.yes || changed.iter().all(|one| one.expected.is_some()))? {
            return declined();
        }
        if edit_explicit_pins(&comparisons, &mut allowlist)?
            && edit::apply(allowlist, directories).await? != ExitCode::SUCCESS
        {
            status = REFUSED.into();
        }
        if let Some(reloaded) = save_first_use_pins(&comparisons, directories).await? {
            output::line("pinned");
            edit::warn_unless_in_force(&reloaded);
        }
        Ok(status)
    }
}

fn print_in_full(one: &Comparison<'_>) {
    if let Ok(shown) = &one.shown {
        output::line(format!("{} shows:", one.device.origin));
        show(shown);
        output::line(format!(
            "`{}` is pinned to {}",
            one.device.name,
            one.old.map_or("nothing yet".into(), |old| old.to_string())
        ));
    }
    match one.new_pin() {
        Ok(Some(_)) => {}
        Ok(None) => output::line("The certificate matches the pin, so nothing needs to change."),
        Err(error) => output::note("error", format!("{error}; nothing was changed")),
    }
}

fn print_row(one: &Comparison<'_>) {
    let label = format!("{} at {}", one.device.name, one.device.origin.authority());
    match one.new_pin() {
        Ok(Some(new)) => output::line(format!(
            "{label}: {new} ({})",
            if one.expected.is_some() { "as given" } else { "not verified" }
        )),
        Ok(None) => output::line(format!("{label}: unchanged")),
        Err(error) => output::note("error", format!("{label}: {error}; its pin stays")),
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
        let change = PinChange { device: name, old, new: None, by: "forget" };
        edit::warn_unless_in_force(&change_first_use_pins(vec![change], directories).await?);
        output::line("forgotten");
        Ok(ExitCode::SUCCESS)
    }
}
