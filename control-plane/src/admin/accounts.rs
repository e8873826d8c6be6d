//! Accounts and their API tokens.

use std::path::Path;
use std::time::Duration;

use legate_protocol::random_secret;
use zeroize::Zeroizing;

use super::Admin;
use crate::agent_id::AgentId;
use crate::error::Error;
use crate::store::{ApiTokenInfo, Scope};
use crate::token::TokenHash;
use crate::{directory, limits, names};

/// The settings of a new API token.
#[derive(Clone, Copy, Debug)]
pub struct NewApiToken<'a> {
    /// The account that the token belongs to.
    pub account: &'a str,
    /// The consumer that the token acts as.
    pub consumer: &'a str,
    /// What the token may do.
    pub scopes: &'a [Scope],
    /// How long the token is valid, up to 366 days.
    pub lifetime: Duration,
    /// The file to write the token to. It must not exist. The database stores only the token's hash.
    pub file: &'a Path,
}

pub(super) fn no_account() -> Error {
    Error::refused("there is no such account", "Create it with `legate-control accounts add`.")
}

impl Admin {
    /// The account that every directory starts with.
    pub const DEFAULT_ACCOUNT: &str = "default";

    /// Returns every account's id, in order.
    pub fn accounts(&mut self) -> Result<Vec<String>, Error> {
        self.database.read(|tables| tables.accounts())
    }

    /// Creates an account.
    pub fn add_account(&mut self, id: &str) -> Result<(), Error> {
        let fix = "Use 1 to 128 letters, digits, `.`, `_` or `-`, starting with a letter or digit.";
        AgentId::parse(id).ok_or_else(|| Error::refused("that is not a valid account id", fix))?;
        let is_new = self.database.write(|tables| tables.add_account(id))?;
        is_new
            .then_some(())
            .ok_or_else(|| Error::refused(format!("the account {id} already exists"), "Choose another id."))
    }

    /// Returns every API token, oldest first.
    pub fn api_tokens(&mut self) -> Result<Vec<ApiTokenInfo>, Error> {
        self.database.read(|tables| tables.api_tokens())
    }

    /// Creates an API token, and returns its number.
    pub fn add_api_token(&mut self, new: NewApiToken<'_>) -> Result<i64, Error> {
        if !(Duration::from_secs(1)..=limits::MAX_ACCESS_LIFETIME).contains(&new.lifetime) {
            return Err(Error::refused(
                "an API token's lifetime must be from 1 second to 366 days",
                "Choose an --expires-in within that range.",
            ));
        }
        if new.scopes.is_empty() || !names::is_consumer(new.consumer) {
            return Err(Error::refused(
                "a token needs at least one scope and a valid consumer",
                names::CONSUMER_RULE,
            ));
        }
        // The prefix lets secret scanners recognise a leaked token.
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

    /// Revokes an API token. Its next request fails.
    pub fn revoke_api_token(&mut self, number: i64) -> Result<(), Error> {
        let is_known = self.database.write(|tables| tables.revoke_api_token(number))?;
        is_known.then_some(()).ok_or_else(|| {
            Error::refused(
                format!("there is no token {number}"),
                "`legate-control tokens list` shows the numbers.",
            )
        })
    }
}
