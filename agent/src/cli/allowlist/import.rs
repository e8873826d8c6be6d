//! `legate allowlist import`.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use legate_admin::allowlist_edit::{ImportedRule, RuleImport};
use legate_admin::rule_parts::parse_paths;
use legate_allowlist::{Method, PortRange};
use legate_authoring::{AllowlistEdit, EntryKind, Selection};
use legate_policy::MAX_FILE_BYTES;

use super::new_rule;
use crate::cli::rows::RowArguments;
use crate::cli::{Directories, output};

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    /// The file with the list of addresses or the CSV export. Use - for standard input
    file: PathBuf,
    /// Replace the networks of an existing rule, which you choose with --name. The rule's other keys change
    /// only if you give their flags, such as --port
    #[arg(long)]
    replace: bool,
    /// Add a deny rule instead of an allow rule
    #[arg(long, conflicts_with_all = ["plain_http", "expires"])]
    deny: bool,
    /// The column that holds the addresses: its heading, its number (counted from 1), or `all`
    #[arg(long)]
    column: Option<String>,
    #[command(flatten)]
    rows: RowArguments,
    /// Import an entry even if it has a comment such as `# expired`
    #[arg(long)]
    ignore_comments: bool,
    /// A port or a port range for the rule. May be repeated [default: 443, or all with --deny]
    #[arg(long, value_delimiter = ',')]
    port: Vec<PortRange>,
    /// An HTTP method for the rule. May be repeated [default: all]
    #[arg(long, short = 'X', value_delimiter = ',')]
    method: Vec<Method>,
    /// A path pattern for the rule. May be repeated [default: all]
    #[arg(long, value_name = "PATTERN")]
    path: Vec<String>,
    /// Also allow plain HTTP, but never to a public address
    #[arg(long)]
    plain_http: bool,
    #[command(flatten)]
    options: new_rule::Options,
}

pub(super) async fn run(arguments: Arguments, directories: &Directories) -> anyhow::Result<ExitCode> {
    let kind = if arguments.deny { EntryKind::Deny } else { EntryKind::Allow };
    let file = Some(arguments.file.as_path()).filter(|&file| file != Path::new("-"));
    let bytes = read(file).with_context(|| {
        format!("{} cannot be read", file.unwrap_or(Path::new("standard input")).display())
    })?;
    let options = &arguments.options;
    let import = RuleImport {
        file,
        name: options.name.as_deref(),
        replaces: arguments.replace,
        kind,
        column: arguments.column.as_deref(),
        selection: Selection { ignores_comments: arguments.ignore_comments, ..arguments.rows.selection() },
        ports: arguments.port,
        methods: arguments.method,
        paths: parse_paths(&arguments.path)?,
        plain_http: arguments.plain_http,
        expires: options.expires,
    };
    let mut edit = AllowlistEdit::open(&directories.config())?;
    let rules = edit.validate()?;
    let ImportedRule { rule, notes, added, removed } = import.apply(&bytes, &mut edit, &rules)?;
    notes.iter().for_each(|note| output::note("note", note));
    output::note("networks", rule.networks.as_ref().map_or(0, Vec::len));
    if !arguments.replace {
        return options.confirm_and_save(edit, kind, &rule, "Add this rule?", directories).await;
    }
    if edit.diff().is_empty() {
        output::line(format!("the rule `{}` is up to date", rule.name));
        return Ok(ExitCode::SUCCESS);
    }
    added.iter().for_each(|network| output::note("added", network));
    removed.iter().for_each(|network| output::note("removed", network));
    if kind == EntryKind::Deny && !removed.is_empty() {
        output::note("warning", "removing networks from a deny rule widens the allowlist");
    }
    options.confirm_and_save(edit, kind, &rule, "Replace the rule with this?", directories).await
}

fn read(file: Option<&Path>) -> io::Result<Vec<u8>> {
    let input: Box<dyn Read> = match file {
        Some(file) => Box::new(File::open(file)?),
        None => Box::new(io::stdin()),
    };
    let mut bytes = Vec::new();
    input.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
