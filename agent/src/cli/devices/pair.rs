//! `legate devices pair`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{anyhow, ensure};
use futures_util::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressFinish};
use legate_authoring::AllowlistEdit;
use legate_dial::{Pin, Shown};
use legate_executor::Provider;
use legate_policy::{DeviceName, Period, Rules};

use super::{declined, fleet, refused, show};
use crate::cli::prompt::confirm;
use crate::cli::rows::RowArguments;
use crate::cli::{Directories, REFUSED, edit, output};
use crate::manage::ceremony::{Ceremony, provider};
use crate::manage::devices::{Wanted, judge};

const AT_ONCE: usize = 16;

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    /// An IP address, with `:PORT` unless that is 443
    #[arg(required_unless_present = "from", conflicts_with_all = ["conditions", "ignore_column"])]
    address: Option<String>,
    /// A CSV file with the column `address`, and optionally `name`, `port` and `fingerprint`
    #[arg(long, value_name = "FILE", conflicts_with_all = ["address", "name", "fingerprint", "provider"])]
    from: Option<PathBuf>,
    #[command(flatten)]
    rows: RowArguments,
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

pub(super) async fn run(arguments: Arguments, directories: &Directories) -> anyhow::Result<ExitCode> {
    let wanted = match (&arguments.from, &arguments.address) {
        (Some(file), _) => fleet::read(file, &arguments.rows.selection())?,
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
    let saved = if new > 0 { edit::apply(allowlist, directories).await? } else { ExitCode::SUCCESS };
    match ceremony {
        _ if failed > 0 => Ok(REFUSED.into()),
        Some(ceremony) => hold(ceremony, &rules, arguments.wait, directories)
            .await
            .map(|held| if held == ExitCode::SUCCESS { saved } else { held }),
        None => Ok(saved),
    }
}

async fn hold(
    ceremony: Ceremony,
    rules: &Rules,
    patience: Period,
    directories: &Directories,
) -> anyhow::Result<ExitCode> {
    if let Err(why) = ceremony.store_key(rules, patience.0, |instruction| output::line(instruction)).await {
        return refused(why);
    }
    output::line(format!("The key works, and is stored at {}", ceremony.reference));
    let Some(written) = ceremony.write_connection(directories).await? else {
        output::line(format!("{} exists, and is left as it is", ceremony.edit.file().display()));
        return Ok(ExitCode::SUCCESS);
    };
    let file = written.file.display();
    let Some(text) = written.to_commit else {
        output::line(format!(
            "Wrote {file}, which lets the platform read. Writes need a [[standing]] entry there."
        ));
        return Ok(ExitCode::SUCCESS);
    };
    output::note("not saved", format!("{file} is read-only here; commit this in its place"));
    text.lines().for_each(output::line);
    Ok(REFUSED.into())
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
