//! The agents that may link: one file each, named by the id and holding the hash of its token.
//!
//! Nothing is cached, so a running server sees an agent as soon as its file is there.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs, io};

use zeroize::Zeroizing;

use crate::token::{self, TokenHash};

/// An agent's id, which is safe as a file name, in a URL and in a log.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct AgentId(Arc<str>);

impl AgentId {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let valid = text.len() <= 128
            && text.starts_with(|first: char| first.is_ascii_alphanumeric())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        valid.then(|| Self(text.into()))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    /// A link token starts with its agent's id, so that checking one reads a single file.
    pub(crate) fn new_token(&self) -> Zeroizing<String> {
        Zeroizing::new([self.as_str(), &token::random_secret()].join("."))
    }

    fn claimed_by(token: &str) -> Option<Self> {
        Self::parse(token.rsplit_once('.')?.0)
    }
}

impl fmt::Display for AgentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub(crate) struct Roster {
    folder: PathBuf,
}

impl Roster {
    pub(crate) fn in_directory(dir: &Path) -> Self {
        Self { folder: dir.join("agents") }
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn file_of(&self, id: &AgentId) -> PathBuf {
        self.folder.join(id.as_str())
    }

    /// The agent that `token` belongs to.
    pub(crate) async fn authenticate(&self, token: &str) -> io::Result<Option<AgentId>> {
        let Some(id) = AgentId::claimed_by(token) else { return Ok(None) };
        match tokio::fs::read_to_string(self.file_of(&id)).await {
            Ok(line) => match TokenHash::from_line(&line) {
                Some(hash) => Ok(hash.matches(token).then_some(id)),
                None => Err(io::Error::other(format!("the file of {id} holds no token hash"))),
            },
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(crate) async fn contains(&self, id: &AgentId) -> bool {
        tokio::fs::metadata(self.file_of(id)).await.is_ok()
    }

    pub(crate) fn ids(&self) -> io::Result<Vec<AgentId>> {
        let mut ids = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            ids.extend(entry?.file_name().to_str().and_then(AgentId::parse));
        }
        Ok(ids)
    }
}
