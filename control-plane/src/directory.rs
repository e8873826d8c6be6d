//! The control plane's directory: making it, claiming it, and reading its secrets.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use legate_protocol::{PublicKey, random_secret};
use zeroize::Zeroizing;

use crate::store::{self, Database};
use crate::{Admin, Error, config, seal, signing_keys};

pub(crate) const INIT_REMEDY: &str = "Check --dir, or make the directory with `legate-control init`.";

/// Makes `dir` with a `control.toml`, a signing key, a sealing key and a database, and returns the
/// public key.
///
/// It overwrites nothing.
pub fn init(dir: &Path) -> Result<PublicKey, Error> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(|cause| Error::writing(dir, cause))?;
    create_private_files(&[
        (&dir.join(config::FILE), config::TEMPLATE),
        (&dir.join(signing_keys::FILE), &random_secret()),
        (&dir.join(seal::FILE), &random_secret()),
        (&dir.join(store::FILE), ""),
    ])?;
    Database::create(dir)?;
    Admin::open(dir)?.newest_key()
}

/// Two servers on one database could each send the same write to another instance.
pub(crate) fn claim(dir: &Path) -> Result<File, Error> {
    let folder = File::open(dir).map_err(|cause| Error::in_file(dir, cause, INIT_REMEDY))?;
    let remedy = "Stop that one first.";
    folder.try_lock().map(|()| folder).map_err(|_| Error::in_file(dir, "another server runs on it", remedy))
}

pub(crate) fn read_secret(file: &Path) -> Result<Zeroizing<String>, Error> {
    fs::read_to_string(file).map(Zeroizing::new).map_err(|cause| Error::in_file(file, cause, INIT_REMEDY))
}

/// Creates all of the files, or none.
pub(crate) fn create_private_files(files: &[(&Path, &str)]) -> Result<(), Error> {
    let mut created = Vec::new();
    let outcome = files.iter().try_for_each(|&(path, text)| {
        let failed = |cause| Error::writing(path, cause);
        let mut file =
            OpenOptions::new().write(true).create_new(true).mode(0o600).open(path).map_err(failed)?;
        created.push(path);
        file.write_all(text.as_bytes()).and_then(|()| file.sync_all()).map_err(failed)
    });
    if outcome.is_err() {
        for path in created {
            let _ = fs::remove_file(path);
        }
    }
    outcome
}
