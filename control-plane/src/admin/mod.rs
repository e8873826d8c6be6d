//! The operator's tasks. A running server applies each change within two seconds.

mod accounts;
mod init;

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use legate_protocol::{EnrolmentToken, LinkToken, PublicKey};
use serde::Serialize;

pub use self::accounts::NewApiToken;
use self::accounts::no_account;
pub use self::init::init;
use crate::agent_id::AgentId;
use crate::error::Error;
use crate::signing_keys::SigningKeys;
use crate::store::{AgentInfo, Database, LoginKind, NewLogin};
use crate::token::TokenHash;
use crate::{directory, limits};

/// A control plane's directory, open for changes.
pub struct Admin {
    dir: PathBuf,
    database: Database,
}

/// The settings of a new token for an agent. If the agent does not exist, it is created.
#[derive(Clone, Copy, Debug)]
pub struct NewToken<'a> {
    /// The agent's id.
    pub agent: &'a str,
    /// The account that owns the agent. If this is `None`, a new agent goes into `default`, and an existing
    /// agent stays in its account.
    pub account: Option<&'a str>,
    /// The file to write the token to. It must not exist.
    pub file: &'a Path,
    /// Allows a further login for an agent that already has an active one. Without this, a repeated id is
    /// refused as a likely mistake.
    pub another: bool,
}

/// One of the signing keys.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct KeyStatus {
    /// The public key.
    pub key: PublicKey,
    /// The agents that, when last seen, had an instance which trusted no other key.
    pub needed_by: Vec<String>,
}

impl Admin {
    /// Opens the directory that `init` created.
    pub fn open(dir: &Path) -> Result<Self, Error> {
        Ok(Self { dir: dir.into(), database: Database::open(dir)? })
    }

    /// Returns every agent, in order of id.
    pub fn agents(&mut self) -> Result<Vec<AgentInfo>, Error> {
        self.database.read(|tables| tables.agents())
    }

    /// Creates a link token, which is a key that replicas may share and sign their logins with.
    pub fn add_link_token(&mut self, new: NewToken<'_>) -> Result<(), Error> {
        let (token, key) =
            LinkToken::generate(new.agent).map_err(|cause| Error::refused(cause, "Try again."))?;
        let value = &TokenHash::of(&token).to_text();
        self.add_login(
            new,
            &token,
            &NewLogin { kind: LoginKind::Token, value, shared_key: Some(key.public()), lifetime: None },
        )
    }

    /// Creates a token that is valid for one `legate enroll` within `lifetime`.
    pub fn add_enrolment_token(&mut self, new: NewToken<'_>, lifetime: Duration) -> Result<(), Error> {
        if !(Duration::from_secs(1)..=limits::MAX_ENROLMENT_LIFETIME).contains(&lifetime) {
            return Err(Error::refused(
                "an invitation's lifetime must be from 1 second to 30 days",
                "Choose an --expires-in within that range.",
            ));
        }
        let token = EnrolmentToken::new(new.agent, SigningKeys::read(&self.dir)?.public()).map_err(|_| {
            Error::refused(
                "there are too many signing keys",
                "Remove old keys with `legate-control keys retire`.",
            )
        })?;
        let (value, lifetime) = (&token.key.public().to_string(), i64::try_from(lifetime.as_secs()).ok());
        self.add_login(
            new,
            &token.expose(),
            &NewLogin { kind: LoginKind::Enrolment, value, shared_key: None, lifetime },
        )
    }

    /// Revokes every login of the agent, or only the login with the given number. The links that use them
    /// close.
    pub fn revoke(&mut self, agent: &str, login: Option<i64>) -> Result<(), Error> {
        let agent = AgentId::parse(agent).ok_or(Error::InvalidAgentId)?;
        if self.database.write(|tables| tables.revoke(&agent, login))? > 0 {
            return Ok(());
        }
        let cause = match login {
            Some(number) => format!("{agent} has no login {number}"),
            None => format!("there is no agent {agent}"),
        };
        Err(Error::refused(cause, "`legate-control agents list` shows the agents and their logins."))
    }

    /// Returns the newest public key, which new agents should trust.
    pub fn newest_key(&self) -> Result<PublicKey, Error> {
        let newest = SigningKeys::read(&self.dir)?.public().pop();
        newest.ok_or_else(|| Error::refused("there is no signing key", directory::INIT_FIX))
    }

    /// Returns the signing keys, oldest first.
    pub fn keys(&mut self) -> Result<Vec<KeyStatus>, Error> {
        let (keys, agents) = (SigningKeys::read(&self.dir)?.public(), self.agents()?);
        Ok(keys
            .iter()
            .map(|&key| KeyStatus { key, needed_by: agents_needing(key, &keys, &agents) })
            .collect())
    }

    /// Adds a signing key. The server uses it for each agent that trusts it.
    pub fn add_key(&mut self) -> Result<PublicKey, Error> {
        // The transaction keeps two commands from editing the file at once.
        self.database.try_write(|_| Ok(SigningKeys::read(&self.dir).and_then(SigningKeys::add)))
    }

    /// Deletes a signing key. Without `force`, this fails while an agent still needs the key.
    pub fn retire_key(&mut self, key: PublicKey, force: bool) -> Result<(), Error> {
        let retire = |agents: Vec<AgentInfo>| {
            let keys = SigningKeys::read(&self.dir)?;
            let public = keys.public();
            if !public.contains(&key) {
                return Err(Error::refused(
                    "there is no such key",
                    "`legate-control keys list` shows the keys.",
                ));
            }
            let needed_by = agents_needing(key, &public, &agents);
            if !force && public.len() > 1 && !needed_by.is_empty() {
                let fix = "Have their admins add a newer key to `keys` in agent.toml, or disconnect them \
                    with --force.";
                return Err(Error::refused(
                    format!("these agents trust no other key: {}", needed_by.join(", ")),
                    fix,
                ));
            }
            keys.remove(key)
        };
        self.database.try_write(|tables| tables.agents().map(retire))
    }

    fn add_login(&mut self, new: NewToken<'_>, token: &str, login: &NewLogin<'_>) -> Result<(), Error> {
        let agent = AgentId::parse(new.agent).ok_or(Error::InvalidAgentId)?;
        let keys = SigningKeys::read(&self.dir)?.public();
        directory::create_private_files(&[(new.file, token)])?;
        let added = self.database.try_write(|tables| {
            let known = tables.agent(new.agent)?;
            match (&known, new.account) {
                (Some(known), Some(account)) if known.account != account => {
                    return Ok(Err(Error::refused(
                        format!("{agent} belongs to the account {}", known.account),
                        "Give the new agent another id.",
                    )));
                }
                (Some(_), _) => {}
                (None, account) if !tables.has_account(account.unwrap_or(Self::DEFAULT_ACCOUNT))? => {
                    return Ok(Err(no_account()));
                }
                (None, account) => tables.add_agent(&agent, account.unwrap_or(Self::DEFAULT_ACCOUNT))?,
            }
            let is_in_use = known.is_some_and(|known| known.active_logins().next().is_some());
            if is_in_use && !new.another {
                let fix = "To add a replica or to replace a token, pass --another.";
                return Ok(Err(Error::refused(format!("{agent} has a login already"), fix)));
            }
            tables.add_login(&agent, login, &[keys].into()).map(Ok)
        });
        added.inspect_err(|_| drop(std::fs::remove_file(new.file)))
    }
}

fn agents_needing(key: PublicKey, ours: &[PublicKey], agents: &[AgentInfo]) -> Vec<String> {
    let has_no_other = |trusted: &Vec<PublicKey>| {
        trusted.contains(&key) && !ours.iter().any(|other| *other != key && trusted.contains(other))
    };
    let needs =
        |agent: &&AgentInfo| agent.active_logins().flat_map(|login| &login.trusted_keys).any(has_no_other);
    agents.iter().filter(needs).map(|agent| agent.id.clone()).collect()
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Admin({})", self.dir.display())
    }
}
