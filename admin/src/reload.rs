//! The last step of a change: asking the running agent, if there is one, to reload its files.

use std::path::Path;

use legate_daemon::{AdminRequest, ReloadReport, RequestError, Requester, Saved, send_request};

use crate::{Directories, audit};

/// Whether the running agent enforces a file that was just saved.
pub enum Reloaded {
    /// The agent has loaded the file.
    InForce,
    /// No agent is running.
    NoAgent,
    /// The agent could not be asked, or could not load the file. The text says why.
    Unconfirmed(String),
}

impl From<RequestError> for Reloaded {
    fn from(error: RequestError) -> Self {
        match error {
            RequestError::NotRunning(_) => Self::NoAgent,
            error => Self::Unconfirmed(error.to_string()),
        }
    }
}

impl Reloaded {
    /// Returns a warning if a running agent may still enforce the old file.
    pub fn warning(&self) -> Option<String> {
        let Self::Unconfirmed(why) = self else { return None };
        Some(format!("the change is saved, but the agent has not confirmed that it is in force: {why}"))
    }
}

/// Makes the running agent reload, and waits for the reload.
pub(crate) async fn request(
    saved: Option<Saved>,
    directories: &Directories,
) -> Result<ReloadReport, RequestError> {
    let request = AdminRequest::Reload { requester: Requester { admin: audit::admin_name(), saved } };
    send_request(&directories.state_dir, &request).await
}

/// Tells the running agent which file this command has saved, and makes it reload.
pub(crate) async fn after_saving(saved: Saved, directories: &Directories) -> Reloaded {
    let file = match &saved {
        Saved::Allowlist => "allowlist.toml".into(),
        Saved::Connection(name) => format!("connections/{name}.toml"),
    };
    match request(Some(saved), directories).await {
        Ok(report) => problem_in(&report, &file).map_or(Reloaded::InForce, Reloaded::Unconfirmed),
        Err(error) => error.into(),
    }
}

/// Returns the agent's problem with `file`, which is a path within the config directory.
pub(crate) fn problem_in(report: &ReloadReport, file: &str) -> Option<String> {
    let is_about_it =
        |problem: &&String| problem.split(':').next().is_some_and(|path| Path::new(path).ends_with(file));
    report.problems.iter().find(is_about_it).cloned()
}
