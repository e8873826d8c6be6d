//! The files of one agent installation.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

use crate::process::command;
use crate::{Output, Process, binary};

/// One agent's config and state directories, in a temporary folder. Its methods edit the files, run `legate`
/// commands on them and read the audit log.
pub struct Site {
    root: TempDir,
    /// Extra environment variables for every command.
    pub env: Vec<(String, String)>,
}

impl Default for Site {
    fn default() -> Self {
        Self { root: TempDir::new().unwrap(), env: Vec::new() }
    }
}

impl Site {
    /// Returns the path of `file`, which is relative to the config directory.
    pub fn path(&self, file: &str) -> PathBuf {
        self.root.path().join("config").join(file)
    }

    pub fn state_dir(&self) -> PathBuf {
        self.root.path().join("state")
    }

    /// Writes a file atomically, so that a running agent never sees half of it.
    pub fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        let (path, draft) = (self.path(file), self.root.path().join("draft"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, content).unwrap();
        fs::rename(draft, path).unwrap();
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap()
    }

    pub fn append(&self, file: &str, text: &str) {
        self.write(file, format!("{}\n{text}\n", self.read(file)));
    }

    pub fn replace(&self, file: &str, old: &str, new: &str) {
        let text = self.read(file);
        crate::assert_contains(&text, old);
        self.write(file, text.replacen(old, new, 1));
    }

    pub fn set_env(&mut self, name: &str, value: impl ToString) {
        self.env.push((name.to_owned(), value.to_string()));
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = command(binary("legate"));
        command.env("LEGATE_CONFIG_DIR", self.path("")).env("LEGATE_STATE_DIR", self.state_dir());
        command.envs(self.env.iter().cloned()).args(arguments);
        command
    }

    pub async fn legate(&self, arguments: &[&str]) -> Output {
        Output::of(&mut self.command(arguments)).await
    }

    pub async fn legate_with_input(&self, arguments: &[&str], input: impl AsRef<[u8]>) -> Output {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, input).unwrap();
        Output::of(self.command(arguments).stdin(file.reopen().unwrap())).await
    }

    pub fn run_agent(&self) -> Process {
        Process::start(&mut self.command(&["run"]))
    }

    /// Returns the output of `legate status --json`.
    pub async fn status(&self) -> Value {
        self.legate(&["status", "--json"]).await.json()
    }

    /// Returns all retained audit lines that match `filters`, as `legate audit tail` prints them.
    pub async fn audit_tail(&self, filters: &[&str]) -> Vec<Value> {
        let lines = self.legate(&[&["audit", "tail", "--json", "-n", "100000"], filters].concat()).await.ok();
        lines.lines().map(|line| line.parse().unwrap()).collect()
    }

    pub fn audit_text(&self) -> String {
        fs::read_to_string(self.state_dir().join("audit.jsonl")).unwrap()
    }

    /// Returns the audit lines about one job.
    pub fn audit_of(&self, id: &str) -> Vec<Value> {
        self.audit().into_iter().filter(|line| line["id"] == id).collect()
    }

    pub fn audit_events(&self, event: &str) -> Vec<Value> {
        self.audit().into_iter().filter(|line| line["event"] == event).collect()
    }

    pub fn audit(&self) -> Vec<Value> {
        self.audit_text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
