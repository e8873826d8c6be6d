//! Accounts and their API tokens.

use std::path::Path;
use std::time::Duration;

use legate_protocol::random_secret;
use zeroize::Zeroizing;

use super::Admin;
use crate::agent_id::AgentId;
use crate::token::TokenHash;
use crate::{ApiTokenRecord, Error, Scope, directory, limits, names};

/// An API token to be made.
#[derive(Clone, Copy, Debug)]
pub struct NewApiToken<'a> {
    /// The account that it acts in.
    pub account: &'a str,
    /// Whom it acts as.
    pub consumer: &'a str,
    /// What it may do.
    pub scopes: &'a [Scope],
    /// Up to 366 days.
    pub lifetime: Duration,
    /// A new file to write it to. Only its hash is kept.
    pub file: &'a Path,
}

pub(super) fn no_account() -> Error {
    Error::refused("there is no such account", "`legate-control accounts add` makes one.")
}

impl Admin {
    /// The account that every directory starts with.
    pub const DEFAULT_ACCOUNT: &str = "default";

    /// Every account's id, in order.
    pub fn accounts(&mut self) -> Result<Vec<String>, Error> {
        self.database.read(|tables| tables.accounts())
    }

    /// Makes an account.
    pub fn add_account(&mut self, id: &str) -> Result<(), Error> {
        let remedy = "Use 1 to 128 letters, digits, `.`, `_` or `-`, starting with a letter or digit.";
        AgentId::parse(id).ok_or_else(|| Error::refused("that cannot be an account's id", remedy))?;
        let is_new = self.database.write(|tables| tables.add_account(id))?;
        is_new
            .then_some(())
            .ok_or_else(|| Error::refused(format!("the account {id} exists"), "Choose another id."))
    }

    /// Every API token, oldest first.
    pub fn api_tokens(&mut self) -> Result<Vec<ApiTokenRecord>, Error> {
        self.database.read(|tables| tables.api_tokens())
    }

    /// Makes an API token, and returns its number.
    pub fn add_api_token(&mut self, new: NewApiToken<'_>) -> Result<i64, Error> {
        if !(Duration::from_secs(1)..=limits::LONGEST_RIGHT).contains(&new.lifetime) {
            return Err(Error::refused(
                "an API token lasts from a second to 366 days",
                "Choose a time between those.",
            ));
        }
        if new.scopes.is_empty() || !names::is_consumer(new.consumer) {
            return Err(Error::refused("a token needs a scope and a consumer", names::CONSUMER_RULE));
        }
        // The prefix lets scanners find one that has leaked.
        let token = Zeroizing::new(["legate_api_", &random_secret()].concat());
        directory::create_private_files(&[(new.file, &token)])?;
        let added = self.database.try_write(|tables| match tables.has_account(new.account)? {
            true => tables
                .add_api_token(
                    new.account,
                    new.consumer,
                    &TokenHash::of(&token).to_text(),
                    new.scopes,
                    new.lifetime.as_secs() as i64,
                )
                .map(Ok),
            false => Ok(Err(no_account())),
        });
        added.inspect_err(|_| drop(std::fs::remove_file(new.file)))
    }

    /// It fails from its next request on.
    pub fn revoke_api_token(&mut self, number: i64) -> Result<(), Error> {
        let is_known = self.database.write(|tables| tables.revoke_api_token(number))?;
        is_known.then_some(()).ok_or_else(|| {
            Error::refused(format!("there is no token {number}"), "`legate-control tokens list` shows them.")
        })
    }
}
