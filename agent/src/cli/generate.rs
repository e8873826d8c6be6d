//! `legate generate`: schemas, completions and man pages, made from the program's own definitions.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::CommandFactory;
use legate_policy::FileKind;

use super::{Cli, output};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Print the JSON Schema of one kind of config file.
    ///
    /// An editor with TOML support can use the schema to check keys and types. To validate the values too,
    /// run `legate check`.
    Schema {
        /// The kind of config file
        file: File,
    },
    /// Print the completion script for a shell
    Completions {
        /// The shell to print the script for
        shell: clap_complete::Shell,
    },
    /// Write a man page for each command
    Man {
        /// The folder to write the pages in. It is created if it does not exist
        folder: PathBuf,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum File {
    /// agent.toml
    Agent,
    /// allowlist.toml
    Allowlist,
    /// A file in connections/
    Connection,
    /// A file in hooks/
    Hook,
}

impl Command {
    pub(super) fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Schema { file } => {
                let kind = match file {
                    File::Agent => FileKind::Agent,
                    File::Allowlist => FileKind::Allowlist,
                    File::Connection => FileKind::Connection,
                    File::Hook => FileKind::Hook,
                };
                output::body(format!("{:#}\n", kind.schema()).as_bytes());
            }
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "legate", &mut script);
                output::body(&script);
            }
            Self::Man { folder } => std::fs::create_dir_all(&folder)
                .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder))
                .with_context(|| {
                    format!("cannot write in {}; name a folder that you may write", folder.display())
                })?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
