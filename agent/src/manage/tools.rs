//! An MCP server's tools beside their pins. Only an admin pins one, and chooses its class (LEGATE-SEC-022).

use std::collections::BTreeMap;

use anyhow::{Context, bail};
use legate_authoring::{Change, ConnectionEdit};
use legate_policy::{Class, Mcp, Protocol, Tool};
use legate_protocol::{Outcome, Task};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::books::Books;
use super::decide::{self, Written};
use super::{Directories, trial};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum State {
    Changed,
    Gone,
    New,
    Pinned,
}

#[derive(Serialize)]
pub(crate) struct Surveyed {
    pub(crate) state: State,
    /// Of its pin.
    pub(crate) class: Option<&'static str>,
    /// As the server has it now.
    pub(crate) definition: Option<Value>,
    pub(crate) changes: Vec<Change>,
    /// Why it cannot be pinned.
    pub(crate) objection: Option<String>,
    #[serde(skip)]
    live: Option<Tool>,
}

pub(crate) struct Survey {
    /// Opened before the server was asked, so that a file that has changed since is not overwritten.
    pub(crate) edit: ConnectionEdit,
    pub(crate) tools: BTreeMap<String, Surveyed>,
}

pub(crate) fn class_named(text: &str) -> Result<Class, &'static str> {
    Class::ALL
        .into_iter()
        .find(|class| class.as_str() == text)
        .ok_or("a class is read, write_reversible or write_irreversible")
}

impl Survey {
    /// Asks the server, through the same gates as a job.
    pub(crate) async fn take(
        name: &str,
        device: Option<String>,
        directories: &Directories,
    ) -> anyhow::Result<Self> {
        let (edit, books) = (ConnectionEdit::open(&directories.config(), name)?, Books::open(directories)?);
        let connection =
            books.standing(name)?.connection().with_context(|| format!("`{name}` is not approved"))?.clone();
        let Some(Protocol::Mcp(mcp)) = &connection.protocol else {
            bail!("`{name}` has no protocol = \"mcp\"")
        };
        let finished =
            trial::read(books, &connection, Task::Action { name: Mcp::LISTING.into() }, device, directories)
                .await?;
        if let Outcome::Failed { error } = finished.outcome {
            bail!(
                "the tools of `{name}` cannot be listed: {}: {}",
                error.code,
                finished.detail.unwrap_or_default()
            );
        }
        let listed: Vec<Value> = serde_json::from_slice(&finished.body)
            .with_context(|| format!("the list of tools of `{name}` holds a secret, or cannot be read"))?;

        let class = |name: &str| connection.actions.get(name).map(|action| action.class.as_str());
        let gone = |name: &String| Surveyed {
            state: State::Gone,
            class: class(name),
            definition: None,
            changes: Vec::new(),
            objection: None,
            live: None,
        };
        let mut tools: BTreeMap<_, _> = mcp.tools.keys().map(|name| (name.clone(), gone(name))).collect();
        for live in listed.iter().filter_map(|tool| Tool::deserialize(tool).ok()) {
            let is_repeated = tools.get(&live.name).is_some_and(|earlier| earlier.live.is_some());
            let objection = match live.objection() {
                _ if is_repeated => Some("the server lists this name twice".into()),
                _ if live.definition().to_string().contains("[REDACTED]") => {
                    Some("its definition holds a secret".into())
                }
                objection => objection,
            };
            let changes = mcp.tools.get(&live.name).map(|pinned| Change::between_tools(pinned, &live));
            let state = match &changes {
                None => State::New,
                Some(changes) if changes.is_empty() && !is_repeated => State::Pinned,
                Some(_) => State::Changed,
            };
            let (name, definition, changes) =
                (live.name.clone(), Some(live.definition()), changes.unwrap_or_default());
            tools.insert(
                name.clone(),
                Surveyed { state, class: class(&name), definition, changes, objection, live: Some(live) },
            );
        }
        Ok(Self { edit, tools })
    }

    /// Names all that an admin reviews.
    pub(crate) fn digest(&self) -> String {
        let definitions: BTreeMap<_, _> =
            self.tools.iter().filter_map(|(name, tool)| Some((name, tool.definition.as_ref()?))).collect();
        format!("sha256:{}", hex::encode(legate_protocol::sha256(json!(definitions).to_string().as_bytes())))
    }

    pub(crate) fn pinnable(&self, name: &str) -> anyhow::Result<&Tool> {
        match self.tools.get(name) {
            Some(Surveyed { objection: Some(why), .. }) => bail!("`{name}` cannot be pinned: {why}"),
            Some(Surveyed { live: Some(tool), .. }) => Ok(tool),
            _ => {
                bail!("the server has no tool `{name}`; see `legate connections tools {}`", self.edit.name())
            }
        }
    }
}

/// Pins each tool in a class or, with none, takes its pin out.
pub(crate) async fn write(
    edit: &ConnectionEdit,
    tools: &[(&str, Option<(&Tool, Class)>)],
    directories: &Directories,
) -> anyhow::Result<Written> {
    let classes: BTreeMap<_, _> =
        tools.iter().map(|(name, pin)| (*name, pin.map(|(_, class)| class.as_str()))).collect();
    let text = edit.with_tools(tools.iter().copied())?;
    decide::write_on_record(edit, &text, json!({ "decision": "pinned", "tools": classes }), directories).await
}
