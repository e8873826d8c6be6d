//! `legate generate`: schemas, completions and man pages, made from the program's own definitions.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::CommandFactory;
use legate_policy::FileKind;

use super::{Cli, output};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Print the JSON Schema of one kind of file
    Schema {
        /// The kind of file
        file: File,
    },
    /// Print a shell's completions
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write a man page for each command
    Man {
        /// The folder to write them in
        folder: PathBuf,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum File {
    Agent,
    Allowlist,
    Connection,
}

impl Command {
    pub(super) fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Schema { file } => {
                let kind = match file {
                    File::Agent => FileKind::Agent,
                    File::Allowlist => FileKind::Allowlist,
                    File::Connection => FileKind::Connection,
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
