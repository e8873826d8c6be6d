//! The control plane's directory: making it, adding agents, and reading its two secrets.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use legate_protocol::{PlaneKey, SigningKey};
use zeroize::Zeroizing;

use crate::roster::{AgentId, Roster};
use crate::token::{self, TokenHash};
use crate::{Error, config};

const SIGNING_KEY_FILE: &str = "signing-key";
const API_TOKEN_FILE: &str = "api-token";
const SHORTEST_API_TOKEN: usize = 32;

pub(crate) const INIT_REMEDY: &str = "Check --dir, or make the directory with `legate-control init`.";

/// Makes `dir` with a `control.toml`, a signing key and an API token, and returns the public key.
///
/// It overwrites nothing.
pub fn init(dir: &Path) -> Result<PlaneKey, Error> {
    create_private_folder(dir)?;
    create_private_files(&[
        (&dir.join(config::FILE), config::TEMPLATE),
        (&dir.join(SIGNING_KEY_FILE), &token::random_secret()),
        (&dir.join(API_TOKEN_FILE), &token::random_secret()),
    ])?;
    create_private_folder(Roster::in_directory(dir).folder())?;
    public_key(dir)
}

/// The key that agents of the control plane in `dir` must trust.
pub fn public_key(dir: &Path) -> Result<PlaneKey, Error> {
    Ok(signing_key(dir)?.public())
}

/// Makes a link token for the agent `id`, writes it to `token_file` and keeps its hash in `dir`.
///
/// It overwrites neither an agent nor a file. A running server accepts the token at once.
pub fn add_agent(dir: &Path, id: &str, token_file: &Path) -> Result<(), Error> {
    let id = AgentId::parse(id).ok_or(Error::InvalidAgentId)?;
    // A mistyped directory would otherwise yield a token that no server knows.
    let config_file = dir.join(config::FILE);
    fs::metadata(&config_file).map_err(|cause| Error::in_file(&config_file, cause, INIT_REMEDY))?;

    let roster = Roster::in_directory(dir);
    let token = id.new_token();
    create_private_folder(roster.folder())?;
    create_private_files(&[(&roster.file_of(&id), &TokenHash::of(&token).to_line()), (token_file, &token)])
}

pub(crate) fn signing_key(dir: &Path) -> Result<SigningKey, Error> {
    let file = dir.join(SIGNING_KEY_FILE);
    let mut seed = Zeroizing::new([0; 32]);
    hex::decode_to_slice(read_secret(&file)?.trim(), seed.as_mut_slice())
        .ok()
        .and_then(|()| SigningKey::from_seed(&seed).ok())
        .ok_or_else(|| {
            let remedy = "Restore it from a backup: it holds an Ed25519 seed as 64 hex digits.";
            Error::in_file(&file, "this is not a signing key", remedy)
        })
}

pub(crate) fn api_token(dir: &Path) -> Result<TokenHash, Error> {
    let file = dir.join(API_TOKEN_FILE);
    let text = read_secret(&file)?;
    let token = text.trim();
    if token.len() < SHORTEST_API_TOKEN || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        let remedy = "Put at least 32 random ASCII characters in it, with no spaces.";
        return Err(Error::in_file(&file, "this is not a usable API token", remedy));
    }
    Ok(TokenHash::of(token))
}

fn read_secret(file: &Path) -> Result<Zeroizing<String>, Error> {
    fs::read_to_string(file).map(Zeroizing::new).map_err(|cause| Error::in_file(file, cause, INIT_REMEDY))
}

fn create_private_folder(path: &Path) -> Result<(), Error> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(|cause| Error::writing(path, cause))
}

/// Creates all of the files, or none.
fn create_private_files(files: &[(&Path, &str)]) -> Result<(), Error> {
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
