//! `legate secrets`.

use std::io::{IsTerminal, Read};
use std::process::ExitCode;

use anyhow::{anyhow, ensure};
use legate_admin::secrets::MAX_SECRET_BYTES;
use legate_policy::SecretRef;
use legate_resolvers::Secret;
use zeroize::Zeroizing;

use super::{Directories, REFUSED, output};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Store a secret from standard input.
    ///
    /// REFERENCE names a store and a place in that store. The store's `writable` list in agent.toml must
    /// allow that place. The value must be piped in, and can have up to 64 KiB. If the value is text, the
    /// command removes one trailing newline, such as the newline that `echo` adds.
    ///
    /// Exit status: 0, or 1 if the store refuses.
    Put {
        /// Where to store the secret, such as vault:kv/legate/grafana#token
        reference: String,
    },
}

impl Command {
    pub(super) async fn run(self, directories: &Directories) -> anyhow::Result<ExitCode> {
        let Self::Put { reference } = self;
        // The reference is parsed here and not by clap, because clap's error would print text that may be the
        // secret itself.
        let reference: SecretRef = reference.parse().map_err(|error: &str| anyhow!(error))?;
        match legate_admin::secrets::put(&reference, true, read_value, directories).await? {
            Ok(()) => output::line(format!("stored at {reference}")),
            Err(error) => {
                output::note("error", error);
                return Ok(REFUSED.into());
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Reads a secret from standard input. One final line ending is removed from text, as for a secret's file.
/// Binary data is not changed.
pub(super) fn read_value() -> anyhow::Result<Secret> {
    ensure!(!std::io::stdin().is_terminal(), "typing the value would show it; pipe it in, or add `< FILE`");
    let mut bytes = Zeroizing::new(Vec::with_capacity(MAX_SECRET_BYTES + 2));
    std::io::stdin().take(MAX_SECRET_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_SECRET_BYTES, "the value is over 64 KiB");
    let line = bytes.strip_suffix(b"\r\n").or_else(|| bytes.strip_suffix(b"\n"));
    Ok(Secret::new(line.filter(|line| std::str::from_utf8(line).is_ok()).unwrap_or(&bytes)))
}
