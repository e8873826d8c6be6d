//! `legate-control actions`.

use std::io::{self, Write};
use std::path::PathBuf;

use legate_openapi::{Document, Options};
use serde_json::Value;

use super::common::Failure;

#[derive(clap::Args)]
pub(super) struct ActionsCommand {
    /// The connection's name. Each action becomes a tool named `CONNECTION__ACTION`. If that whole name would
    /// exceed 64 characters, the command shortens the action's part
    name: String,
    /// The document: OpenAPI 3.0, 3.1 or Swagger 2, in JSON or YAML
    #[arg(long, value_name = "FILE")]
    openapi: PathBuf,
    /// Choose the operations that have this tag [default: all operations]. May be repeated
    #[arg(long)]
    tag: Vec<String>,
    /// Choose the operation with this operationId. May be repeated
    #[arg(long, value_name = "ID")]
    operation: Vec<String>,
    /// The prefix for the path of every action, such as /api/v1 [default: the path of the document's first
    /// server]
    #[arg(long, value_name = "PATH")]
    base_path: Option<String>,
}

impl ActionsCommand {
    pub(super) fn run(&self) -> Result<(), Failure> {
        let Self { name, openapi, tag, operation, base_path } = self;
        let options =
            Options { connection: name, tags: tag, operations: operation, base_path: base_path.as_deref() };
        let converted = Document::read(openapi)?.convert(&options)?;
        for (label, remarks) in [("left out", &converted.left_out), ("note", &converted.ignored)] {
            remarks.iter().try_for_each(|remark| {
                writeln!(io::stderr(), "{label}: {}", remark.to_string().escape_debug())
            })?;
        }
        converted.require_actions()?;
        Ok(writeln!(io::stdout(), "{}", Value::from(converted.terms()))?)
    }
}
