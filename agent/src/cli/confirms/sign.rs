//! `legate confirms sign`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use legate_admin::signing::{self, Signature};
use legate_policy::Period;
use serde_json::json;

use crate::cli::{REFUSED, output, prompt};

/// The agent accepts at most an hour. The margin allows for a difference between the two clocks.
const MAX_VALIDITY: Duration = Duration::from_secs(55 * 60);

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    /// The JSON file with the write's challenge, saved from the platform
    challenge: PathBuf,
    /// Your private key file. If ssh-agent holds the key, give the .pub file
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// How long the signature is valid, up to 55m
    #[arg(long, default_value = "5m", value_name = "TIME")]
    expires_in: Period,
    /// Sign without asking. Required if there is no terminal
    #[arg(short, long)]
    yes: bool,
}

pub(super) fn run(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    ensure!(
        arguments.expires_in.0 <= MAX_VALIDITY,
        "a signature may be valid for 55m at most; lower --expires-in"
    );
    let challenge = signing::read_challenge(&arguments.challenge)?;
    let place = format!("  agent       {}, instance {}", challenge.agent, challenge.instance);
    super::describe(&challenge, "", usize::MAX).into_iter().chain([place]).for_each(output::message);
    if !prompt::confirm("Sign this write?", arguments.yes)? {
        return Ok(REFUSED.into());
    }
    let Signature { expires_at, signature } =
        signing::sign(&challenge, &arguments.key, arguments.expires_in.0)?;
    output::json(&json!({ "expires_at": expires_at, "signature": signature }));
    Ok(ExitCode::SUCCESS)
}
