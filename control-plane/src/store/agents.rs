//! Agents and their logins: link tokens, enrolled keys and enrolment tokens (LEGATE-SEC-016).

use std::collections::{BTreeMap, BTreeSet, HashSet};

use jiff::Timestamp;
use legate_protocol::{LoginRefusal, PublicKey};
use rusqlite::{OptionalExtension, Result, Row, params};
use serde::Serialize;
use serde_json::json;

use super::Tables;
use super::clock::STEADY_EXPIRED;
use crate::agent_id::AgentId;

pub(crate) type LoginId = i64;
/// The distinct `keys` lists among the instances that share a login.
pub(crate) type KeyLists = BTreeSet<Vec<PublicKey>>;
/// The `keys` of each instance that shares a login.
pub(crate) type InstanceKeys = BTreeMap<String, Vec<PublicKey>>;

const BY_VALUE: &str = "value = ?1 AND kind = ?2";

#[derive(Clone, Copy)]
pub(crate) enum LoginKind {
    /// The hash of a token from `agents add`.
    Token,
    /// The public key of an enrolled instance.
    Key,
    /// The public half of an enrolment token.
    Enrolment,
}

impl LoginKind {
    fn as_str(self) -> &'static str {
        match self {
            Self::Token => "token",
            Self::Key => "key",
            Self::Enrolment => "enrolment",
        }
    }
}

/// An agent as stored in the database.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct AgentInfo {
    /// The agent's id.
    pub id: String,
    /// The account that owns the agent.
    pub account: String,
    /// Whether all of the agent's logins have been revoked.
    pub revoked: bool,
    /// The agent's logins, including those that are no longer valid.
    pub logins: Vec<LoginInfo>,
}

/// A token or key that an agent may log in with.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LoginInfo {
    /// The login's number, which `agents revoke --login` takes.
    pub number: i64,
    /// `token`, `key` or `enrolment`.
    pub kind: String,
    /// A token's hash, or a public key.
    pub fingerprint: String,
    /// When the login was created.
    pub created_at: Timestamp,
    /// `active` or `revoked`. An enrolment token can also be `used` or `expired`.
    pub status: &'static str,
    /// Whether an agent has sent this token itself over the network. If so, its links are not authenticated,
    /// and the token should be replaced.
    pub exposed: bool,
    /// The distinct `keys` lists that the login's instances last reported. Until an instance links, this has
    /// the signing keys that existed when the login was created.
    pub trusted_keys: KeyLists,
    #[serde(skip)]
    pub(crate) instances: InstanceKeys,
}

impl LoginInfo {
    fn read(row: &Row<'_>) -> Result<Self> {
        let has_expired = has_expired(row)?;
        let status = match (row.get::<_, Option<i64>>("revoked_at")?, row.get::<_, Option<String>>("bought")?)
        {
            (Some(_), _) => "revoked",
            (None, Some(_)) => "used",
            (None, None) if has_expired => "expired",
            (None, None) => "active",
        };
        Ok(Self {
            number: row.get("id")?,
            kind: row.get("kind")?,
            fingerprint: row.get("value")?,
            created_at: Timestamp::from_second(row.get("created_at")?).unwrap_or_default(),
            status,
            exposed: is_exposed(row)?,
            trusted_keys: key_lists(row)?,
            instances: serde_json::from_str(&row.get::<_, String>("instances")?).unwrap_or_default(),
        })
    }
}

impl AgentInfo {
    /// Returns the logins with which the agent can link or enrol.
    pub(crate) fn active_logins(&self) -> impl Iterator<Item = &LoginInfo> {
        self.logins.iter().filter(|login| login.status == "active")
    }
}

/// A login to be stored.
pub(crate) struct NewLogin<'a> {
    pub(crate) kind: LoginKind,
    pub(crate) value: &'a str,
    /// The public half of a token that is a shared key.
    pub(crate) shared_key: Option<PublicKey>,
    /// The lifetime in seconds.
    pub(crate) lifetime: Option<i64>,
}

/// A login that exists and has not been revoked.
pub(crate) struct ActiveLogin {
    pub(crate) agent: AgentId,
    pub(crate) id: LoginId,
    pub(crate) is_shared_key: bool,
    pub(crate) is_exposed: bool,
}

struct Login {
    id: LoginId,
    agent: String,
    has_expired: bool,
    is_shared_key: bool,
    is_exposed: bool,
    /// If this is a spent enrolment token, the key that it enrolled. The column is named `bought`.
    enrolled_key: Option<String>,
    is_revoked: bool,
    trusted_keys: KeyLists,
}

impl Tables<'_> {
    pub(crate) fn agents(&self) -> Result<Vec<AgentInfo>> {
        let mut query = self.0.prepare_cached("SELECT id FROM agents ORDER BY id")?;
        let ids = query.query_map([], |row| row.get::<_, String>(0))?;
        ids.filter_map(|id| id.and_then(|id| self.agent(&id)).transpose()).collect()
    }

    pub(crate) fn agent(&self, id: &str) -> Result<Option<AgentInfo>> {
        let mut query = self.0.prepare_cached(&format!(
            "SELECT *, {STEADY_EXPIRED} FROM logins WHERE agent = ?1 ORDER BY id"
        ))?;
        let logins: Vec<_> = query.query_map([id], LoginInfo::read)?.collect::<Result<_>>()?;
        let revoked = logins.iter().all(|login| login.status == "revoked");
        let account = self
            .0
            .prepare_cached("SELECT account FROM agents WHERE id = ?1")?
            .query_row([id], |row| row.get(0))
            .optional()?;
        Ok(account.map(|account| AgentInfo { id: id.into(), account, revoked, logins }))
    }

    pub(crate) fn add_agent(&self, agent: &AgentId, account: &str) -> Result<()> {
        self.0
            .execute("INSERT INTO agents (id, account) VALUES (?1, ?2)", [agent.as_str(), account])
            .map(drop)
    }

    pub(crate) fn add_login(
        &self,
        agent: &AgentId,
        login: &NewLogin<'_>,
        trusted_keys: &KeyLists,
    ) -> Result<()> {
        let insert = "INSERT INTO logins (agent, kind, value, shared_key, created_at, expires_at, \
            steady_expires_at, trusted_keys)
                      VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)";
        let values = params![
            agent.as_str(),
            login.kind.as_str(),
            login.value,
            login.shared_key.map(String::from),
            now(),
            login.lifetime.map(|seconds| now().saturating_add(seconds)),
            login.lifetime.map(|seconds| self.steady_expiry(seconds)).transpose()?,
            json!(trusted_keys).to_string(),
        ];
        self.0.execute(insert, values).map(drop)
    }

    /// Finds the login with this kind and value, unless it is revoked.
    pub(crate) fn find_login(
        &self,
        kind: LoginKind,
        value: &str,
    ) -> Result<Result<ActiveLogin, LoginRefusal>> {
        self.login(BY_VALUE, [value, kind.as_str()]).map(active_login)
    }

    /// Finds the login whose enrolled key or shared key is `signer`, unless it is revoked.
    pub(crate) fn find_signer(&self, signer: PublicKey) -> Result<Result<ActiveLogin, LoginRefusal>> {
        let condition = format!("({BY_VALUE}) OR shared_key = ?1");
        self.login(&condition, [&signer.to_string(), LoginKind::Key.as_str()]).map(active_login)
    }

    /// Records that a shared key has crossed the network.
    pub(crate) fn mark_exposed(&self, login: LoginId) -> Result<()> {
        self.0.execute("UPDATE logins SET exposed = 1 WHERE id = ?1", [login]).map(drop)
    }

    /// Spends the enrolment token `token` to register `key`. A repeat with the same key succeeds, because the
    /// first response may have been lost.
    pub(crate) fn enrol(
        &self,
        agent: &AgentId,
        token: PublicKey,
        key: PublicKey,
    ) -> Result<Result<(), LoginRefusal>> {
        let key = key.to_string();
        let token = self
            .login(BY_VALUE, [&token.to_string(), LoginKind::Enrolment.as_str()])?
            .filter(|token| token.agent == agent.as_str());
        let Some(token) = token else { return Ok(Err(LoginRefusal::Unknown)) };
        let is_taken = self
            .0
            .prepare_cached("SELECT 1 FROM logins WHERE value = ?1 OR shared_key = ?1")?
            .exists([&key])?;
        let refusal = match &token.enrolled_key {
            _ if token.is_revoked => LoginRefusal::Revoked,
            Some(enrolled_key) if *enrolled_key == key => {
                return Ok(self.find_login(LoginKind::Key, &key)?.map(drop));
            }
            Some(_) => LoginRefusal::Used,
            None if token.has_expired => LoginRefusal::Expired,
            None if is_taken => LoginRefusal::Used,
            None => {
                self.0.execute("UPDATE logins SET bought = ?2 WHERE id = ?1", params![token.id, key])?;
                let login = NewLogin { kind: LoginKind::Key, value: &key, shared_key: None, lifetime: None };
                return self.add_login(agent, &login, &token.trusted_keys).map(Ok);
            }
        };
        Ok(Err(refusal))
    }

    /// Revokes one login of the agent, or all of them. Returns how many logins matched, including any that
    /// were already revoked.
    pub(crate) fn revoke(&self, agent: &AgentId, only: Option<LoginId>) -> Result<usize> {
        let update = "UPDATE logins SET revoked_at = coalesce(revoked_at, ?3) \
            WHERE agent = ?1 AND id = coalesce(?2, id)";
        self.0.execute(update, params![agent.as_str(), only, now()])
    }

    pub(crate) fn revoked_logins(&self) -> Result<HashSet<LoginId>> {
        let mut query = self.0.prepare_cached("SELECT id FROM logins WHERE revoked_at IS NOT NULL")?;
        query.query_map([], |row| row.get(0))?.collect()
    }

    pub(crate) fn set_trusted_keys(&self, login: LoginId, instances: &InstanceKeys) -> Result<()> {
        let lists: KeyLists = instances.values().cloned().collect();
        let update = "UPDATE logins SET trusted_keys = ?2, instances = ?3 WHERE id = ?1";
        self.0
            .execute(update, params![login, json!(lists).to_string(), json!(instances).to_string()])
            .map(drop)
    }

    fn login(&self, condition: &str, values: [&str; 2]) -> Result<Option<Login>> {
        let read = |row: &Row<'_>| {
            Ok(Login {
                id: row.get("id")?,
                agent: row.get("agent")?,
                has_expired: has_expired(row)?,
                is_shared_key: row.get::<_, Option<String>>("shared_key")?.is_some(),
                is_exposed: is_exposed(row)?,
                enrolled_key: row.get("bought")?,
                is_revoked: row.get::<_, Option<i64>>("revoked_at")?.is_some(),
                trusted_keys: key_lists(row)?,
            })
        };
        let mut query =
            self.0.prepare_cached(&format!("SELECT *, {STEADY_EXPIRED} FROM logins WHERE {condition}"))?;
        query.query_row(values, read).optional()
    }
}

fn active_login(login: Option<Login>) -> Result<ActiveLogin, LoginRefusal> {
    let Login { id, agent, is_revoked, is_shared_key, is_exposed, .. } =
        login.ok_or(LoginRefusal::Unknown)?;
    if is_revoked {
        return Err(LoginRefusal::Revoked);
    }
    Ok(ActiveLogin {
        agent: AgentId::parse(&agent).ok_or(LoginRefusal::Unknown)?,
        id,
        is_shared_key,
        is_exposed,
    })
}

fn has_expired(row: &Row<'_>) -> Result<bool> {
    Ok(row.get::<_, Option<i64>>("expires_at")?.is_some_and(|expiry| expiry <= now())
        || row.get("has_outlived")?)
}

fn is_exposed(row: &Row<'_>) -> Result<bool> {
    let is_bearer_token = row.get::<_, String>("kind")? == LoginKind::Token.as_str()
        && row.get::<_, Option<String>>("shared_key")?.is_none();
    Ok(is_bearer_token || row.get("exposed")?)
}

fn key_lists(row: &Row<'_>) -> Result<KeyLists> {
    Ok(serde_json::from_str(&row.get::<_, String>("trusted_keys")?).unwrap_or_default())
}

pub(super) fn now() -> i64 {
    Timestamp::now().as_second()
}
