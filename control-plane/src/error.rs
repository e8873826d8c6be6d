//! Why the control plane could not be set up or started.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

/// A failure to set up or start. Its text names the cause and the remedy, and never a secret.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file of the directory is missing or wrong.
    #[error("{}{}: {cause}\n  {remedy}", file.display(), line.map(|line| format!(":{line}")).unwrap_or_default())]
    Config {
        /// The file to correct.
        file: PathBuf,
        /// The line, counted from 1, if one is to blame.
        line: Option<usize>,
        /// What is wrong.
        cause: String,
        /// What to do about it.
        remedy: &'static str,
    },
    /// Going on would overwrite a file.
    #[error("{} already exists\n  Nothing was changed. Remove it first if you mean to replace it.", .0.display())]
    Exists(PathBuf),
    /// The text cannot be an agent's id.
    #[error(
        "that is not an agent id\n  Use 1 to 128 letters, digits, `.`, `_` or `-`, starting with a letter or digit."
    )]
    InvalidAgentId,
    /// The command makes no sense as things stand.
    #[error("{cause}\n  Nothing was changed. {remedy}")]
    Refused {
        /// Why.
        cause: String,
        /// What to do instead.
        remedy: &'static str,
    },
    /// The database could not be read or written.
    #[error("cannot use {}: {cause}\n  {remedy}", file.display())]
    Database {
        /// The file.
        file: PathBuf,
        /// What SQLite said.
        cause: String,
        /// What to do about it.
        remedy: &'static str,
    },
    /// A file could not be written.
    #[error("cannot write {}: {cause}\n  Check that its folder exists and that you may write there.", path.display())]
    Write {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The listener could not be opened.
    #[error("cannot listen on {address}: {cause}\n  Free that address, or change `listen` in control.toml.")]
    Listen {
        /// The value of `listen`.
        address: SocketAddr,
        /// What the system said.
        cause: io::Error,
    },
}

impl Error {
    /// Whether the fault lies in the files or arguments that were given, not in the system.
    pub fn is_bad_input(&self) -> bool {
        matches!(self, Self::Config { .. } | Self::Exists(_) | Self::InvalidAgentId | Self::Refused { .. })
    }

    pub(crate) fn refused(cause: impl ToString, remedy: &'static str) -> Self {
        Self::Refused { cause: cause.to_string(), remedy }
    }

    pub(crate) fn in_file(file: &Path, cause: impl ToString, remedy: &'static str) -> Self {
        Self::Config { file: file.into(), line: None, cause: cause.to_string(), remedy }
    }

    pub(crate) fn writing(path: &Path, cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::AlreadyExists => Self::Exists(path.into()),
            _ => Self::Write { path: path.into(), cause },
        }
    }
}
