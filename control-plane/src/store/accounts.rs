//! Accounts and their API tokens. Only the hash of a token is stored (LEGATE-SEC-023).

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Tables;
use super::clock::{HAS_EXPIRED, timestamp};
use super::sql::{List, Param, Result, Row};

const COLUMNS: &str = "api_tokens.id, account, consumer, scopes, expires_at, revoked_at";

/// What an API token may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Read the account's agents, connections, grants, history, webhooks, monitors and events.
    Read,
    /// Create, change and delete the account's connections, grants, webhooks and monitors.
    Write,
    /// Call the tools that were granted to the token's consumer.
    Use,
    /// Manage every account, with its tokens and agents, and follow the events of all accounts.
    Operator,
}

impl Scope {
    /// Every scope.
    pub const ALL: [Self; 4] = [Self::Read, Self::Write, Self::Use, Self::Operator];

    /// Returns the scope's full name, such as `connections:read`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Read => "connections:read",
            Self::Write => "connections:write",
            Self::Use => "connections:use",
            Self::Operator => "operator",
        }
    }
}

impl FromStr for Scope {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let is_match = |scope: &Self| {
            scope.as_str() == text || scope.as_str().strip_prefix("connections:") == Some(text)
        };
        Self::ALL
            .into_iter()
            .find(is_match)
            .ok_or("a scope is connections:read, connections:write, connections:use or operator")
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl Serialize for Scope {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Scope {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// An API token, without its value.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "ApiToken")]
#[non_exhaustive]
pub struct ApiTokenInfo {
    /// The token's number, which `tokens revoke` takes and the history shows.
    pub number: i64,
    /// The account that the token belongs to.
    pub account: String,
    /// The consumer that the token acts as.
    pub consumer: String,
    /// What the token may do.
    #[schemars(with = "Vec<String>")]
    pub scopes: Vec<Scope>,
    /// When the token expires.
    pub expires_at: Timestamp,
    /// `active`, `expired` or `revoked`.
    pub status: &'static str,
}

/// A token that may be used, and what else its lookup found out.
#[derive(Clone)]
pub(crate) struct ActiveToken {
    pub(crate) info: ApiTokenInfo,
    /// See [`AccountDb::version`](super::AccountDb::version).
    pub(crate) account_version: i64,
    /// The time of the lookup, by the database's clock.
    pub(crate) checked_at: Timestamp,
}

/// The numbers by which a replica notices that an account has changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct AccountMarks {
    pub(crate) version: i64,
    pub(crate) last_event: i64,
}

impl ApiTokenInfo {
    fn read(row: &mut Row) -> Result<Self> {
        Ok(Self {
            number: row.take()?,
            account: row.take()?,
            consumer: row.take()?,
            scopes: row.take::<String>()?.split(' ').filter_map(|scope| scope.parse().ok()).collect(),
            expires_at: Timestamp::from_second(row.take()?).unwrap_or_default(),
            status: match (row.take::<Option<i64>>()?, row.take()?) {
                (Some(_), _) => "revoked",
                (None, true) => "expired",
                (None, false) => "active",
            },
        })
    }
}

impl Tables<'_> {
    /// Returns the active tokens among `hashes`, by hash.
    pub(super) fn active_tokens(&self, hashes: &[String]) -> Result<HashMap<String, ActiveToken>> {
        let select = format!(
            "SELECT hash, {COLUMNS}, {HAS_EXPIRED}, (SELECT version FROM accounts WHERE accounts.id = account AND deleted = 0), \
             now_ms() FROM api_tokens WHERE hash = ?1"
        );
        let distinct = BTreeSet::from_iter(hashes);
        let mut found = HashMap::new();
        for mut row in self
            .0
            .query_each(&select, &Vec::from_iter(distinct.iter().map(|hash| vec![hash.value()])))?
            .into_iter()
            .flatten()
        {
            let (hash, info) = (row.take()?, ApiTokenInfo::read(&mut row)?);
            if let Some(account_version) = row.take::<Option<i64>>()?.filter(|_| info.status == "active") {
                found
                    .insert(hash, ActiveToken { info, account_version, checked_at: timestamp(row.take()?)? });
            }
        }
        Ok(found)
    }

    /// Returns false if the account already exists.
    pub(crate) fn add_account(&self, id: &str) -> Result<bool> {
        // The first version is random, so that nothing cached for an earlier account with this id can look current.
        let version = i64::from_be_bytes(legate_protocol::random_bytes()) >> 2;
        let insert = "INSERT INTO accounts (id, version) VALUES (?1, ?2) ON CONFLICT DO NOTHING RETURNING 1";
        self.0.run(insert, &[&id, &version])
    }

    pub(crate) fn has_account(&self, id: &str) -> Result<bool> {
        self.0.run("SELECT 1 FROM accounts WHERE id = ?1 AND deleted = 0", &[&id])
    }

    /// Keeps the account from being deleted, and with the lock `NO KEY UPDATE` from being changed, until the transaction
    /// ends. Returns false if there is no such account.
    pub(crate) fn lock_account(&self, id: &str, lock: &'static str) -> Result<bool> {
        Ok(self.lock_accounts([id].into(), lock)?.contains(id))
    }

    /// Like [`Self::lock_account`], in one round trip for all of `ids`. Returns the ids of the accounts that exist.
    pub(super) fn lock_accounts<'i>(
        &self,
        ids: BTreeSet<&'i str>,
        lock: &'static str,
    ) -> Result<BTreeSet<&'i str>> {
        let select = format!("SELECT 1 FROM accounts WHERE id = ?1 AND deleted = 0 FOR {lock}");
        let found = self.0.query_each(&select, &Vec::from_iter(ids.iter().map(|id| vec![id.value()])))?;
        Ok(ids.into_iter().zip(found).filter(|(_, rows)| !rows.is_empty()).map(|(id, _)| id).collect())
    }

    pub(super) fn raise_version(&self, account: &str) -> Result<()> {
        self.0.run("UPDATE accounts SET version = version + 1 WHERE id = ?1", &[&account]).map(drop)
    }

    pub(crate) fn accounts(&self, after: Option<&str>, count: u32) -> Result<Vec<String>> {
        let select = "SELECT id FROM accounts WHERE id > ?1 AND deleted = 0 ORDER BY id LIMIT ?2";
        self.0.column(select, &[&after.unwrap_or(""), &count])
    }

    /// Returns the marks of those of `accounts` that exist.
    pub(crate) fn account_marks(&self, accounts: &[String]) -> Result<Vec<(String, AccountMarks)>> {
        let select =
            "SELECT id, version, last_event FROM accounts WHERE id IN (SELECT value FROM json_each(?1))";
        let read =
            |row: &mut Row| Ok((row.take()?, AccountMarks { version: row.take()?, last_event: row.take()? }));
        self.0.query(select, &[&List::of(accounts)])?.iter_mut().map(read).collect()
    }

    pub(crate) fn add_api_token(
        &self,
        account: &str,
        consumer: &str,
        hash: &str,
        scopes: &[Scope],
        seconds: i64,
    ) -> Result<ApiTokenInfo> {
        let scopes =
            Vec::from_iter(Scope::ALL.into_iter().filter(|scope| scopes.contains(scope)).map(Scope::as_str))
                .join(" ");
        let insert = "INSERT INTO api_tokens (account, consumer, hash, scopes, expires_at, steady_expires_at) \
            VALUES (?1, ?2, ?3, ?4, ?5, ?6) RETURNING id, account, consumer, scopes, expires_at, revoked_at, 0";
        let (expires_at, steady_expires_at) = self.expiry(seconds)?;
        let added =
            self.0.first(insert, &[&account, &consumer, &hash, &scopes, &expires_at, &steady_expires_at])?;
        ApiTokenInfo::read(&mut added.ok_or_else(super::SqlError::bad_row)?)
    }

    pub(crate) fn api_tokens(&self) -> Result<Vec<ApiTokenInfo>> {
        self.api_tokens_where("true ORDER BY id", &[])
    }

    pub(crate) fn api_tokens_of(&self, account: &str, after: i64, count: u32) -> Result<Vec<ApiTokenInfo>> {
        self.api_tokens_where("account = ?1 AND id > ?2 ORDER BY id LIMIT ?3", &[&account, &after, &count])
    }

    fn api_tokens_where(&self, condition: &str, values: &[&dyn Param]) -> Result<Vec<ApiTokenInfo>> {
        let select = format!("SELECT {COLUMNS}, {HAS_EXPIRED} FROM api_tokens WHERE {condition}");
        self.0.query(&select, values)?.iter_mut().map(ApiTokenInfo::read).collect()
    }

    /// Returns false if there is no such token, or if it is not in `account`.
    pub(crate) fn revoke_api_token(&self, number: i64, account: Option<&str>) -> Result<bool> {
        let update = "UPDATE api_tokens SET revoked_at = coalesce(revoked_at, now_ms() / 1000) \
            WHERE id = ?1 AND account = coalesce(?2, account) RETURNING account";
        let Some(account) = self.0.column::<String>(update, &[&number, &account])?.pop() else {
            return Ok(false);
        };
        self.raise_version(&account).map(|()| true)
    }
}
