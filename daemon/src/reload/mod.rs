//! Reloads changed files while the agent runs (LEGATE-SEC-015).

mod policy_line;
mod scan;
mod watch;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use legate_executor::{Alert, Executor, PausedByFiles};
use legate_policy::{AgentConfig, AgentRestrictions, ConfigDir, NotifyEvent, Policy, Problem, Unsettled};
use legate_protocol::PublicKey;
use legate_state::{Pins, StateDir};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

pub use self::policy_line::{Requester, Saved};
use self::scan::Scanner;
use self::watch::POLL_INTERVAL;
pub(crate) use self::watch::Watch;
use crate::login::control_plane_keys;
use crate::sandbox::check_config_is_outside;

/// The result of the last reload.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReloadReport {
    /// The digest of the policy in force.
    pub digest: String,
    /// When the policy in force last changed.
    pub changed_at: Timestamp,
    /// The problems that keep edits on the disk from taking effect.
    pub problems: Vec<String>,
    /// Whether `agent.toml` has a change that needs a restart. Only `keys` and `paused` are reloaded.
    pub needs_restart: bool,
    /// Whether a problem is in `agent.toml` or the allowlist, which pauses writes.
    pub stops_writes: bool,
}

impl ReloadReport {
    /// Describes each problem that needs an admin, in one line.
    pub fn attention(&self) -> impl Iterator<Item = String> {
        let restart =
            self.needs_restart.then(|| "agent.toml has changed; restart the agent to put it in force".into());
        self.problems.iter().map(|problem| format!("not in force: {problem}")).chain(restart)
    }

    fn log_changes(&self, before: &Self) {
        for problem in self.problems.iter().filter(|problem| !before.problems.contains(problem)) {
            tracing::error!("an edit is not in force: {problem}");
        }
        if self.stops_writes && !before.stops_writes {
            tracing::warn!("writes are paused until agent.toml and the allowlist load again");
        }
        if self.needs_restart && !before.needs_restart {
            tracing::warn!(
                "agent.toml has changed, but only `keys` and `paused` are reloaded; restart the agent"
            );
        }
    }
}

pub(crate) struct Reloader {
    state: StateDir,
    /// The folders that the agent may write. The agent loads no policy file from them.
    writable: Vec<PathBuf>,
    config: Arc<AgentConfig>,
    keys: tokio::sync::watch::Sender<Vec<PublicKey>>,
    /// The reloader notifies this when the inventory may have changed.
    pub(crate) inventory_changed: Arc<Notify>,
    executor: Arc<Executor>,
    report: Mutex<ReloadReport>,
    /// This lock is held for a whole reload, so that the watcher always knows what was last read.
    progress: tokio::sync::Mutex<Progress>,
}

struct Progress {
    watch: Watch,
    problems: Vec<Problem>,
    /// This is `Some` while a change has no audit line yet. The inner value is the admin who asked for the
    /// reload.
    unrecorded: Option<Option<Requester>>,
}

/// What a reload found on the disk.
struct Files {
    policy: Policy,
    problems: Vec<Problem>,
    unreadable_pins: Option<String>,
    /// The content of `agent.toml`, or `None` if the file was not read.
    agent: Option<Result<AgentConfig, AgentRestrictions>>,
}

impl Files {
    fn read(directory: &ConfigDir, config: &AgentConfig, executor: &Executor, unsettled: &Unsettled) -> Self {
        let (policy, mut problems) = directory.reload(config, &executor.policy(), unsettled);
        let agent = (!unsettled.keeps(&directory.agent_file())).then(|| {
            let loaded = (!unsettled.contains(&directory.agent_file())).then(|| directory.agent());
            let loaded = loaded.and_then(|loaded| loaded.map_err(|problem| problems.push(problem)).ok());
            loaded.ok_or_else(|| directory.agent_restrictions())
        });
        let unreadable_pins = executor.services().pins.refresh().err().map(|error| error.to_string());
        Self { policy, problems, unreadable_pins, agent }
    }
}

impl Reloader {
    pub(crate) fn new(
        watch: Watch,
        state: StateDir,
        writable: Vec<PathBuf>,
        config: Arc<AgentConfig>,
        executor: Arc<Executor>,
    ) -> Self {
        let report = ReloadReport {
            digest: executor.policy().digest(),
            changed_at: Timestamp::now(),
            problems: Vec::new(),
            needs_restart: false,
            stops_writes: false,
        };
        Self {
            state,
            writable,
            inventory_changed: Arc::default(),
            keys: control_plane_keys(&config),
            config,
            executor,
            report: report.into(),
            progress: Progress { watch, problems: Vec::new(), unrecorded: Some(None) }.into(),
        }
    }

    pub(crate) fn report(&self) -> ReloadReport {
        self.report.lock().clone()
    }

    /// Returns the control plane's keys, as last read from `agent.toml`.
    pub(crate) fn keys(&self) -> tokio::sync::watch::Receiver<Vec<PublicKey>> {
        self.keys.subscribe()
    }

    /// Writes the audit line for the policy that the agent starts with.
    pub(crate) async fn record_start(&self) {
        let mut progress = self.progress.lock().await;
        progress.watch.recheck_unseen(&self.executor.policy(), Instant::now());
        self.record(&mut progress).await;
    }

    /// Reloads whenever a changed file is ready to be read, or `asked` is notified.
    pub(crate) async fn follow(&self, asked: &Notify) {
        loop {
            if tokio::time::timeout(POLL_INTERVAL, asked.notified()).await.is_ok() {
                self.reload_now(None).await;
            }
            let mut progress = self.progress.lock().await;
            let snapshot = progress.watch.snapshot(Scanner::scan).await;
            if let Some(unsettled) = snapshot.and_then(|now| progress.watch.observe(now, Instant::now())) {
                self.reload(&mut progress, Some(unsettled), None).await;
            } else if progress.unrecorded.is_some()
                && self.executor.services().audit.status().failure.is_none()
            {
                self.record(&mut progress).await;
            }
        }
    }

    /// Reads every file, and returns once the outcome is in force.
    pub(crate) async fn reload_now(&self, requester: Option<Requester>) -> ReloadReport {
        let mut progress = self.progress.lock().await;
        if let Some(snapshot) = progress.watch.snapshot(Scanner::scan_all).await {
            progress.watch.reset(snapshot);
        }
        self.reload(&mut progress, None, requester).await;
        self.report()
    }

    /// Reads files, and puts the result in force. With `unsettled`, it reads only the files that have changed or are
    /// broken, except for those that are listed there. Otherwise it reads every file.
    async fn reload(
        &self,
        progress: &mut Progress,
        unsettled: Option<Unsettled>,
        requester: Option<Requester>,
    ) {
        let (directory, config, executor) =
            (progress.watch.directory.clone(), self.config.clone(), self.executor.clone());
        let (reads_all, mut unsettled) = (unsettled.is_none(), unsettled.unwrap_or_default());
        let broken = progress.problems.iter().map(|problem| &problem.file);
        let changed = progress.watch.ready.iter().chain(broken).cloned().collect();
        // A file that is not read again keeps its earlier problems.
        let mut kept_problems = progress.problems.clone();
        kept_problems.retain(|problem| unsettled.recent.contains(&problem.file));
        let writable = self.writable.clone();
        let read = tokio::task::spawn_blocking(move || {
            let unsafe_files = check_config_is_outside(&directory, &writable).err();
            unsettled.refused.extend(unsafe_files.into_iter().flat_map(|problems| problems.0));
            let all = reads_all.then(|| Files::read(&directory, &config, &executor, &unsettled));
            // A lack of file descriptors must not stop the connections whose files have not changed.
            all.filter(|files| !files.problems.iter().any(Problem::is_temporary)).unwrap_or_else(|| {
                Files::read(
                    &directory,
                    &config,
                    &executor,
                    &Unsettled { changed: Some(changed), ..unsettled },
                )
            })
        });
        let Ok(Files { policy, problems, unreadable_pins, agent }) = read.await else { return };
        progress.watch.ready.clear();
        let of_pins = unreadable_pins.clone().map(|message| Problem {
            file: Pins::file_in(self.state.path()),
            line: None,
            message,
        });
        for problem in problems.iter().chain(&of_pins).filter(|problem| problem.is_temporary()) {
            progress.watch.retry(problem.file.clone(), Instant::now());
        }
        progress.problems = [problems, kept_problems].concat();
        progress.watch.recheck_unseen(&policy, Instant::now());

        let main_files = [progress.watch.directory.agent_file(), progress.watch.directory.allowlist_file()];
        let stops_writes = progress.problems.iter().any(|problem| main_files.contains(&problem.file));
        let is_unreadable = progress
            .problems
            .iter()
            .any(|problem| main_files.contains(&problem.file) && problem.is_temporary());
        let (before, digest) = (self.report(), policy.digest());
        let has_new_settings = self.apply_settings(agent.as_ref(), stops_writes, is_unreadable);
        self.executor.replace_policy(policy);
        self.inventory_changed.notify_one();
        let report = ReloadReport {
            changed_at: if digest == before.digest { before.changed_at } else { Timestamp::now() },
            digest,
            problems: progress.problems.iter().map(ToString::to_string).chain(unreadable_pins).collect(),
            needs_restart: match &agent {
                Some(Ok(now)) => now.needs_restart_since(&self.config),
                _ => before.needs_restart,
            },
            stops_writes,
        };
        *self.report.lock() = report.clone();

        report.log_changes(&before);
        // The message is left out, because it may quote part of the file.
        for problem in
            progress.problems.iter().filter(|problem| !before.problems.contains(&problem.to_string()))
        {
            let subject = problem.file.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let details = Vec::from_iter(problem.line.map(|line| ("line", line.to_string())));
            (self.executor.services().alert)(Alert { event: NotifyEvent::BrokenFile, subject, details });
        }
        if report.digest != before.digest || report.problems != before.problems || has_new_settings {
            tracing::info!(
                digest = report.digest,
                problems = report.problems.len(),
                "the policy was reloaded"
            );
            progress.unrecorded = Some(requester);
            self.record(progress).await;
        }
    }

    /// Applies `paused` and `keys`, and returns whether either has changed. A broken file can only pause more
    /// or remove keys.
    fn apply_settings(
        &self,
        agent: Option<&Result<AgentConfig, AgentRestrictions>>,
        is_broken: bool,
        is_unreadable: bool,
    ) -> bool {
        let (paused, mut keys) = (self.executor.kill_switch().by_files().setting, self.keys.borrow().clone());
        let setting = match agent {
            Some(Ok(now)) => {
                // If the URL has changed, the keys are for another control plane and must wait for the
                // restart.
                if now.control_plane.url == self.config.control_plane.url {
                    keys = now.control_plane.keys.to_vec();
                }
                now.paused
            }
            Some(Err(readable)) => {
                keys.retain(|key| readable.keys.as_ref().is_none_or(|listed| listed.contains(key)));
                paused.max(readable.paused)
            }
            None => paused,
        };
        self.executor.update_kill_switch(PausedByFiles { setting, is_broken, is_unreadable });
        self.keys.send_if_modified(|old| std::mem::replace(old, keys.clone()) != keys) || setting != paused
    }

    async fn record(&self, progress: &mut Progress) {
        let Some(requester) = &progress.unrecorded else { return };
        let keys = self.keys.borrow().clone();
        match policy_line::write(&self.executor, &self.state, &self.report(), keys, requester.clone()).await {
            Ok(()) => progress.unrecorded = None,
            Err(error) => tracing::error!("the change of policy is not in the audit log yet: {error}"),
        }
    }
}
