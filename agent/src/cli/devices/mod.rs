//! `legate devices`.

mod pair;
mod repin;

use std::path::Path;
use std::process::ExitCode;

use indicatif::{ProgressBar, ProgressFinish};
use legate_admin::devices::{DeviceFile, read_file};
use legate_dial::PeerCertificate;
use serde_json::json;

use super::rows::RowArguments;
use super::{Directories, output};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List each device, its pin, and any mismatch that the running agent has seen
    List {
        /// Print {"devices"} as JSON
        #[arg(long)]
        json: bool,
    },
    /// Show a device's certificate and, if you confirm it, add the device and its pin to the allowlist.
    ///
    /// Before you confirm, check that the command prints the same fingerprint as the device's own console.
    /// Use --from to pair many devices from a CSV file.
    Pair(pair::Arguments),
    /// Replace a device's pin with the certificate that the device shows now.
    ///
    /// Use this after the device's certificate has been replaced. Use --from to repin many devices from a CSV file,
    /// with one review.
    ///
    /// Exit status: 0. It is 1 if you decline, if a device cannot be reached, or if a device does not show
    /// the fingerprint that you gave. With --from, one device's failure does not stop the others from being
    /// repinned.
    Repin(repin::Repin),
    /// Remove a device's first-use pin, so that the agent pins the device again.
    ///
    /// A first-use pin is the fingerprint that the agent saved when it first connected to the device. Once
    /// you remove the pin, the agent trusts the next certificate that it sees at the device's address.
    Forget(repin::Forget),
}

impl Command {
    pub(super) async fn run(self, directories: &Directories) -> anyhow::Result<ExitCode> {
        match self {
            Self::List { json } => list(json, directories).await,
            Self::Pair(arguments) => pair::run(arguments, directories).await,
            Self::Repin(arguments) => arguments.run(directories).await,
            Self::Forget(arguments) => arguments.run(directories).await,
        }
    }
}

async fn list(as_json: bool, directories: &Directories) -> anyhow::Result<ExitCode> {
    let first_use_pins = !directories.config().agent().is_ok_and(|config| !config.first_use_pins);
    let devices = legate_admin::devices::statuses(directories).await?;
    if as_json {
        output::json(&json!({ "devices": devices }));
    } else if devices.is_empty() {
        output::line("There are no devices. Add one with `legate devices pair ADDRESS`.");
    } else {
        let width = devices.iter().map(|device| device.name.len()).max().unwrap_or(0);
        for device in &devices {
            let (kind, state) = (
                if device.first_use { "first-use" } else { "explicit" },
                device.problem(first_use_pins).or(device.pin.clone()),
            );
            output::line(format!(
                "{:<width$}  {:<21}  {kind:<9}  {}",
                device.name,
                device.address,
                state.unwrap_or_default()
            ));
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn read_devices(file: &Path, rows: &RowArguments) -> anyhow::Result<DeviceFile> {
    let devices = DeviceFile::parse(file.display(), read_file(file)?, &rows.selection())?;
    devices.note.iter().for_each(|note| output::note("note", note));
    Ok(devices)
}

fn progress_bar(devices: usize) -> ProgressBar {
    let progress = if devices > 1 { ProgressBar::new(devices as u64) } else { ProgressBar::hidden() };
    progress.with_finish(ProgressFinish::AndClear)
}

fn show(certificate: &PeerCertificate) {
    output::line(format!("  subject      {:.200}", certificate.subject));
    output::line(format!("  issuer       {:.200}", certificate.issuer));
    output::line(format!("  valid until  {}", certificate.valid_until));
    output::line(format!("  fingerprint  {}", certificate.certificate));
    output::line(format!("  public key   {}", certificate.public_key));
}

fn declined() -> anyhow::Result<ExitCode> {
    output::line("Nothing was changed.");
    Ok(super::REFUSED.into())
}

fn refused(error: impl std::fmt::Display) -> anyhow::Result<ExitCode> {
    output::note("error", error);
    Ok(super::REFUSED.into())
}
