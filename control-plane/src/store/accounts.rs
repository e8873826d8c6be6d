//! Accounts, and their API tokens, of which only hashes are kept (LEGATE-SEC-023).

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use rusqlite::{OptionalExtension, Result, Row, params};
use serde::{Serialize, Serializer};

use super::agents::now;
use super::clock::HAS_OUTLIVED;
use super::{Database, Fault, Tables};

const COLUMNS: &str = "id, account, consumer, scopes, expires_at, revoked_at";

/// What an API token may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// See the account's agents, connections, grants, history, triggers and events.
    Read,
    /// Change those.
    Write,
    /// Call the tools that were granted to its consumer.
    Use,
}

impl Scope {
    /// All three.
    pub const ALL: [Self; 3] = [Self::Read, Self::Write, Self::Use];

    /// Its name.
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
        let is_meant = |scope: &Self| {
            scope.as_str() == text || scope.as_str().strip_prefix("connections:") == Some(text)
        };
        Self::ALL
            .into_iter()
            .find(is_meant)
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
pub struct ApiTokenRecord {
    /// Names it, for revoking it and in the history.
    pub number: i64,
    /// The account that it acts in.
    pub account: String,
    /// Whom it acts as.
    pub consumer: String,
    /// What it may do.
    pub scopes: Vec<Scope>,
    /// When it stops working.
    pub expires_at: Timestamp,
    /// `active`, `expired` or `revoked`.
    pub status: &'static str,
}

impl ApiTokenRecord {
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
    /// One look-up by index, which never waits for a writer.
    pub(crate) fn active_token(&self, hash: &str) -> std::result::Result<Option<ApiTokenRecord>, Fault> {
        let select = &format!("SELECT {COLUMNS}, {HAS_OUTLIVED} FROM api_tokens WHERE hash = ?1");
        let found =
            self.connection.prepare_cached(select)?.query_row([hash], ApiTokenRecord::read).optional()?;
        Ok(found.filter(|token| token.status == "active"))
    }
}

impl Tables<'_> {
    /// Says whether it is new.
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

    pub(crate) fn api_tokens(&self) -> Result<Vec<ApiTokenRecord>> {
        let select = &format!("SELECT {COLUMNS}, {HAS_OUTLIVED} FROM api_tokens ORDER BY id");
        self.0.prepare(select)?.query_map([], ApiTokenRecord::read)?.collect()
    }

    /// Says whether there is such a token.
    pub(crate) fn revoke_api_token(&self, number: i64) -> Result<bool> {
        Ok(self.0.execute(
            "UPDATE api_tokens SET revoked_at = coalesce(revoked_at, ?2) WHERE id = ?1",
            [number, now()],
        )? > 0)
    }
}
