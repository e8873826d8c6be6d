//! Putting changed files in force while the agent runs (LEGATE-SEC-015).

mod watch;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use legate_executor::Executor;
use legate_policy::{AgentConfig, ConfigDir, Unsettled};
use legate_protocol::PublicKey;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Notify;
pub(crate) use watch::Watch;

use self::watch::{POLL_EVERY, Snapshot};
use crate::login::plane_keys;

/// How the last reload went.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) digest: String,
    pub(crate) changed_at: Timestamp,
    /// What is on the disk but not in force.
    pub(crate) problems: Vec<String>,
    /// Of `agent.toml`, only `keys` and `paused` are read again after the start.
    pub(crate) needs_restart: bool,
}

impl Report {
    pub(crate) fn attention(&self) -> impl Iterator<Item = String> {
        let restart =
            self.needs_restart.then(|| "agent.toml has changed; restart the agent to put it in force".into());
        self.problems.iter().map(|problem| format!("not in force: {problem}")).chain(restart)
    }
}

pub(crate) struct Reloader {
    directory: ConfigDir,
    pins_file: PathBuf,
    config: Arc<AgentConfig>,
    keys: tokio::sync::watch::Sender<Vec<PublicKey>>,
    /// Notified when the inventory may have changed.
    pub(crate) news: Arc<Notify>,
    executor: Arc<Executor>,
    report: Mutex<Report>,
    one_at_a_time: tokio::sync::Mutex<()>,
}

impl Reloader {
    pub(crate) fn new(
        directory: ConfigDir,
        pins_file: PathBuf,
        config: Arc<AgentConfig>,
        executor: Arc<Executor>,
    ) -> Self {
        let report = Report {
            digest: executor.policy().digest(),
            changed_at: Timestamp::now(),
            problems: Vec::new(),
            needs_restart: false,
        };
        Self {
            directory,
            pins_file,
            news: Arc::default(),
            keys: plane_keys(&config),
            config,
            executor,
            report: report.into(),
            one_at_a_time: ().into(),
        }
    }

    pub(crate) fn report(&self) -> Report {
        self.report.lock().clone()
    }

    /// The plane's keys, as `agent.toml` last gave them.
    pub(crate) fn keys(&self) -> tokio::sync::watch::Receiver<Vec<PublicKey>> {
        self.keys.subscribe()
    }

    /// Reloads whenever a file has changed and settled, or `asked` is notified.
    pub(crate) async fn follow(&self, mut watch: Watch, asked: &Notify) {
        self.audit_policy().await;
        loop {
            if tokio::time::timeout(POLL_EVERY, asked.notified()).await.is_ok() {
                self.reload(Unsettled::default()).await;
            }
            let (directory, pins_file) = (self.directory.clone(), self.pins_file.clone());
            let snapshot = tokio::task::spawn_blocking(move || Snapshot::take(&directory, pins_file)).await;
            if let Some(unsettled) =
                snapshot.ok().and_then(|snapshot| watch.observe(snapshot, Instant::now()))
            {
                self.reload(unsettled).await;
            }
        }
    }

    /// Reads every file but the `unsettled` ones, and returns once the outcome is in force.
    pub(crate) async fn reload(&self, unsettled: Unsettled) -> Report {
        let _alone = self.one_at_a_time.lock().await;
        let (directory, config, executor) =
            (self.directory.clone(), self.config.clone(), self.executor.clone());
        // A file that is not read again is as broken as it was.
        let mut standing = self.report().problems;
        standing.retain(|problem| {
            unsettled.recent.iter().any(|file| problem.starts_with(&format!("{}:", file.display())))
        });
        let read = tokio::task::spawn_blocking(move || {
            let (policy, mut problems) = directory.reload(&config, &executor.policy(), &unsettled);
            let reread = (!unsettled.contains(&directory.agent_file())).then(|| directory.agent());
            let reread = reread.and_then(|read| read.map_err(|problem| problems.push(problem)).ok());
            let unreadable_pins = executor.services().pins.refresh().err().map(|error| error.to_string());
            let problems: Vec<_> =
                problems.iter().map(ToString::to_string).chain(unreadable_pins).chain(standing).collect();
            (policy, problems, reread)
        });
        let Ok((policy, problems, reread)) = read.await else { return self.report() };

        let (before, digest) = (self.report(), policy.digest());
        self.executor.replace_policy(policy);
        let changed_at = if digest == before.digest { before.changed_at } else { Timestamp::now() };
        let needs_restart =
            reread.as_ref().map_or(before.needs_restart, |now| now.needs_restart_since(&self.config));
        let has_new_settings =
            reread.is_some_and(|now| self.follow_keys(&now) | self.executor.set_paused_by_config(now.paused));
        if self.executor.is_paused() {
            self.executor.waiting().clear();
        }
        self.news.notify_one();
        let report = Report { digest, changed_at, problems, needs_restart };
        *self.report.lock() = report.clone();

        for problem in report.problems.iter().filter(|problem| !before.problems.contains(problem)) {
            tracing::error!("an edit is not in force: {problem}");
        }
        if report.needs_restart && !before.needs_restart {
            tracing::warn!(
                "agent.toml has changed, and all of it but `keys` and `paused` is read only at the start; restart the agent"
            );
        }
        if report.digest != before.digest || report.problems != before.problems || has_new_settings {
            tracing::info!(
                digest = report.digest,
                problems = report.problems.len(),
                "the policy was reloaded"
            );
            self.audit_policy().await;
        }
        report
    }

    /// Says whether they changed. Keys that are meant for another control plane wait for the restart.
    fn follow_keys(&self, now: &AgentConfig) -> bool {
        let (plane, keys) = (&now.control_plane, now.control_plane.keys.to_vec());
        plane.url == self.config.control_plane.url
            && self.keys.send_if_modified(|old| std::mem::replace(old, keys.clone()) != keys)
    }

    async fn audit_policy(&self) {
        let (report, policy) = (self.report(), self.executor.policy());
        let connections: Vec<_> = policy.connections().map(|connection| connection.name.as_str()).collect();
        let facts = json!({ "digest": report.digest, "connections": connections, "paused": self.executor.is_paused(), "keys": *self.keys.borrow(), "problems": report.problems.len() });
        if let Err(error) = self.executor.services().audit.note("policy", &facts).await {
            tracing::error!("the change of policy is missing from the audit record: {error}");
        }
    }
}
