//! The database as one account sees it. The API is given nothing else, and every query here names that account (LEGATE-SEC-023).

use std::time::Duration;

use legate_protocol::SteadyClock;
use rusqlite::{Connection, Row, ToSql, params_from_iter};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Tables;
use crate::{AgentRecord, Error};

/// The database failed. It has been logged.
#[derive(Debug)]
pub(crate) struct Fault;

fn logged(error: impl std::fmt::Display) -> Fault {
    tracing::error!(error = ?error.to_string(), "the database failed");
    Fault
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        logged(error)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        logged(error)
    }
}

impl From<serde_json::Error> for Fault {
    /// Its words could quote the row.
    fn from(_: serde_json::Error) -> Self {
        logged("a row is not in the format of this release")
    }
}

/// Something that is kept as JSON, in a table of its own.
pub(crate) trait Record: Serialize + DeserializeOwned {
    const TABLE: &str;
    /// What its ids start with.
    const PREFIX: &str;
    /// For errors.
    const NOUN: &str;

    fn id(&self) -> &str;
}

/// What an id is made from: the steady clock's reading, so that ids sort by age, and 80 random bits.
#[derive(Clone)]
pub(crate) struct Seed(pub(super) String);

impl Seed {
    const TIME_DIGITS: usize = 13;

    pub(crate) fn new(clock: SteadyClock) -> Self {
        Self(Self::before(clock.now()).0 + &hex::encode(legate_protocol::random_bytes::<10>()))
    }

    /// It sorts before every seed made since `time`.
    pub(super) fn before(time: Duration) -> Self {
        Self(format!("{:0digits$x}", time.as_micros(), digits = Self::TIME_DIGITS))
    }

    /// The steady clock's reading when `id` was made.
    pub(crate) fn time_of(id: &str) -> Option<Duration> {
        let digits = id.split_once('_')?.1.get(..Self::TIME_DIGITS)?;
        u64::from_str_radix(digits, 16).ok().map(Duration::from_micros)
    }

    pub(crate) fn id(&self, prefix: &str) -> String {
        format!("{prefix}_{}", self.0)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Order {
    OldestFirst,
    NewestFirst,
}

pub(crate) struct Owned<'a> {
    pub(super) connection: &'a Connection,
    pub(super) account: &'a str,
    pub(crate) clock: SteadyClock,
}

impl Owned<'_> {
    /// `?1` is the account.
    pub(super) fn query<T>(
        &self,
        sql: &str,
        values: &[&dyn ToSql],
        read: impl Fn(&Row<'_>) -> Result<T, Fault>,
    ) -> Result<Vec<T>, Fault> {
        debug_assert!(sql.contains("?1"), "this query is not bound to the account: {sql}");
        let mut statement = self.connection.prepare_cached(sql)?;
        let account: &dyn ToSql = &self.account;
        statement.query_and_then(params_from_iter([account].iter().chain(values)), read)?.collect()
    }

    /// Says whether it returned a row.
    pub(super) fn run(&self, sql: &str, values: &[&dyn ToSql]) -> Result<bool, Fault> {
        Ok(!self.query(sql, values, |_| Ok(()))?.is_empty())
    }

    fn records<R: Record>(&self, rest: &str, values: &[&dyn ToSql]) -> Result<Vec<R>, Fault> {
        let read = |row: &Row<'_>| Ok(serde_json::from_str(&row.get::<_, String>(0)?)?);
        self.query(&format!("SELECT data FROM {} WHERE account = ?1 {rest}", R::TABLE), values, read)
    }

    pub(crate) fn get<R: Record>(&self, id: &str) -> Result<Option<R>, Fault> {
        Ok(self.records("AND id = ?2", &[&id])?.pop())
    }

    /// Those whose field `key` has that value.
    pub(crate) fn find<R: Record>(&self, key: &'static str, value: &str) -> Result<Vec<R>, Fault> {
        self.records(&format!("AND data ->> '{key}' = ?2 ORDER BY id"), &[&value])
    }

    /// The next `count` after the id `after`. A filter without a value passes all.
    pub(crate) fn page<R: Record>(
        &self,
        filters: &[(&'static str, Option<&str>)],
        order: Order,
        after: Option<&str>,
        count: u32,
    ) -> Result<Vec<R>, Fault> {
        let (beyond, direction, start) = match order {
            Order::OldestFirst => (">", "ASC", after.unwrap_or("")),
            Order::NewestFirst => ("<", "DESC", after.unwrap_or("~")),
        };
        let (mut values, mut conditions): (Vec<&dyn ToSql>, _) = (vec![&start, &count], String::new());
        for (key, value) in filters.iter().filter_map(|(key, value)| Some((key, value.as_ref()?))) {
            values.push(value);
            conditions += &format!("AND data ->> '{key}' = ?{} ", values.len() + 1);
        }
        self.records(&format!("{conditions}AND id {beyond} ?2 ORDER BY id {direction} LIMIT ?3"), &values)
    }

    pub(crate) fn count<R: Record>(&self) -> Result<u32, Fault> {
        let counted =
            self.query(&format!("SELECT count(*) FROM {} WHERE account = ?1", R::TABLE), &[], |row| {
                Ok(row.get::<_, u32>(0)?)
            })?;
        Ok(counted.into_iter().sum())
    }

    pub(crate) fn put<R: Record>(&self, record: &R) -> Result<(), Fault> {
        let upsert = format!(
            "INSERT INTO {} (account, id, data) VALUES (?1, ?2, ?3) ON CONFLICT (id) DO UPDATE SET data = ?3 WHERE account = ?1",
            R::TABLE
        );
        self.run(&upsert, &[&record.id(), &serde_json::to_string(record)?]).map(drop)
    }

    pub(crate) fn remove<R: Record>(&self, record: &R) -> Result<(), Fault> {
        self.run(&format!("DELETE FROM {} WHERE account = ?1 AND id = ?2", R::TABLE), &[&record.id()])
            .map(drop)
    }

    pub(crate) fn agents(&self, after: Option<&str>, count: u32) -> Result<Vec<AgentRecord>, Fault> {
        let select = "SELECT id FROM agents WHERE account = ?1 AND id > ?2 ORDER BY id LIMIT ?3";
        let read = |row: &Row<'_>| Ok(Tables(self.connection).agent(&row.get::<_, String>(0)?)?);
        Ok(self.query(select, &[&after.unwrap_or(""), &count], read)?.into_iter().flatten().collect())
    }
}
