//! `legate-control agents`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use legate_control::{Admin, LoginInfo, NewToken};
use serde_json::json;

use super::common::{Failure, Listing, parse_lifetime};

#[derive(Subcommand)]
pub(crate) enum AgentsCommand {
    /// Create an invitation: a token that is valid for one `legate enroll`
    ///
    /// The command writes the token to a file, and creates the agent if it is new. Give the file to the
    /// agent's admin. If the agent has several replicas that enrol, each needs its own invitation. Run the
    /// command once for each replica, and add --another from the second time on.
    Invite {
        #[command(flatten)]
        token: TokenArguments,
        /// How long the token is valid, such as 15m or 7d. The maximum is 30d
        #[arg(long, default_value = "1h", value_name = "TIME", value_parser = parse_lifetime)]
        expires_in: Duration,
    },
    /// Create a link token, which lets stateless replicas log in without enrolling
    ///
    /// The command writes the token to a file, and creates the agent if it is new. All the agent's replicas
    /// use the same token. In their agent.toml, set `token_file` to the file that holds it. When a replica
    /// connects, it proves that it has the token by signing with it, and does not send the token itself.
    ///
    /// Never give this token to an agent of version 0.1.0. That version sends the token over the network
    /// instead of signing with it.
    Add(TokenArguments),
    /// List the agents and their logins
    ///
    /// A login is a link token, an enrolled key or an invitation. Each login has a number, which
    /// `agents revoke --login` takes. A link token is marked `exposed` if an agent sends it over the network
    /// instead of signing with it, as version 0.1.0 does. A proxy may have seen an exposed token, so the
    /// server treats every link that uses the token as not authenticated. Replace an exposed token.
    List(Listing),
    /// Revoke all of an agent's logins, or one of them
    ///
    /// The links that use a revoked login close within two seconds. To let the agent back in, give it a new
    /// token.
    Revoke {
        /// The agent's id
        id: String,
        /// Revoke only the login with this number, from `agents list`
        #[arg(long, value_name = "NUMBER")]
        login: Option<i64>,
    },
}

#[derive(Args)]
pub(crate) struct TokenArguments {
    /// The agent's id: 1 to 128 letters, digits, `.`, `_` or `-`, starting with a letter or digit
    ///
    /// An agent's id is unique across all accounts.
    id: String,
    /// The file to write the token to. The file must not exist yet. The command creates it with mode 0600
    ///
    /// With `-`, the token goes to stdout.
    #[arg(long, value_name = "OUT")]
    token_file: PathBuf,
    /// If the agent is new, the account to create it in. Without this flag, the account is `default`
    ///
    /// An agent always stays in the account in which it was created.
    #[arg(long)]
    account: Option<String>,
    /// Create the token even though the agent already has an active login (a link token, an enrolled key or
    /// an invitation)
    ///
    /// Use this flag to invite each replica after the first. Also use it to create a new link token before
    /// you revoke the old token.
    #[arg(long)]
    another: bool,
}

impl TokenArguments {
    fn as_new(&self) -> NewToken<'_> {
        NewToken {
            agent: &self.id,
            account: self.account.as_deref(),
            file: &self.token_file,
            another: self.another,
        }
    }
}

impl AgentsCommand {
    pub(crate) fn run(self, mut admin: Admin) -> Result<(), Failure> {
        match self {
            Self::Invite { token, expires_in } => {
                admin.add_enrolment_token(token.as_new(), expires_in)?;
            }
            Self::Add(token) => admin.add_link_token(token.as_new())?,
            Self::Revoke { id, login } => admin.revoke(&id, login)?,
            Self::List(Listing { json: true }) => {
                writeln!(io::stdout(), "{}", json!({ "agents": admin.agents()? }))?;
            }
            Self::List(_) => {
                for agent in admin.agents()? {
                    writeln!(
                        io::stdout(),
                        "{}, of the account {}{}",
                        agent.id,
                        agent.account,
                        if agent.revoked { " (revoked)" } else { "" }
                    )?;
                    for LoginInfo { number, kind, status, created_at, fingerprint, exposed, .. } in
                        agent.logins
                    {
                        let note = if exposed && status == "active" {
                            " (exposed: its links are not authenticated)"
                        } else {
                            ""
                        };
                        writeln!(
                            io::stdout(),
                            "  login {number:<4} {kind:<9} {status:<7} {created_at} {fingerprint}{note}"
                        )?;
                    }
                }
            }
        }
        Ok(())
    }
}
