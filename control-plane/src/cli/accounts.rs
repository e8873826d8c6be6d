//! `legate-control accounts` and `tokens`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use clap::Subcommand;
use legate_control::{Admin, ApiTokenRecord, NewApiToken, Scope};
use serde_json::json;

use crate::{Failure, Listing, parse_lifetime};

#[derive(Subcommand)]
pub(crate) enum AccountsCommand {
    /// Make an account
    Add {
        /// Its id
        id: String,
    },
    /// Show each account
    List(Listing),
}

#[derive(Subcommand)]
pub(crate) enum TokensCommand {
    /// Make an API token, and print its number
    Add {
        /// Whom it acts as
        consumer: String,
        /// What it may do: read, write or use, with or without `connections:`; may be repeated
        #[arg(long, required = true, value_delimiter = ',')]
        scope: Vec<Scope>,
        /// A new file to write the token to
        #[arg(long, value_name = "OUT")]
        token_file: PathBuf,
        /// The account that it acts in
        #[arg(long, default_value = Admin::DEFAULT_ACCOUNT)]
        account: String,
        /// How long the token lasts, such as 12h or 30d
        #[arg(long, default_value = "90d", value_name = "TIME", value_parser = parse_lifetime)]
        expires_in: Duration,
    },
    /// Show each token, never its value
    List(Listing),
    /// Refuse a token from its next request on
    Revoke {
        /// Its number, from `tokens list`
        number: i64,
    },
}

impl AccountsCommand {
    pub(crate) fn run(self, mut admin: Admin) -> Result<(), Failure> {
        match self {
            Self::Add { id } => admin.add_account(&id)?,
            Self::List(Listing { json: true }) => {
                writeln!(io::stdout(), "{}", json!({ "accounts": admin.accounts()? }))?
            }
            Self::List(_) => writeln!(io::stdout(), "{}", admin.accounts()?.join("\n"))?,
        }
        Ok(())
    }
}

impl TokensCommand {
    pub(crate) fn run(self, mut admin: Admin) -> Result<(), Failure> {
        match self {
            Self::Add { consumer, scope, token_file, account, expires_in } => {
                let new = NewApiToken {
                    account: &account,
                    consumer: &consumer,
                    scopes: &scope,
                    lifetime: expires_in,
                    file: &token_file,
                };
                writeln!(io::stdout(), "{}", admin.add_api_token(new)?)?;
            }
            Self::Revoke { number } => admin.revoke_api_token(number)?,
            Self::List(Listing { json: true }) => {
                writeln!(io::stdout(), "{}", json!({ "tokens": admin.api_tokens()? }))?
            }
            Self::List(_) => {
                for ApiTokenRecord { number, account, consumer, scopes, expires_at, status, .. } in
                    admin.api_tokens()?
                {
                    let scopes = Vec::from_iter(scopes.into_iter().map(Scope::as_str)).join(" ");
                    writeln!(
                        io::stdout(),
                        "{number:<4} {status:<7} until {expires_at}  {consumer} in {account}: {scopes}"
                    )?;
                }
            }
        }
        Ok(())
    }
}
