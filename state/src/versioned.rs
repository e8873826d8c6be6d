//! JSON files that state their format's `version`.

use std::io;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Reads a file of the state directory. The file's version must equal `known`.
pub fn read<T: DeserializeOwned>(file: &Path, known: u32) -> io::Result<T> {
    parse(&crate::directory::read_whole(file)?, known)
}

/// Replaces a file of the state directory durably, with access for its owner only.
pub fn save(file: &Path, content: &impl Serialize) -> io::Result<()> {
    legate_files::save_over(file, &serde_json::to_vec(content)?, 0o600)
}

/// serde's errors are dropped, because they could quote a private key.
pub(crate) fn parse<'a, T: Deserialize<'a>>(json: &'a [u8], known: u32) -> io::Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    if serde_json::from_slice::<Versioned>(json).map_err(damaged)?.version != known {
        return Err(io::Error::new(io::ErrorKind::Unsupported, "a newer release wrote it"));
    }
    serde_json::from_slice(json).map_err(damaged)
}

pub(crate) fn damaged<E>(_: E) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "it is damaged")
}
