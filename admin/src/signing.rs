//! An approver's signature for one write.
//!
//! `ssh-keygen` makes the signature, so keys in ssh-agent and hardware security keys work too.

use std::io::{Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, ensure};
use legate_protocol::{Challenge, MAX_MESSAGE_BYTES};

/// An approver's signature, which the platform delivers to the agent.
pub struct Signature {
    /// When the signature expires, in Unix milliseconds.
    pub expires_at: u64,
    /// The SSH signature, as `ssh-keygen` prints it.
    pub signature: String,
}

/// Reads a write's challenge from a JSON file. The challenge is the whole file, or its `challenge` key.
pub fn read_challenge(path: &Path) -> anyhow::Result<Challenge> {
    let (file, mut json) = (path.display(), Vec::new());
    let read =
        std::fs::File::open(path).and_then(|file| file.take(MAX_MESSAGE_BYTES as u64).read_to_end(&mut json));
    read.with_context(|| format!("cannot read {file}"))?;
    // The signed message is rebuilt from the fields that are shown, so the file cannot hide anything in it.
    let challenge =
        legate_protocol::parse_unambiguous(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&json));
    let challenge = challenge.and_then(|whole| {
        serde_json::from_value::<Challenge>(whole.get("challenge").unwrap_or(&whole).clone()).ok()
    });
    let challenge = challenge.filter(|challenge| challenge.body().is_some());
    challenge
        .with_context(|| format!("{file} is not one write's challenge; save that from the platform, as JSON"))
}

/// Signs `challenge` with the SSH key in the file `key`. The signature expires after `validity`.
pub fn sign(challenge: &Challenge, key: &Path, validity: Duration) -> anyhow::Result<Signature> {
    let expires_at = (jiff::Timestamp::now() + validity).as_millisecond().unsigned_abs();
    let signature = ssh_keygen(key, &Challenge::message(&challenge.to_json(), expires_at))?;
    Ok(Signature { expires_at, signature })
}

fn ssh_keygen(key: &Path, message: &[u8]) -> anyhow::Result<String> {
    let mut command = Command::new("ssh-keygen");
    command.args(["-q", "-Y", "sign", "-n", Challenge::NAMESPACE, "-f"]).arg(key);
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
