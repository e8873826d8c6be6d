//! Tests how an approved proposal is merged into an existing connection file (LEGATE-SEC-018). The merge keeps
//! the admin's edits, and widens nothing without a confirmation.

mod admin_edits;
mod filters;
mod stored_values;
mod widening;

use legate_tests::*;
use serde_json::{Value, json};

const FILE: &str = "connections/tickets.toml";
const ADMINS_KEYS: &str = r#"# Only the on-call team.
consumers = ["oncall"]
methods = ["GET"] # No writes yet.
limit = "100/1h"
expires = 2099-01-31
max_response_bytes = "4MiB"
"#;

fn reader(path: &str) -> Value {
    json!({ "description": "Old words.", "method": "GET", "path": path, "class": "read" })
}

fn proposed() -> Value {
    json!({
        "kind": "bearer_token", "origins": ["https://tickets.example.test"], "secrets": { "token": "" },
        "actions": { "list": reader("/tickets"), "users": reader("/users"), "stats": reader("/stats") },
    })
}

fn reworded() -> Value {
    let mut proposal = proposed();
    proposal["actions"]["list"]["description"] = "New words.".into();
    proposal
}

/// A running agent, and the source of its proposals: the control plane or `legate connections import`.
struct ProposalSource {
    rig: Rig,
    _agent: Process,
    link: PlaneLink,
    is_import: bool,
}

impl ProposalSource {
    async fn new(is_import: bool) -> Self {
        let rig = Rig::new().await;
        let (_agent, link) = rig.start().await;
        Self { rig, _agent, link, is_import }
    }

    /// Starts an agent and approves `proposal`, with the test's own target as its origin.
    async fn approved(proposal: &Value, is_import: bool) -> Self {
        let mut source = Self::new(is_import).await;
        source.propose(proposal).await;
        let origin = source.rig.origin.url();
        source
            .approve(&format!("--origin {origin} --secret token=vault:kv/api#token --confirm secret:token"))
            .await
            .ok();
        source
    }

    async fn propose(&mut self, proposal: &Value) {
        self.rig.site.legate(&["reload"]).await.ok();
        if self.is_import {
            let export = json!({ "version": 1, "connections": { "tickets": proposal } });
            self.rig.site.write("../export.json", export.to_string());
            let file = self.rig.site.path("../export.json");
            self.rig.site.legate(&["connections", "import", file.to_str().unwrap()]).await.ok();
        } else {
            assert_eq!(self.link.propose("tickets", proposal).await["status"], "pending", "{proposal}");
        }
    }

    async fn pending_proposal(&self) -> Value {
        self.rig.site.legate(&["connections", "show", "tickets", "--json"]).await.json()["proposal"].take()
    }

    async fn approve(&self, flags: &str) -> Output {
        let digest = self.pending_proposal().await["digest"].take();
        let command = ["connections", "approve", "tickets", "--digest", digest.as_str().unwrap()];
        self.rig.site.legate(&Vec::from_iter(command.into_iter().chain(flags.split_whitespace()))).await
    }

    /// Approves the proposal with every confirmation that the review asks for.
    async fn approve_with_all_confirmations(&self) {
        let flags: String =
            self.required_confirmations().await.iter().map(|id| format!(" --confirm {id}")).collect();
        self.approve(&flags).await.ok();
    }

    async fn required_confirmations(&self) -> Vec<String> {
        let shown = self.pending_proposal().await;
        let items = shown["review"]["confirmations"].as_array().unwrap();
        items.iter().map(|item| item["id"].as_str().unwrap().into()).collect()
    }

    fn add_keys(&self, keys: &str) {
        self.rig.site.write(FILE, keys.to_owned() + &self.rig.site.read(FILE));
    }

    /// Returns the connection file, without the bookkeeping lines that an approval adds.
    fn file(&self) -> String {
        let is_mark = |line: &&str| {
            ["approved_proposal", "proposed_fields", "imported_fields"]
                .iter()
                .any(|key| line.starts_with(key))
        };
        self.rig.site.read(FILE).split_inclusive('\n').filter(|line| !is_mark(line)).collect()
    }

    async fn call(&mut self, job: Job) -> String {
        self.link.call(job.on("tickets")).await.outcome()
    }
}
