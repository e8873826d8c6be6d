//! `legate confirms sign`. ssh-keygen makes the signature, so agents and security keys work too.

use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context, ensure};
use legate_policy::Period;
use legate_protocol::{Challenge, MAX_MESSAGE_BYTES};
use serde_json::json;

use crate::cli::{REFUSED, output, prompt};

/// The agent takes an hour, and the two clocks may differ.
const LONGEST_VALIDITY: Duration = Duration::from_secs(55 * 60);

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    /// The challenge in JSON, as the platform shows it
    challenge: PathBuf,
    /// Your private key or, if ssh-agent holds that, its .pub file
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// How long the signature holds
    #[arg(long, default_value = "5m", value_name = "TIME")]
    expires_in: Period,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

pub(super) fn run(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    ensure!(
        arguments.expires_in.0 <= LONGEST_VALIDITY,
        "a signature may hold for 55m at most; lower --expires-in"
    );
    let (file, mut json) = (arguments.challenge.display(), Vec::new());
    let read = std::fs::File::open(&arguments.challenge)
        .and_then(|file| file.take(MAX_MESSAGE_BYTES as u64).read_to_end(&mut json));
    read.with_context(|| format!("cannot read {file}"))?;
    // What is signed is made again from what is shown, so the file can hide nothing.
    let challenge =
        legate_protocol::parse_unambiguous(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&json));
    let challenge = challenge.and_then(|whole| {
        serde_json::from_value::<Challenge>(whole.get("challenge").unwrap_or(&whole).clone()).ok()
    });
    let challenge = challenge.filter(|challenge| challenge.body().is_some());
    let challenge = challenge.with_context(|| {
        format!("{file} is not one write's challenge; save that from the platform, as JSON")
    })?;

    let place = format!("  agent       {}, instance {}", challenge.agent, challenge.instance);
    super::describe(&challenge, "", usize::MAX).into_iter().chain([place]).for_each(output::aside);
    if !prompt::confirm("Sign this write?", arguments.yes)? {
        return Ok(REFUSED.into());
    }
    let expires_at = (jiff::Timestamp::now() + arguments.expires_in.0).as_millisecond().unsigned_abs();
    let signature = ssh_keygen(arguments, &Challenge::message(&challenge.to_json(), expires_at))?;
    output::json(&json!({ "expires_at": expires_at, "signature": signature }));
    Ok(ExitCode::SUCCESS)
}

fn ssh_keygen(arguments: &Arguments, message: &[u8]) -> anyhow::Result<String> {
    let mut command = Command::new("ssh-keygen");
    command.args(["-q", "-Y", "sign", "-n", Challenge::NAMESPACE, "-f"]).arg(&arguments.key);
    let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut child = started.context("cannot run ssh-keygen; install OpenSSH 8.1 or later")?;
    let written = child.stdin.take().map(|mut stdin| stdin.write_all(message));
    let output = child.wait_with_output()?;
    ensure!(
        output.status.success() && matches!(written, Some(Ok(()))),
        "ssh-keygen did not sign; check --key"
    );
    Ok(String::from_utf8(output.stdout)?)
}
