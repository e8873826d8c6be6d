//! `legate-control accounts` and `tokens`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use clap::Subcommand;
use legate_control::{Admin, ApiTokenInfo, NewApiToken, Scope};
use serde_json::json;

use super::common::{Failure, Listing, parse_lifetime};

#[derive(Subcommand)]
pub(crate) enum AccountsCommand {
    /// Create an account
    ///
    /// An account owns agents, connections, grants and API tokens. The account `default` exists from the
    /// start.
    Add {
        /// The account's id: 1 to 128 letters, digits, `.`, `_` or `-`, starting with a letter or digit
        id: String,
    },
    /// List the accounts
    List(Listing),
    /// Delete an account and everything that it owns
    ///
    /// This deletes the account's tokens, agents, connections, grants, history and events, and cannot be undone. The links
    /// of its agents close within two seconds.
    Delete {
        /// The account's id
        id: String,
        /// Confirm the deletion
        #[arg(long, required = true)]
        yes: bool,
    },
}

#[derive(Subcommand)]
pub(crate) enum TokensCommand {
    /// Create an API token, write it to a file, and print its number
    ///
    /// The token belongs to one account and acts as one consumer (a person, a workflow or an AI model). The
    /// control plane stores only the token's hash, so the token cannot be shown again. Use the number to
    /// revoke the token.
    Add {
        /// The consumer that the token acts as: 1 to 128 letters, digits and `. _ - : @ /`
        consumer: String,
        /// What the token may do: `read`, `write`, `use` or `operator`, separated by commas
        ///
        /// With `read`, the token can view the account's connections, grants, webhooks, monitors, agents,
        /// history and events. With `write`, it can create, change and delete connections, grants, webhooks
        /// and monitors. With `use`, it can call the tools that were granted to its consumer. With
        /// `operator`, it can manage every account.
        ///
        /// Give a consumer only `use`. A token with both `write` and `use` can act for any consumer, and can
        /// run jobs without a grant.
        ///
        /// You can repeat the flag, and you can write a scope's full name, such as `connections:read`.
        #[arg(long, required = true, value_delimiter = ',')]
        scope: Vec<Scope>,
        /// The file to write the token to. The file must not exist yet. The command creates it with mode 0600
        ///
        /// With `-`, the token goes to stdout, and its number goes to stderr.
        #[arg(long, value_name = "OUT")]
        token_file: PathBuf,
        /// The account that the token belongs to
        #[arg(long, default_value = Admin::DEFAULT_ACCOUNT)]
        account: String,
        /// How long the token is valid, such as 12h or 30d. The maximum is 366d
        #[arg(long, default_value = "90d", value_name = "TIME", value_parser = parse_lifetime)]
        expires_in: Duration,
    },
    /// List the API tokens
    ///
    /// Shows each token's number, status, expiry, consumer, account and scopes. It never shows a token's
    /// value.
    List(Listing),
    /// Revoke an API token
    ///
    /// The token's next request is refused.
    Revoke {
        /// The token's number, from `tokens list`
        number: i64,
    },
}

impl AccountsCommand {
    pub(crate) fn run(self, mut admin: Admin) -> Result<(), Failure> {
        match self {
            Self::Add { id } => admin.add_account(&id)?,
            Self::Delete { id, .. } => admin.delete_account(&id)?,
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
                let number = admin.add_api_token(new)?;
                if token_file.as_os_str() == Admin::STANDARD_OUTPUT {
                    writeln!(io::stderr(), "the token's number is {number}")?;
                } else {
                    writeln!(io::stdout(), "{number}")?;
                }
            }
            Self::Revoke { number } => admin.revoke_api_token(number)?,
            Self::List(Listing { json: true }) => {
                writeln!(io::stdout(), "{}", json!({ "tokens": admin.api_tokens()? }))?
            }
            Self::List(_) => {
                for ApiTokenInfo { number, account, consumer, scopes, expires_at, status, .. } in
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
