//! `legate devices pair`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::anyhow;
use legate_admin::devices::{ButtonPairing, NewDevice, fetch_certificates, find_provider, pin_to_add};
use legate_authoring::AllowlistEdit;
use legate_dial::{PeerCertificate, Pin};
use legate_executor::PairingProvider;
use legate_policy::{DeviceName, Period, Rules};

use super::{declined, progress_bar, read_devices, refused, show};
use crate::cli::prompt::confirm;
use crate::cli::rows::RowArguments;
use crate::cli::{Directories, REFUSED, edit, output};

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    /// The device's IP address. Add `:PORT` if the port is not 443
    #[arg(required_unless_present = "from", conflicts_with_all = ["conditions", "ignore_column"])]
    address: Option<String>,
    /// Pair the devices in this CSV file. It needs the column `address`, and may have `name`, `port` and
    /// `fingerprint`
    #[arg(long, value_name = "FILE", conflicts_with_all = ["address", "name", "fingerprint", "provider"])]
    from: Option<PathBuf>,
    #[command(flatten)]
    rows: RowArguments,
    /// The device's name in the allowlist [default: made from the address]
    #[arg(long)]
    name: Option<DeviceName>,
    /// The fingerprint that the device's own console shows. If the device's certificate matches it, the
    /// command does not ask you to confirm
    #[arg(long, value_name = "SHA-256")]
    fingerprint: Option<Pin>,
    /// Pin the public key instead of the whole certificate. The pin then stays valid if the certificate is
    /// renewed with the same key
    #[arg(long)]
    public_key: bool,
    /// Trust the certificate that the device shows, without asking
    #[arg(long, short)]
    yes: bool,
    /// Also write a connection file for the device, from this provider's template. The only provider is
    /// `hue`. The command waits for you to press the button on the device, which then issues the connection's
    /// API key
    #[arg(long, value_parser = find_provider, requires = "secret")]
    provider: Option<&'static PairingProvider>,
    /// Where to store the API key that --provider obtains: a secret reference such as file:devices/hue
    #[arg(long, value_name = "REFERENCE", requires = "provider")]
    secret: Option<String>,
    /// How long to wait for the button to be pressed
    #[arg(long, default_value = "60s")]
    wait: Period,
}

pub(super) async fn run(arguments: Arguments, directories: &Directories) -> anyhow::Result<ExitCode> {
    let devices = match (&arguments.from, &arguments.address) {
        (Some(file), _) => read_devices(file, &arguments.rows)?.new_devices()?,
        (None, address) => {
            let one = NewDevice::new(
                address.as_deref().unwrap_or_default(),
                None,
                arguments.name.clone(),
                arguments.fingerprint,
            );
            vec![one.map_err(|error| anyhow!(error))?]
        }
    };
    let pairing = arguments.provider.zip(arguments.secret.as_deref()).zip(devices.first());
    let pairing = pairing
        .map(|((provider, secret), device)| {
            ButtonPairing::prepare(provider, secret, &device.name, directories)
        })
        .transpose()?;
    let mut allowlist = AllowlistEdit::open(&directories.config())?;
    let rules = allowlist.validate()?;

    let (mut new, mut failed, mut all_verified) = (0, 0, true);
    for (device, contact) in devices.iter().zip(contact_all(&devices, &rules, directories).await) {
        let label = format!("{} at {}", device.name.as_str(), device.origin.authority());
        match contact.and_then(|shown| Ok((pin_to_add(device, &shown, &rules, arguments.public_key)?, shown)))
        {
            Ok((None, _)) => output::line(format!("{label}: already paired")),
            Ok((Some(pin), shown)) => {
                if devices.len() == 1 {
                    output::line(format!("{label} shows:"));
                    show(&shown);
                } else {
                    let verified = if device.fingerprint.is_some() { "as given" } else { "not verified" };
                    output::line(format!("{label}: {pin} ({verified}) {:.60}", shown.subject));
                }
                allowlist.add_device(&device.name, &device.origin, pin);
                (new, all_verified) = (new + 1, all_verified && device.fingerprint.is_some());
            }
            Err(error) => {
                output::note("error", format!("{label}: {error}"));
                failed += 1;
            }
        }
    }
    let rules = allowlist.validate()?;
    if new > 0 {
        warn_about_credentials(&devices, directories);
    }
    let question =
        format!("Compare with what each device's own console shows. Pin {new} of {}?", devices.len());
    if new > 0 && !confirm(&question, arguments.yes || all_verified)? {
        return declined();
    }
    let saved = if new > 0 { edit::apply(allowlist, directories).await? } else { ExitCode::SUCCESS };
    match pairing {
        _ if failed > 0 => Ok(REFUSED.into()),
        Some(pairing) => pair_by_button(pairing, &rules, arguments.wait, directories)
            .await
            .map(|status| if status == ExitCode::SUCCESS { saved } else { status }),
        None => Ok(saved),
    }
}

async fn pair_by_button(
    pairing: ButtonPairing,
    rules: &Rules,
    timeout: Period,
    directories: &Directories,
) -> anyhow::Result<ExitCode> {
    if let Err(error) = pairing.store_key(rules, timeout.0, |instruction| output::line(instruction)).await {
        return refused(error);
    }
    output::line(format!("The key works, and is stored at {}", pairing.reference));
    let file = pairing.edit.file().display();
    let Some(text) = pairing.connection_text() else {
        output::line(format!("{file} already exists, and was not changed"));
        return Ok(ExitCode::SUCCESS);
    };
    let status = edit::report(&pairing.write_connection(&text, directories).await?, &pairing.edit, &text);
    if status == ExitCode::SUCCESS {
        output::line(format!(
            "Wrote {file}, which lets the platform read. Writes need a [[standing]] entry there."
        ));
    }
    Ok(status)
}

/// Names the connections that will send a credential to the new devices. For example, a connection with
/// `devices = ["bmc-*"]` covers a new device without any edit.
fn warn_about_credentials(devices: &[NewDevice], directories: &Directories) {
    let Ok((_, policy)) = directories.config().load() else { return };
    for connection in policy.connections() {
        let named = devices.iter().filter(|device| connection.names_device(device.name.as_str())).count();
        if named > 0 {
            output::line(format!(
                "The connection `{}` will send its credential to {named} of them.",
                connection.name
            ));
        }
    }
}

async fn contact_all(
    devices: &[NewDevice],
    rules: &Rules,
    directories: &Directories,
) -> Vec<Result<PeerCertificate, String>> {
    let progress = progress_bar(devices.len());
    fetch_certificates(devices.iter().map(|device| &device.origin), rules, directories, || progress.inc(1))
        .await
}
