//! Pauses and resumes one instance, and tells the admin exactly what has stopped (LEGATE-SEC-005).

use anyhow::{Context, ensure};
use legate_daemon::{AdminRequest, Replica, RequestError, Status, send_request};
use legate_policy::Paused;
use legate_state::{Journal, KillSwitchFile, StateDir};
use serde_json::json;

use crate::{Directories, audit, reload};

/// The result of a pause or a resume, for the admin.
pub struct Outcome {
    /// This is false if a pause may not last, or if something else keeps jobs paused after a resume.
    pub is_effective: bool,
    /// What is paused now.
    pub message: String,
    /// The replicas that the command did not affect.
    pub warnings: Vec<String>,
}

/// Sets the kill switch of this instance, and writes the change to the audit log.
pub async fn set(wanted: Paused, directories: &Directories) -> anyhow::Result<Outcome> {
    let folder = &directories.state_dir;
    let fix = match wanted {
        Paused::All => "set `paused = \"all\"` in agent.toml, or `paused: all` in the Helm values",
        _ => "set `paused = true` in agent.toml, or `paused: true` in the Helm values",
    };
    // A missing directory is not created. With a mistyped path, that would look like success and stop
    // nothing.
    ensure!(folder.is_dir(), "{} does not exist; give the agent's --state-dir, or {fix}", folder.display());
    let state = StateDir::create(folder)?;
    if wanted != Paused::Nothing && !Journal::exists_in(&state)? {
        let message = format!(
            "nothing is paused, because no agent has run on {}; give the agent's --state-dir, or {fix}",
            folder.display()
        );
        return Ok(Outcome { is_effective: false, message, warnings: Vec::new() });
    }
    let pause = KillSwitchFile::of(&state);
    pause.set(wanted)?;
    let status = match reload::request(None, directories).await {
        Ok(_) => send_request::<Status>(folder, &AdminRequest::Status).await,
        Err(error) => Err(error),
    };
    let config = directories.config().agent().ok();
    let replica = match &status {
        Ok(status) => Some(status.replica.clone()),
        Err(_) => config.as_ref().and_then(|config| Replica::from_environment(config.replicas).ok()),
    };
    let others = replica.as_ref().and_then(Replica::others);
    let outcome = if wanted == Paused::Nothing {
        let is_paused_by_file = config.is_some_and(|config| config.paused != Paused::Nothing);
        match &status {
            Err(error @ (RequestError::Hung(_) | RequestError::Unanswered(..))) => Outcome {
                is_effective: false,
                message: format!(
                    "the pause is lifted in the state directory, but the agent has not confirmed that ({error})"
                ),
                warnings: Vec::new(),
            },
            _ => resumed(is_paused_by_file, status.is_ok_and(|status| status.paused), others),
        }
    } else {
        let mut outcome = match &status {
            Ok(status) => paused(pause.get(), status.replica.state_lasts, fix),
            Err(error) => Outcome {
                is_effective: false,
                message: format!(
                    "the pause is saved for the next agent that starts here, but none has confirmed it ({error}); to be sure, {fix}"
                ),
                warnings: Vec::new(),
            },
        };
        outcome
            .warnings
            .extend(others.map(|others| format!("not stopped: {others}. To stop every replica, {fix}")));
        outcome
    };
    let facts = json!({ "paused": wanted != Paused::Nothing, "reads_paused": pause.get() == Paused::All });
    let audited = audit::write(directories, "pause", facts).await;
    audited.with_context(|| format!("{}; but the audit log has no line for this", outcome.message))?;
    Ok(outcome)
}

fn paused(now: Paused, state_lasts: bool, fix: &str) -> Outcome {
    let jobs = if now == Paused::All { "reads and writes" } else { "writes" };
    let message = match (state_lasts, now) {
        (false, _) => format!(
            "this pause will not hold: {jobs} stop here only until the pod is replaced, because its state directory is not persistent; {fix}"
        ),
        (true, Paused::All) => format!("{jobs} are paused on this instance, until `legate resume`"),
        (true, _) => format!("{jobs} are paused on this instance, until `legate resume`; reads still run"),
    };
    Outcome { is_effective: state_lasts, message, warnings: Vec::new() }
}

fn resumed(is_paused_by_file: bool, is_still_paused: bool, others: Option<String>) -> Outcome {
    let message = match (is_paused_by_file, is_still_paused) {
        (true, _) => "writes stay paused, since agent.toml sets `paused`",
        (false, true) => {
            "writes stay paused while agent.toml or the allowlist is broken; `legate check` shows where"
        }
        (false, false) => "writes may run again",
    };
    let warnings = others.map(|others| format!("a pause that was made on {others} is still in force there"));
    Outcome {
        is_effective: !is_paused_by_file && !is_still_paused,
        message: message.into(),
        warnings: Vec::from_iter(warnings),
    }
}

/// Returns what `legate pause` has stopped. The `paused` setting of `agent.toml` is ignored.
pub(crate) fn by_command(directories: &Directories) -> Paused {
    let folder = &directories.state_dir;
    let state = folder.is_dir().then(|| StateDir::create(folder).ok()).flatten();
    state.map_or(Paused::Nothing, |state| KillSwitchFile::of(&state).get())
}
