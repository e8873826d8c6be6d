//! Accounts and their API tokens. Only the hash of a token is stored (LEGATE-SEC-023).

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use rusqlite::{OptionalExtension, Result, Row, params};
use serde::{Serialize, Serializer};

use super::agents::now;
use super::clock::STEADY_EXPIRED;
use super::{Database, StorageError, Tables};

const COLUMNS: &str = "id, account, consumer, scopes, expires_at, revoked_at";

/// What an API token may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Read the account's agents, connections, grants, history, webhooks, monitors and events.
    Read,
    /// Create, change and delete the account's connections, grants, webhooks and monitors.
    Write,
    /// Call the tools that were granted to the token's consumer.
    Use,
}

impl Scope {
    /// Every scope.
    pub const ALL: [Self; 3] = [Self::Read, Self::Write, Self::Use];

    /// Returns the scope's full name, such as `connections:read`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Read => "connections:read",
            Self::Write => "connections:write",
            Self::Use => "connections:use",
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
            .ok_or("a scope is connections:read, connections:write or connections:use")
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

/// An API token, without its value.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ApiTokenInfo {
    /// The token's number, which `tokens revoke` takes and the history shows.
    pub number: i64,
    /// The account that the token belongs to.
    pub account: String,
    /// The consumer that the token acts as.
    pub consumer: String,
    /// What the token may do.
    pub scopes: Vec<Scope>,
    /// When the token expires.
    pub expires_at: Timestamp,
    /// `active`, `expired` or `revoked`.
    pub status: &'static str,
}

impl ApiTokenInfo {
    fn read(row: &Row<'_>) -> Result<Self> {
        let expires_at = row.get(4)?;
        Ok(Self {
            number: row.get(0)?,
            account: row.get(1)?,
            consumer: row.get(2)?,
            scopes: row.get_ref(3)?.as_str()?.split(' ').filter_map(|scope| scope.parse().ok()).collect(),
            expires_at: Timestamp::from_second(expires_at).unwrap_or_default(),
            status: match row.get::<_, Option<i64>>(5)? {
                Some(_) => "revoked",
                None if expires_at <= now() || row.get("has_outlived")? => "expired",
                None => "active",
            },
        })
    }
}

impl Database {
    /// Finds an active token by its hash. This is one indexed lookup, and never waits for a writer.
    pub(crate) fn active_token(&self, hash: &str) -> std::result::Result<Option<ApiTokenInfo>, StorageError> {
        let select = &format!("SELECT {COLUMNS}, {STEADY_EXPIRED} FROM api_tokens WHERE hash = ?1");
        let found =
            self.connection.prepare_cached(select)?.query_row([hash], ApiTokenInfo::read).optional()?;
        Ok(found.filter(|token| token.status == "active"))
    }
}

impl Tables<'_> {
    /// Returns false if the account already exists.
    pub(crate) fn add_account(&self, id: &str) -> Result<bool> {
        Ok(self.0.execute("INSERT OR IGNORE INTO accounts (id) VALUES (?1)", [id])? > 0)
    }

    pub(crate) fn has_account(&self, id: &str) -> Result<bool> {
        self.0.prepare_cached("SELECT 1 FROM accounts WHERE id = ?1")?.exists([id])
    }

    pub(crate) fn accounts(&self) -> Result<Vec<String>> {
        self.0.prepare("SELECT id FROM accounts ORDER BY id")?.query_map([], |row| row.get(0))?.collect()
    }

    pub(crate) fn add_api_token(
        &self,
        account: &str,
        consumer: &str,
        hash: &str,
        scopes: &[Scope],
        seconds: i64,
    ) -> Result<i64> {
        let scopes =
            Vec::from_iter(Scope::ALL.into_iter().filter(|scope| scopes.contains(scope)).map(Scope::as_str))
                .join(" ");
        let insert = "INSERT INTO api_tokens (account, consumer, hash, scopes, expires_at, steady_expires_at)
                      VALUES (?1, ?2, ?3, ?4, ?5, ?6)";
        self.0
            .execute(
                insert,
                params![account, consumer, hash, scopes, now() + seconds, self.steady_expiry(seconds)?],
            )
            .map(|_| self.0.last_insert_rowid())
    }

    pub(crate) fn api_tokens(&self) -> Result<Vec<ApiTokenInfo>> {
        let select = &format!("SELECT {COLUMNS}, {STEADY_EXPIRED} FROM api_tokens ORDER BY id");
        self.0.prepare(select)?.query_map([], ApiTokenInfo::read)?.collect()
    }

    /// Returns false if there is no such token.
    pub(crate) fn revoke_api_token(&self, number: i64) -> Result<bool> {
        Ok(self.0.execute(
            "UPDATE api_tokens SET revoked_at = coalesce(revoked_at, ?2) WHERE id = ?1",
            [number, now()],
        )? > 0)
    }
}
