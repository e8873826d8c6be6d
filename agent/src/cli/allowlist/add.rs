//! `legate allowlist add`.

use std::net::IpAddr;
use std::process::ExitCode;

use legate_admin::new_rule::{RuleRequest, Suggestion};
use legate_admin::rule_parts::parse_paths;
use legate_allowlist::Method;
use legate_authoring::{AllowlistEdit, EntryKind};

use super::new_rule;
use crate::cli::{Directories, REFUSED, output};

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    /// The whole URL to allow, such as `https://grafana.corp.example/api/health`
    url: String,
    /// Use this address for the host, instead of a DNS lookup. May be repeated
    #[arg(long, value_name = "IP", value_delimiter = ',')]
    address: Vec<IpAddr>,
    /// An HTTP method to allow. May be repeated
    #[arg(long, short = 'X', default_value = "GET", value_delimiter = ',')]
    method: Vec<Method>,
    /// A path pattern to allow instead of the URL's own path, such as '/api/**'. May be repeated
    #[arg(long, value_name = "PATTERN")]
    path: Vec<String>,
    /// Allow every path
    #[arg(long, conflicts_with = "path")]
    any_path: bool,
    /// Reach the host through the proxy, which resolves the host's name
    #[arg(long, conflicts_with = "address")]
    via_proxy: bool,
    #[command(flatten)]
    options: new_rule::Options,
}

pub(super) async fn run(arguments: &Arguments, directories: &Directories) -> anyhow::Result<ExitCode> {
    let Arguments { url, address, method, path, any_path, via_proxy, options } = arguments;
    let rule_request = RuleRequest {
        url,
        addresses: address,
        methods: method,
        paths: &parse_paths(path)?,
        any_path: *any_path,
        via_proxy: *via_proxy,
    };
    let mut edit = AllowlistEdit::open(&directories.config())?;
    let rules = edit.validate()?;
    match rule_request.suggest(&rules, |host| options.rule(&rules, host), output::note).await? {
        Suggestion::Rule(rule) => {
            edit.add_rule(EntryKind::Allow, &rule);
            options.confirm_and_save(edit, EntryKind::Allow, &rule, "Add this rule?", directories).await
        }
        Suggestion::AlreadyAllowed(reason) => {
            output::line(format!("already {reason}; nothing to add"));
            Ok(ExitCode::SUCCESS)
        }
        Suggestion::Impossible(reason) => {
            output::note("no allow rule can help", reason);
            Ok(REFUSED.into())
        }
    }
}
