//! `legate allowlist import`.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow};
use legate_allowlist::{Method, PathPattern, PortRange, RuleSpec};
use legate_authoring::{AllowlistEdit, EntryKind, Import, Selection};
use legate_policy::{Inert, MAX_FILE_BYTES};

use super::new_rule;
use crate::cli::rows::RowArguments;
use crate::cli::{Directories, output};

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    /// The file with the list of addresses or the CSV export. Use - for standard input
    file: PathBuf,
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
    path: Vec<PathPattern>,
    /// Also allow plain HTTP, to addresses that are not public
    #[arg(long)]
    plain_http: bool,
    #[command(flatten)]
    options: new_rule::Options,
}

pub(super) async fn run(arguments: Arguments, directories: &Directories) -> anyhow::Result<ExitCode> {
    let kind = if arguments.deny { EntryKind::Deny } else { EntryKind::Allow };
    let file = Some(arguments.file.as_path()).filter(|&file| file != Path::new("-"));
    let origin = file.map_or("standard input".into(), |file| file.display().to_string());
    let bytes = read(file).with_context(|| format!("{origin} cannot be read"))?;
    let selection = Selection { ignores_comments: arguments.ignore_comments, ..arguments.rows.selection() };
    let import = Import::read(&bytes, arguments.column.as_deref(), &selection, kind)
        .map_err(|error| anyhow!("{origin}: {}\nnothing was written", Inert(error)))?;
    anyhow::ensure!(
        !import.has_ports || !arguments.port.is_empty(),
        "the file has a column of ports, but one rule has the same ports for all of its addresses; give them with --port"
    );
    import.notes.iter().for_each(|note| output::note("note", note));
    output::note("networks", import.networks.len());

    let mut edit = AllowlistEdit::open(&directories.config())?;
    let stem = file.and_then(Path::file_stem).and_then(|stem| stem.to_str()).unwrap_or("imported");
    let rule = RuleSpec {
        networks: Some(import.networks),
        ports: given(arguments.port),
        methods: given(arguments.method),
        paths: given(arguments.path),
        plain_http: arguments.plain_http,
        ..arguments.options.rule(&edit.validate()?, stem)?
    };
    let changed = new_rule::with_rule(&mut edit, kind, &rule)?;
    arguments.options.confirm_and_save(edit, &changed, kind, &rule, directories).await
}

fn given<T>(values: Vec<T>) -> Option<Vec<T>> {
    Some(values).filter(|values| !values.is_empty())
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
