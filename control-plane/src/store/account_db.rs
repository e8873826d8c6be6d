//! The database as one account sees it (LEGATE-SEC-023).
//!
//! API handlers get no other access to the database, and every query here is restricted to the account.

use legate_protocol::SteadyClock;
use rusqlite::{Connection, Row, ToSql, params_from_iter};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{StorageError, Tables};
use crate::store::AgentInfo;

/// A type that is stored as JSON in its own table.
pub(crate) trait Entity: Serialize + DeserializeOwned {
    const TABLE: &str;
    /// The prefix of this type's ids.
    const PREFIX: &str;
    /// What error messages call this type.
    const NOUN: &str;

    fn id(&self) -> &str;
}

#[derive(Clone, Copy)]
pub(crate) enum Order {
    OldestFirst,
    NewestFirst,
}

pub(crate) struct AccountDb<'a> {
    pub(super) connection: &'a Connection,
    pub(super) account: &'a str,
    pub(crate) clock: SteadyClock,
}

impl AccountDb<'_> {
    /// Runs `sql` with the account bound to `?1`, and `values` bound from `?2` on.
    pub(super) fn query<T>(
        &self,
        sql: &str,
        values: &[&dyn ToSql],
        read: impl Fn(&Row<'_>) -> Result<T, StorageError>,
    ) -> Result<Vec<T>, StorageError> {
        debug_assert!(sql.contains("?1"), "this query is not bound to the account: {sql}");
        let mut statement = self.connection.prepare_cached(sql)?;
        let account: &dyn ToSql = &self.account;
        statement.query_and_then(params_from_iter([account].iter().chain(values)), read)?.collect()
    }

    /// Runs `sql` like `query`, and returns whether it produced a row.
    pub(super) fn run(&self, sql: &str, values: &[&dyn ToSql]) -> Result<bool, StorageError> {
        Ok(!self.query(sql, values, |_| Ok(()))?.is_empty())
    }

    fn entities<R: Entity>(&self, rest: &str, values: &[&dyn ToSql]) -> Result<Vec<R>, StorageError> {
        let read = |row: &Row<'_>| Ok(serde_json::from_str(&row.get::<_, String>(0)?)?);
        self.query(&format!("SELECT data FROM {} WHERE account = ?1 {rest}", R::TABLE), values, read)
    }

    pub(crate) fn get<R: Entity>(&self, id: &str) -> Result<Option<R>, StorageError> {
        Ok(self.entities("AND id = ?2", &[&id])?.pop())
    }

    /// Returns the entities whose field `key` equals `value`.
    pub(crate) fn find<R: Entity>(&self, key: &'static str, value: &str) -> Result<Vec<R>, StorageError> {
        self.entities(&format!("AND data ->> '{key}' = ?2 ORDER BY id"), &[&value])
    }

    /// Returns up to `count` entities after the id `after`. A filter whose value is `None` is ignored.
    pub(crate) fn page<R: Entity>(
        &self,
        filters: &[(&'static str, Option<&str>)],
        order: Order,
        after: Option<&str>,
        count: u32,
    ) -> Result<Vec<R>, StorageError> {
        let (beyond, direction, start) = match order {
            Order::OldestFirst => (">", "ASC", after.unwrap_or("")),
            Order::NewestFirst => ("<", "DESC", after.unwrap_or("~")),
        };
        let (mut values, mut conditions): (Vec<&dyn ToSql>, _) = (vec![&start, &count], String::new());
        for (key, value) in filters.iter().filter_map(|(key, value)| Some((key, value.as_ref()?))) {
            values.push(value);
            conditions += &format!("AND data ->> '{key}' = ?{} ", values.len() + 1);
        }
        self.entities(&format!("{conditions}AND id {beyond} ?2 ORDER BY id {direction} LIMIT ?3"), &values)
    }

    pub(crate) fn count<R: Entity>(&self) -> Result<u32, StorageError> {
        let counted =
            self.query(&format!("SELECT count(*) FROM {} WHERE account = ?1", R::TABLE), &[], |row| {
                Ok(row.get::<_, u32>(0)?)
            })?;
        Ok(counted.into_iter().sum())
    }

    pub(crate) fn put<R: Entity>(&self, entity: &R) -> Result<(), StorageError> {
        let upsert = format!(
            "INSERT INTO {} (account, id, data) VALUES (?1, ?2, ?3) \
             ON CONFLICT (id) DO UPDATE SET data = ?3 WHERE account = ?1",
            R::TABLE
        );
        self.run(&upsert, &[&entity.id(), &serde_json::to_string(entity)?]).map(drop)
    }

    pub(crate) fn remove<R: Entity>(&self, entity: &R) -> Result<(), StorageError> {
        self.run(&format!("DELETE FROM {} WHERE account = ?1 AND id = ?2", R::TABLE), &[&entity.id()])
            .map(drop)
    }

    pub(crate) fn agents(&self, after: Option<&str>, count: u32) -> Result<Vec<AgentInfo>, StorageError> {
        let select = "SELECT id FROM agents WHERE account = ?1 AND id > ?2 ORDER BY id LIMIT ?3";
        let read = |row: &Row<'_>| Ok(Tables(self.connection).agent(&row.get::<_, String>(0)?)?);
        Ok(self.query(select, &[&after.unwrap_or(""), &count], read)?.into_iter().flatten().collect())
    }
}
