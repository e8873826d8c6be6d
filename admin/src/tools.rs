//! Compares an MCP server's tools with their pins. Only an admin can pin a tool and choose its class
//! (LEGATE-SEC-022).

use std::collections::BTreeMap;

use anyhow::{Context, anyhow, bail};
use legate_authoring::{Change, ConnectionEdit};
use legate_daemon::{ReadResult, ReadSubject};
use legate_policy::{Class, Protocol, Tool};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::decisions::{self, SaveOutcome};
use crate::{Catalog, Directories, connection_test};

/// How a tool compares with its pin.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// The tool is pinned, but the server now defines it differently.
    Changed,
    /// The tool is pinned, but the server no longer lists it.
    Gone,
    /// The server lists the tool, and the tool is not pinned.
    New,
    /// The tool matches its pin.
    Pinned,
}

/// One tool that the server lists or that is pinned.
#[derive(Serialize)]
pub struct ListedTool {
    /// How the tool compares with its pin.
    pub state: State,
    /// The class that the tool is pinned with.
    pub class: Option<&'static str>,
    /// The server's current definition of the tool.
    pub definition: Option<Value>,
    /// The differences between the pin and the current definition.
    pub changes: Vec<Change>,
    /// Why the tool cannot be pinned.
    pub objection: Option<String>,
    #[serde(skip)]
    live: Option<Tool>,
}

/// A server's tools, compared with the connection's pins.
pub struct ToolListing {
    /// The connection's file. It is opened before the server is asked, so that a later change to the file is
    /// detected and not overwritten.
    pub edit: ConnectionEdit,
    /// The tools, by name.
    pub tools: BTreeMap<String, ListedTool>,
}

/// Parses the name of a class.
pub fn parse_class(text: &str) -> Result<Class, &'static str> {
    Class::ALL
        .into_iter()
        .find(|class| class.as_str() == text)
        .ok_or("a class is read, write_reversible or write_irreversible")
}

impl ToolListing {
    /// Asks the server for its tools, through the same gates as a job.
    pub async fn fetch(
        name: &str,
        device: Option<String>,
        directories: &Directories,
    ) -> anyhow::Result<Self> {
        let (edit, catalog) =
            (ConnectionEdit::open(&directories.config(), name)?, Catalog::open(directories)?);
        let connection = catalog
            .status_of(name)?
            .connection()
            .with_context(|| format!("`{name}` is not approved"))?
            .clone();
        let Some(Protocol::Mcp(mcp)) = &connection.protocol else {
            bail!("`{name}` has no protocol = \"mcp\"")
        };
        let (ReadResult { response, .. }, _) =
            connection_test::read(name, ReadSubject::Tools, device, directories).await?;
        let (_, body) = response.map_err(|why| anyhow!("the tools of `{name}` cannot be listed: {why}"))?;
        let listed: Vec<Value> = serde_json::from_str(&body)
            .with_context(|| format!("the list of tools of `{name}` holds a secret, or cannot be read"))?;

        let class = |name: &str| connection.actions.get(name).map(|action| action.class.as_str());
        let gone = |name: &String| ListedTool {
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
                ListedTool { state, class: class(&name), definition, changes, objection, live: Some(live) },
            );
        }
        Ok(Self { edit, tools })
    }

    /// Returns a digest of every definition that the admin reviews.
    pub fn digest(&self) -> String {
        let definitions: BTreeMap<_, _> =
            self.tools.iter().filter_map(|(name, tool)| Some((name, tool.definition.as_ref()?))).collect();
        format!("sha256:{}", hex::encode(legate_protocol::sha256(json!(definitions).to_string().as_bytes())))
    }

    /// Returns the current definition of the tool `name`. Fails if the tool cannot be pinned.
    pub fn pinnable(&self, name: &str) -> anyhow::Result<&Tool> {
        match self.tools.get(name) {
            Some(ListedTool { objection: Some(error), .. }) => bail!("`{name}` cannot be pinned: {error}"),
            Some(ListedTool { live: Some(tool), .. }) => Ok(tool),
            _ => {
                bail!("the server has no tool `{name}`; see `legate connections tools {}`", self.edit.name())
            }
        }
    }
}

/// Saves `text`, which [`ConnectionEdit::with_tools`] made from `tools`.
pub async fn write(
    edit: &ConnectionEdit,
    text: &str,
    tools: &[(&str, Option<(&Tool, Class)>)],
    directories: &Directories,
) -> anyhow::Result<SaveOutcome> {
    let classes: BTreeMap<_, _> =
        tools.iter().map(|(name, pin)| (*name, pin.map(|(_, class)| class.as_str()))).collect();
    decisions::save_and_audit(edit, text, json!({ "decision": "pinned", "tools": classes }), directories)
        .await
}
