//! Creates a control plane's directory.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use legate_protocol::{PublicKey, random_secret};

use super::Admin;
use crate::directory::create_private_files;
use crate::error::Error;
use crate::store::{self, Database};
use crate::{cipher, config, signing_keys};

/// Creates `dir` with a `control.toml`, a signing key, a sealing key and a database, and returns the
/// public key.
///
/// It overwrites nothing.
pub fn init(dir: &Path) -> Result<PublicKey, Error> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(|cause| Error::writing(dir, cause))?;
    create_private_files(&[
        (&dir.join(config::FILE), config::TEMPLATE),
        (&dir.join(signing_keys::FILE), &random_secret()),
        (&dir.join(cipher::FILE), &random_secret()),
        (&dir.join(store::FILE), ""),
    ])?;
    Database::create(dir)?;
    Admin::open(dir)?.newest_key()
}
