//! `legate allowlist`.

mod add;
mod explain;
mod extend;
mod import;
mod list;
mod new_rule;
mod remove;
mod replay;

use std::process::ExitCode;

use super::Directories;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List the rules and the devices
    List(list::Arguments),
    /// Add the narrowest rule that allows a URL.
    ///
    /// The command shows the rule and asks before saving it. By default, the rule allows only GET, only the
    /// URL's own path, and only the addresses that the host resolves to now.
    ///
    /// Exit status: 0 if the rule is saved or the URL is already allowed. It is 1 if you decline, or if no
    /// rule is able to allow the URL.
    Add(add::Arguments),
    /// Remove a rule or a device.
    ///
    /// Removing a deny rule widens the allowlist, so the command asks first.
    Remove(remove::Arguments),
    /// Add a list of addresses, or a CSV export, as one rule.
    ///
    /// The command shows the rule and asks before saving it. When the list changes, import it again with
    /// --name and --replace. Networks that are no longer in the list are then removed from the rule.
    Import(import::Arguments),
    /// Move a rule's expiry to a later time
    Extend(extend::Arguments),
    /// Show whether the allowlist allows a URL, and why.
    ///
    /// The command may look the host up in DNS, but it does not connect to the target. For a refused URL, it
    /// suggests the smallest change that would allow the URL.
    ///
    /// Exit status: 0 if the request is allowed, or 1 if it is refused.
    Explain(explain::Arguments),
    /// Test another allowlist against past calls, and list the calls whose verdict would change.
    ///
    /// The calls come from the audit log. For example, a call is listed if it was allowed at the time, and
    /// the other allowlist would deny it.
    ///
    /// Exit status: 0 if no verdict would change, or 1 otherwise.
    Replay(replay::Arguments),
}

impl Command {
    pub(super) async fn run(self, directories: &Directories) -> anyhow::Result<ExitCode> {
        match self {
            Self::List(arguments) => list::run(&arguments, directories),
            Self::Add(arguments) => add::run(&arguments, directories).await,
            Self::Remove(arguments) => remove::run(&arguments, directories).await,
            Self::Import(arguments) => import::run(arguments, directories).await,
            Self::Extend(arguments) => extend::run(&arguments, directories).await,
            Self::Explain(arguments) => explain::run(&arguments, directories).await,
            Self::Replay(arguments) => replay::run(&arguments, directories),
        }
    }
}
