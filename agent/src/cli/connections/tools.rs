//! `legate connections tools`, `pin` and `unpin`.

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use legate_admin::tools::{self, ListedTool, State, ToolListing, parse_class};
use legate_authoring::ConnectionEdit;
use legate_policy::{Class, Tool};
use serde_json::json;

use super::Catalog;
use crate::cli::edit::report;
use crate::cli::{Directories, REFUSED, output, prompt};

#[derive(clap::Args)]
pub(in crate::cli) struct Server {
    /// The connection's name
    name: String,
    /// The device to ask, if the connection has several devices
    #[arg(long)]
    device: Option<String>,
}

#[derive(clap::Args)]
pub(in crate::cli) struct Tools {
    #[command(flatten)]
    server: Server,
    /// Print the tools and their digest as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(in crate::cli) struct Pin {
    #[command(flatten)]
    server: Server,
    /// Each tool to pin, with its class: read, write_reversible or write_irreversible. For example,
    /// search=read
    #[arg(required = true, value_name = "TOOL=CLASS", value_parser = parse_choice)]
    tools: Vec<(String, Class)>,
    /// The digest that `tools` printed. If the tools have changed since, nothing is pinned. Required if there
    /// is no terminal
    #[arg(long)]
    digest: Option<String>,
}

#[derive(clap::Args)]
pub(in crate::cli) struct Unpin {
    /// The connection's name
    name: String,
    /// The tools to unpin
    #[arg(required = true, value_name = "TOOL")]
    tools: Vec<String>,
}

fn parse_choice(text: &str) -> Result<(String, Class), &'static str> {
    let (tool, class) = text
        .rsplit_once('=')
        .ok_or("write TOOL=CLASS, such as search=read; you must choose each tool's class")?;
    Ok((tool.into(), parse_class(class)?))
}

pub(super) async fn list(
    Tools { server, json }: Tools,
    directories: &Directories,
) -> anyhow::Result<ExitCode> {
    let listing = ToolListing::fetch(&server.name, server.device, directories).await?;
    if json {
        output::json(&json!({ "digest": listing.digest(), "tools": listing.tools }));
    } else {
        listing.tools.iter().flat_map(|(name, tool)| describe(name, tool)).for_each(output::line);
        output::line("");
        output::line(format!(
            "To approve some: legate connections pin {} TOOL=CLASS... --digest {}",
            server.name,
            listing.digest()
        ));
    }
    let is_off = |tool: &ListedTool| matches!(tool.state, State::Changed | State::Gone);
    Ok(if listing.tools.values().any(is_off) { REFUSED.into() } else { ExitCode::SUCCESS })
}

/// The server's text is printed as JSON, so that it cannot be mistaken for Legate's own output.
fn describe(name: &str, tool: &ListedTool) -> Vec<String> {
    let (class, definition) =
        (tool.class.unwrap_or_default(), tool.definition.iter().filter_map(|all| all.as_object()).flatten());
    let (state, details) = match tool.state {
        State::Pinned => (format!("pinned as {class}"), Vec::new()),
        State::Gone => (format!("GONE from the server; it was pinned as {class}"), Vec::new()),
        State::Changed => (
            format!("CHANGED, and off; it was pinned as {class}"),
            tool.changes.iter().map(ToString::to_string).collect(),
        ),
        State::New => {
            ("new, and off".into(), definition.map(|(key, value)| format!("{key}: {value}")).collect())
        }
    };
    let details =
        details.into_iter().chain(tool.objection.iter().map(|error| format!("it cannot be pinned: {error}")));
    [format!("{:.130}: {state}", format!("{name:?}"))]
        .into_iter()
        .chain(details.map(|line| format!("    {line}")))
        .collect()
}

pub(super) async fn pin(
    Pin { server, tools, digest }: Pin,
    directories: &Directories,
) -> anyhow::Result<ExitCode> {
    let name = &server.name;
    ensure!(
        digest.is_some() || std::io::stdin().is_terminal(),
        "give the --digest that `legate connections tools {name}` prints"
    );
    let listing = ToolListing::fetch(name, server.device, directories).await?;
    if digest.as_ref().is_some_and(|given| {
        listing.digest().strip_prefix("sha256:") != Some(given.trim().trim_start_matches("sha256:"))
    }) {
        output::note(
            "error",
            format!(
                "--digest does not match the server's tools, so the tools may have changed; review them with `legate connections tools {name}`"
            ),
        );
        return Ok(REFUSED.into());
    }
    let mut pins = Vec::new();
    for (tool, class) in &tools {
        pins.push((tool.as_str(), Some((listing.pinnable(tool)?, *class))));
        listing
            .tools
            .get(tool)
            .into_iter()
            .flat_map(|listed| describe(tool, listed))
            .for_each(output::message);
        output::message(format!(
            "    it would be {}{}",
            class.as_str(),
            if *class == Class::Read { ", and run with no approval" } else { "" }
        ));
    }
    if !prompt::confirm("Pin these tools?", digest.is_some())? {
        return Ok(REFUSED.into());
    }
    save(&listing.edit, &pins, directories).await
}

pub(super) async fn unpin(
    Unpin { name, tools }: Unpin,
    directories: &Directories,
) -> anyhow::Result<ExitCode> {
    let (edit, catalog) = (ConnectionEdit::open(&directories.config(), &name)?, Catalog::open(directories)?);
    let connection =
        catalog.status_of(&name)?.connection().with_context(|| format!("`{name}` is not approved"))?;
    tools.iter().try_for_each(|tool| {
        connection
            .actions
            .get(tool)
            .map(drop)
            .with_context(|| format!("`{name}` has no pinned tool `{tool}`"))
    })?;
    let unpinned: Vec<_> = tools.iter().map(|tool| (tool.as_str(), None)).collect();
    save(&edit, &unpinned, directories).await
}

async fn save(
    edit: &ConnectionEdit,
    pins: &[(&str, Option<(&Tool, Class)>)],
    directories: &Directories,
) -> anyhow::Result<ExitCode> {
    let text = edit.with_tools(pins.iter().copied())?;
    Ok(report(&tools::write(edit, &text, pins, directories).await?, edit, &text))
}
