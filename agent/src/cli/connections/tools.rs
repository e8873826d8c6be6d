//! `legate connections tools`, `pin` and `unpin`.

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use legate_authoring::ConnectionEdit;
use legate_policy::Class;
use serde_json::json;

use super::Books;
use crate::cli::{Directories, REFUSED, output, prompt};
use crate::manage::tools::{self, State, Survey, Surveyed, class_named};

#[derive(clap::Args)]
pub(in crate::cli) struct Server {
    /// The connection
    name: String,
    /// The device, of a connection that has several
    #[arg(long)]
    device: Option<String>,
}

#[derive(clap::Args)]
pub(in crate::cli) struct Tools {
    #[command(flatten)]
    server: Server,
    /// Print them as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(in crate::cli) struct Pin {
    #[command(flatten)]
    server: Server,
    /// Each tool, with read, write_reversible or write_irreversible
    #[arg(required = true, value_name = "TOOL=CLASS", value_parser = parse_choice)]
    tools: Vec<(String, Class)>,
    /// The digest that `tools` printed; any other list is refused. Needed without a terminal
    #[arg(long)]
    digest: Option<String>,
}

#[derive(clap::Args)]
pub(in crate::cli) struct Unpin {
    /// The connection
    name: String,
    /// The tools
    #[arg(required = true, value_name = "TOOL")]
    tools: Vec<String>,
}

fn parse_choice(text: &str) -> Result<(String, Class), &'static str> {
    let (tool, class) =
        text.rsplit_once('=').ok_or("write TOOL=CLASS; only you can say what a tool risks")?;
    Ok((tool.into(), class_named(class)?))
}

pub(super) async fn list(
    Tools { server, json }: Tools,
    directories: &Directories,
) -> anyhow::Result<ExitCode> {
    let survey = Survey::take(&server.name, server.device, directories).await?;
    if json {
        output::json(&json!({ "digest": survey.digest(), "tools": survey.tools }));
    } else {
        survey.tools.iter().flat_map(|(name, tool)| describe(name, tool)).for_each(output::line);
        output::line("");
        output::line(format!(
            "To approve some: legate connections pin {} TOOL=CLASS... --digest {}",
            server.name,
            survey.digest()
        ));
    }
    let is_off = |tool: &Surveyed| matches!(tool.state, State::Changed | State::Gone);
    Ok(if survey.tools.values().any(is_off) { REFUSED.into() } else { ExitCode::SUCCESS })
}

/// The server's words stand in JSON, so that none can pass for a line of ours.
fn describe(name: &str, tool: &Surveyed) -> Vec<String> {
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
        details.into_iter().chain(tool.objection.iter().map(|why| format!("it cannot be pinned: {why}")));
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
    let survey = Survey::take(name, server.device, directories).await?;
    if digest.as_ref().is_some_and(|given| {
        survey.digest().strip_prefix("sha256:") != Some(given.trim().trim_start_matches("sha256:"))
    }) {
        output::note(
            "error",
            format!(
                "that is not the digest of the server's tools, which may have changed; review them with `legate connections tools {name}`"
            ),
        );
        return Ok(REFUSED.into());
    }
    let mut pins = Vec::new();
    for (tool, class) in &tools {
        pins.push((tool.as_str(), Some((survey.pinnable(tool)?, *class))));
        survey
            .tools
            .get(tool)
            .into_iter()
            .flat_map(|surveyed| describe(tool, surveyed))
            .for_each(output::aside);
        output::aside(format!(
            "    it would be {}{}",
            class.as_str(),
            if *class == Class::Read { ", and run with no approval" } else { "" }
        ));
    }
    if !prompt::confirm("Pin these?", digest.is_some())? {
        return Ok(REFUSED.into());
    }
    Ok(super::report(&tools::write(&survey.edit, &pins, directories).await?))
}

pub(super) async fn unpin(
    Unpin { name, tools }: Unpin,
    directories: &Directories,
) -> anyhow::Result<ExitCode> {
    let (edit, books) = (ConnectionEdit::open(&directories.config(), &name)?, Books::open(directories)?);
    let connection =
        books.standing(&name)?.connection().with_context(|| format!("`{name}` is not approved"))?;
    tools.iter().try_for_each(|tool| {
        connection
            .actions
            .get(tool)
            .map(drop)
            .with_context(|| format!("`{name}` has no pinned tool `{tool}`"))
    })?;
    let unpinned: Vec<_> = tools.iter().map(|tool| (tool.as_str(), None)).collect();
    Ok(super::report(&tools::write(&edit, &unpinned, directories).await?))
}
