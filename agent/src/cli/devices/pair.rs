//! `legate devices pair`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{anyhow, ensure};
use futures_util::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressFinish};
use legate_dial::{Pin, Shown};
use legate_executor::Provider;
use legate_policy::{AllowlistEdit, DeviceName, Period, PinSource, Rules};

use super::ceremony::Ceremony;
use super::fleet::{self, Wanted};
use super::{declined, show};
use crate::cli::prompt::confirm;
use crate::cli::{Directories, REFUSED, edit, output};

const AT_ONCE: usize = 16;

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    /// An IP address, with `:PORT` unless that is 443
    #[arg(required_unless_present = "from")]
    address: Option<String>,
    /// A CSV file with the column `address`, and optionally `name`, `port` and `fingerprint`
    #[arg(long, value_name = "FILE", conflicts_with_all = ["address", "name", "fingerprint", "provider"])]
    from: Option<PathBuf>,
    /// What to call it [default: made from its address]
    #[arg(long)]
    name: Option<DeviceName>,
    /// What the device's own console shows. If it matches, nothing is asked
    #[arg(long, value_name = "SHA-256")]
    fingerprint: Option<Pin>,
    /// Pin the public key, which outlasts a renewal that keeps it, and not the whole certificate
    #[arg(long)]
    public_key: bool,
    /// Trust whatever answers, without asking
    #[arg(long, short)]
    yes: bool,
    /// Also get a key from the device by its button, and write a connection: hue
    #[arg(long, value_parser = provider, requires = "secret")]
    provider: Option<&'static Provider>,
    /// Where that key is stored, such as file:devices/hue
    #[arg(long, value_name = "REFERENCE", requires = "provider")]
    secret: Option<String>,
    /// How long to wait for the button
    #[arg(long, default_value = "60s")]
    wait: Period,
}

fn provider(name: &str) -> Result<&'static Provider, String> {
    let known = || Provider::ALL.iter().map(|provider| provider.name).collect::<Vec<_>>().join(", ");
    Provider::ALL
        .iter()
        .find(|provider| provider.name.eq_ignore_ascii_case(name))
        .ok_or_else(|| format!("choose one of: {}", known()))
}

pub(super) async fn run(arguments: Arguments, directories: &Directories) -> anyhow::Result<ExitCode> {
    let wanted = match (&arguments.from, &arguments.address) {
        (Some(file), _) => fleet::read(file)?,
        (None, address) => {
            let one = Wanted::new(
                address.as_deref().unwrap_or_default(),
                None,
                arguments.name.clone(),
                arguments.fingerprint,
            );
            vec![one.map_err(|why| anyhow!(why))?]
        }
    };
    let ceremony = arguments.provider.zip(arguments.secret.as_deref()).zip(wanted.first());
    let ceremony = ceremony
        .map(|((provider, secret), device)| Ceremony::prepare(provider, secret, &device.name, directories))
        .transpose()?;
    let mut allowlist = AllowlistEdit::open(&directories.config())?;
    let rules = allowlist.validate()?;
    refuse_repeats(&wanted)?;

    let (mut new, mut failed, mut all_verified) = (0, 0, true);
    for (device, contact) in wanted.iter().zip(contact_all(&wanted, &rules).await) {
        let label = format!("{} at {}", device.name.as_str(), device.origin.authority());
        match contact.and_then(|shown| Ok((judge(device, &shown, &rules, arguments.public_key)?, shown))) {
            Ok((None, _)) => output::line(format!("{label}: already paired")),
            Ok((Some(pin), shown)) => {
                if wanted.len() == 1 {
                    output::line(format!("{label} shows:"));
                    show(&shown);
                } else {
                    let verified = if device.fingerprint.is_some() { "as given" } else { "not verified" };
                    output::line(format!("{label}: {pin} ({verified}) {:.60}", shown.subject));
                }
                allowlist.add_device(&device.name, &device.origin, pin);
                (new, all_verified) = (new + 1, all_verified && device.fingerprint.is_some());
            }
            Err(why) => {
                output::note("error", format!("{label}: {why}"));
                failed += 1;
            }
        }
    }
    let rules = allowlist.validate()?;
    if new > 0 {
        name_the_credentials(&wanted, directories);
    }
    let question =
        format!("Compare with what each device's own console shows. Pin {new} of {}?", wanted.len());
    if new > 0 && !confirm(&question, arguments.yes || all_verified)? {
        return declined();
    }
    let saved = if new > 0 { edit::apply(allowlist)? } else { ExitCode::SUCCESS };
    match ceremony {
        _ if failed > 0 => Ok(REFUSED.into()),
        Some(ceremony) => ceremony
            .hold(&rules, arguments.wait.0)
            .await
            .map(|held| if held == ExitCode::SUCCESS { saved } else { held }),
        None => Ok(saved),
    }
}

/// A connection with `devices = ["bmc-*"]` takes a new device in without being edited.
fn name_the_credentials(wanted: &[Wanted], directories: &Directories) {
    let Ok((_, policy)) = directories.config().load() else { return };
    for connection in policy.connections() {
        let named = wanted.iter().filter(|device| connection.names_device(device.name.as_str())).count();
        if named > 0 {
            output::line(format!(
                "The connection `{}` will send its credential to {named} of them.",
                connection.name
            ));
        }
    }
}

fn refuse_repeats(wanted: &[Wanted]) -> anyhow::Result<()> {
    let (mut names, mut origins) = (std::collections::HashSet::new(), std::collections::HashSet::new());
    for device in wanted {
        let is_new = names.insert(device.name.as_str()) && origins.insert(&device.origin);
        ensure!(
            is_new,
            "{} at {} repeats an earlier row's name or address; take one out",
            device.name.as_str(),
            device.origin.authority()
        );
    }
    Ok(())
}

async fn contact_all(wanted: &[Wanted], rules: &Rules) -> Vec<Result<Shown, String>> {
    let progress =
        if wanted.len() > 1 { ProgressBar::new(wanted.len() as u64) } else { ProgressBar::hidden() };
    let progress = progress.with_finish(ProgressFinish::AndClear);
    let contact = async |(index, device): (usize, &Wanted)| {
        let shown = legate_executor::first_contact(&rules.allowlist, &device.origin).await;
        progress.inc(1);
        (index, shown)
    };
    let mut contacts: Vec<_> =
        stream::iter(wanted.iter().enumerate()).map(contact).buffer_unordered(AT_ONCE).collect().await;
    contacts.sort_by_key(|(index, _)| *index);
    contacts.into_iter().map(|(_, shown)| shown).collect()
}

/// The pin to write, or none if the allowlist has it already. Pairing never replaces a pin.
fn judge(device: &Wanted, shown: &Shown, rules: &Rules, public_key: bool) -> Result<Option<Pin>, String> {
    if let Some(expected) = device.fingerprint.filter(|&expected| shown.like(expected) != expected) {
        return Err(format!("it shows {}, not the {expected} that was given", shown.like(expected)));
    }
    let known = rules
        .devices
        .iter()
        .find(|known| known.name == device.name.as_str() || known.origin == device.origin);
    let Some(known) = known else {
        let as_given = device.fingerprint.unwrap_or(shown.certificate);
        return Ok(Some(if public_key { shown.public_key } else { as_given }));
    };
    let is_same = known.name == device.name.as_str() && known.origin == device.origin;
    match known.pin {
        PinSource::Explicit(pin) if is_same && shown.like(pin) == pin => Ok(None),
        _ if is_same => Err(format!(
            "it has another pin, or a first-use one; to change that, run `legate devices repin {}`",
            known.name
        )),
        _ => Err(format!(
            "line {} of the allowlist has `{}` at {}; edit that entry, or remove it",
            known.line,
            known.name,
            known.origin.authority()
        )),
    }
}
