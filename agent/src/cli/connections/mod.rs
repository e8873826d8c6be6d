//! `legate connections`.

mod add;
mod answers;
mod approve;
mod link;
mod show;
mod test;
mod tools;
mod transfer;
mod withdraw;

use std::process::ExitCode;

use legate_admin::Catalog;

use super::Directories;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List every connection and proposal, with its status
    List {
        /// Print the list as JSON
        #[arg(long)]
        json: bool,
    },
    /// Describe what a connection, or its pending proposal, allows.
    ///
    /// For a proposal, the output ends with the command that approves it.
    Show(show::Show),
    /// Show what a proposal would change, field by field
    Diff(show::Arguments),
    /// Review a proposal, approve it, and write the connection's file.
    ///
    /// The command asks you to confirm each sensitive item separately, such as where a secret may be sent.
    /// Without a terminal the command cannot ask, so give --digest, and one --confirm for each item.
    /// `legate connections show` prints these flags.
    Approve(approve::Approve),
    /// Add a connection to any HTTP API, or to a provider that Legate knows.
    ///
    /// To describe an HTTP API yourself, give a name, --origin, --kind, --secret and --path. With an OpenAPI
    /// document, give --openapi instead of --path. The command shows the connection, offers to add the
    /// allowlist rule that the connection needs, and ends with a test call.
    ///
    /// To update the connection's actions from a newer OpenAPI document, run the command again. Any edits
    /// that you made to the connection's file are kept.
    ///
    /// A provider is a built-in template for a well-known product, such as Grafana. To list the providers,
    /// run the command without a name. If you add a provider with --yes, the command skips the allow rule and
    /// the test. To include those two steps, also give --address or --via-proxy.
    ///
    /// Exit status: 0 if the connection is saved, even if its test fails. It is 1 if you decline, or if a file is
    /// read-only.
    Add(Box<add::Arguments>),
    /// Reject a proposal.
    ///
    /// An approved connection of the same name stays in use. The platform cannot send the same proposal
    /// again, but it can propose something else under that name.
    Reject {
        /// The connection's name
        name: String,
        /// Reject the proposal only if it still has this digest (the hash that `show` printed)
        #[arg(long)]
        digest: Option<String>,
    },
    /// Stop a connection, and refuse any further proposal under its name.
    ///
    /// The connection's secrets stay in their store.
    Revoke {
        /// The connection's name
        name: String,
    },
    /// Get and store a connection's credential, by an OAuth sign-in or with a setup token.
    ///
    /// For a connection of the kind `oauth2_auth_code`, the command prints a URL at which you sign in with a
    /// browser. For a SimpleFIN connection, the command reads a one-time setup token from standard input, and
    /// exchanges the token for the credential. The credential is never shown.
    Link(link::Arguments),
    /// Make a connection's test call.
    ///
    /// In the connection's file, the key `test` says what to call: either a path, or an action of the class
    /// `read`. The running agent makes the call. If no agent is running, the command says so and makes the
    /// call itself, with your own user's rights.
    ///
    /// Exit status: 0, or 1 if the call fails.
    Test(test::Arguments),
    /// List an MCP server's tools, and compare them with the definitions that you pinned.
    ///
    /// Exit status: 0, or 1 if a pinned tool has changed or is no longer listed.
    Tools(tools::Tools),
    /// Approve tools of an MCP server, with their current definitions.
    ///
    /// If the server later changes a tool's definition, the tool is turned off until you pin it again.
    Pin(tools::Pin),
    /// Remove the pins of MCP tools, so that jobs can no longer call them
    Unpin(tools::Unpin),
    /// Print approved connections as JSON, to import on another agent.
    ///
    /// The output holds secret references, but no secrets. The other agent imports each connection as a
    /// proposal, so the output leaves out any setting that a proposal cannot contain, such as standing
    /// approvals. It also leaves out MCP, EVM and PostgreSQL connections.
    Export {
        /// The connections to export [default: all]
        names: Vec<String>,
    },
    /// Import connections from a JSON file, as proposals.
    ///
    /// The command reads two formats: the output of `legate connections export`, and the "connection
    /// requirement" format, which is described on the manual's Proposals page. An import grants nothing until
    /// you approve each proposal.
    ///
    /// Exit status: 0, or 1 if any entry in the file was not imported.
    Import {
        /// The JSON file to import
        file: std::path::PathBuf,
    },
}

impl Command {
    pub(super) async fn run(self, directories: &Directories) -> anyhow::Result<ExitCode> {
        match self {
            Self::List { json } => Ok(show::list(&Catalog::open(directories)?, json)),
            Self::Show(arguments) => show::show(&arguments, directories),
            Self::Diff(arguments) => show::diff(&arguments, directories),
            Self::Approve(arguments) => approve::approve(arguments, directories).await,
            Self::Add(arguments) => add::run(*arguments, directories).await,
            Self::Reject { name, digest } => withdraw::reject(&name, digest.as_deref(), directories).await,
            Self::Revoke { name } => withdraw::revoke(&name, directories).await,
            Self::Link(arguments) => link::run(arguments, directories).await,
            Self::Test(arguments) => test::run(arguments, directories).await,
            Self::Tools(arguments) => tools::list(arguments, directories).await,
            Self::Pin(arguments) => tools::pin(arguments, directories).await,
            Self::Unpin(arguments) => tools::unpin(arguments, directories).await,
            Self::Export { names } => transfer::export(&names, directories),
            Self::Import { file } => transfer::import(&file, directories).await,
        }
    }
}
