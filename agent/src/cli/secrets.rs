//! `legate secrets`.

use std::io::{IsTerminal, Read};
use std::process::ExitCode;

use anyhow::{anyhow, ensure};
use legate_policy::SecretRef;
use legate_resolvers::Secret;
use zeroize::Zeroizing;

use super::{Directories, REFUSED, output};
use crate::setup::ways_out;

/// The most that AWS takes.
const MAX_VALUE_BYTES: usize = 64 << 10;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Store a secret from standard input, under its store's `writable` list
    Put {
        /// Where, such as vault:kv/legate/grafana#token
        reference: String,
    },
}

impl Command {
    pub(super) async fn run(self, directories: &Directories) -> anyhow::Result<ExitCode> {
        let Self::Put { reference } = self;
        // Parsed here, since clap would quote what may be the secret itself.
        let reference: SecretRef = reference.parse().map_err(|why: &str| anyhow!(why))?;
        let config = directories.config().agent()?;
        config.check_reference(&reference).map_err(|why| anyhow!(why))?;
        let (_, stores) = ways_out(&directories.config(), &config, &directories.caller())?;

        let written = stores.write(&reference, &read_value()?).await;
        stores.shut_down().await;
        match written {
            Ok(()) => output::line(format!("stored at {reference}")),
            Err(error) => {
                output::note("error", error);
                return Ok(REFUSED.into());
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Text loses one final line ending, as a secret's file does. Other bytes stay exact.
pub(super) fn read_value() -> anyhow::Result<Secret> {
    ensure!(!std::io::stdin().is_terminal(), "typing the value would show it; pipe it in, or add `< FILE`");
    let mut bytes = Zeroizing::new(Vec::with_capacity(MAX_VALUE_BYTES + 2));
    std::io::stdin().take(MAX_VALUE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_VALUE_BYTES, "the value is over 64 KiB");
    let line = bytes.strip_suffix(b"\r\n").or_else(|| bytes.strip_suffix(b"\n"));
    Ok(Secret::new(line.filter(|line| std::str::from_utf8(line).is_ok()).unwrap_or(&bytes)))
}
