//! The `signing-key` file, which has one Ed25519 seed on each line, oldest first.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use legate_protocol::{PublicKey, SigningKey, random_secret};
use zeroize::Zeroizing;

use crate::directory;
use crate::error::Error;

pub(crate) const FILE: &str = "signing-key";

/// The keys in the file. There is always at least one.
pub(crate) struct SigningKeys {
    file: PathBuf,
    keys: Vec<(Zeroizing<String>, SigningKey)>,
}

impl SigningKeys {
    pub(crate) fn read(dir: &Path) -> Result<Self, Error> {
        let file = dir.join(FILE);
        let parse = |seed: &str| Some((Zeroizing::new(seed.to_owned()), SigningKey::from_hex(seed).ok()?));
        match directory::read_secret(&file)?.split_whitespace().map(parse).collect::<Option<Vec<_>>>() {
            Some(keys) if !keys.is_empty() => Ok(Self { file, keys }),
            _ => {
                let fix =
                    "Restore the file from a backup. Each line must hold an Ed25519 seed as 64 hex digits.";
                Err(Error::in_file(&file, "this is not a signing key", fix))
            }
        }
    }

    pub(crate) fn signers(&self) -> Vec<SigningKey> {
        self.keys.iter().map(|(_, key)| key.clone()).collect()
    }

    pub(crate) fn public(&self) -> Vec<PublicKey> {
        self.keys.iter().map(|(_, key)| key.public()).collect()
    }

    pub(crate) fn add(self) -> Result<PublicKey, Error> {
        let seed = random_secret();
        let key =
            SigningKey::from_hex(&seed).map_err(|cause| Error::in_file(&self.file, cause, "Try again."))?;
        self.save(self.keys.iter().map(|(seed, _)| seed).chain([&seed])).map(|()| key.public())
    }

    pub(crate) fn remove(self, retired: PublicKey) -> Result<(), Error> {
        let kept: Vec<_> = self.keys.iter().filter(|(_, key)| key.public() != retired).collect();
        if kept.is_empty() {
            return Err(Error::refused("that is the only key", "Run `legate-control keys add` first."));
        }
        self.save(kept.into_iter().map(|(seed, _)| seed))
    }

    /// Replaces the file by an atomic rename, because a running server reads it every second.
    fn save<'a>(&self, seeds: impl Iterator<Item = &'a Zeroizing<String>>) -> Result<(), Error> {
        let save = || {
            let file = std::fs::canonicalize(&self.file)?;
            let folder = file.parent().unwrap_or(&file);
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            let owner = std::fs::metadata(&file)?;
            // Keep the owner, so that the server can still read the file after root has saved it.
            fchown(draft.as_file(), Some(owner.uid()), Some(owner.gid())).ok();
            for seed in seeds {
                writeln!(draft, "{}", seed.as_str())?;
            }
            draft.as_file().sync_all()?;
            draft.persist(&file)?;
            File::open(folder)?.sync_all()
        };
        save().map_err(|cause| Error::writing(&self.file, cause))
    }
}
