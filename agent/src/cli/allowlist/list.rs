//! `legate allowlist list`.

use std::process::ExitCode;
use std::time::SystemTime;

use legate_admin::rule_parts::{expires, lists};
use legate_allowlist::RuleSpec;
use legate_authoring::EntryKind;
use legate_policy::{Device, PinSource};
use serde_json::{Value, json};

use crate::cli::{Directories, output};

/// How many entries of a list a line shows.
const SHOWN_ENTRIES: usize = 4;

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    /// Print {"allow", "deny", "devices"} as JSON. Long lists are not shortened
    #[arg(long)]
    json: bool,
}

pub(super) fn run(arguments: &Arguments, directories: &Directories) -> anyhow::Result<ExitCode> {
    let rules = directories.config().rules()?;
    let (allow, deny) = rules.allowlist.specs();
    if arguments.json {
        let each = |rules: &[RuleSpec]| rules.iter().map(rule_json).collect::<Vec<_>>();
        let devices: Vec<_> = rules.devices.iter().map(device_json).collect();
        output::json(&json!({ "allow": each(&allow), "deny": each(&deny), "devices": devices }));
        return Ok(ExitCode::SUCCESS);
    }
    let kinds = [(EntryKind::Allow, &allow), (EntryKind::Deny, &deny)].into_iter();
    let mut rows: Vec<_> = kinds
        .flat_map(|(kind, rules)| rules.iter().map(move |rule| (rule.line, kind, &rule.name, summary(rule))))
        .collect();
    rows.extend(rules.devices.iter().map(|device| {
        (device.line, EntryKind::Device, &device.name, format!("{}; pin {}", device.origin, pin(device)))
    }));
    rows.sort_by_key(|&(line, ..)| line);
    let width = rows.iter().map(|(_, _, name, _)| name.chars().count()).max().unwrap_or(0).clamp(4, 40);
    if rows.is_empty() {
        output::line("no rules: nothing is allowed");
    } else {
        output::line(format!("{:>5}  {:6}  {:width$}  COVERS", "LINE", "KIND", "NAME"));
    }
    for (line, kind, name, covers) in rows {
        output::line(format!("{line:5}  {kind:6}  {name:width$}  {covers}"));
    }
    Ok(ExitCode::SUCCESS)
}

fn has_expired(rule: &RuleSpec) -> bool {
    rule.expires.is_some_and(|end| end <= SystemTime::now())
}

fn summary(rule: &RuleSpec) -> String {
    let lists = lists(rule).into_iter().filter_map(|(key, entries)| {
        let mut entries = entries?;
        let more = entries.len().checked_sub(SHOWN_ENTRIES).filter(|&more| more > 0);
        entries.truncate(SHOWN_ENTRIES);
        let more = more.map(|more| format!(" and {more} more")).unwrap_or_default();
        Some(format!("{key} {}{more}", entries.join(", ")))
    });
    let rest = [
        rule.plain_http.then(|| "plain_http".to_owned()),
        rule.via_proxy.then(|| "via_proxy".to_owned()),
        expires(rule).map(|end| format!("{} {end}", if has_expired(rule) { "EXPIRED" } else { "expires" })),
    ];
    lists.chain(rest.into_iter().flatten()).collect::<Vec<_>>().join("; ")
}

fn rule_json(rule: &RuleSpec) -> Value {
    let mut value = json!({
        "name": rule.name, "line": rule.line, "plain_http": rule.plain_http, "via_proxy": rule.via_proxy,
        "expires": expires(rule), "expired": has_expired(rule),
    });
    lists(rule).into_iter().for_each(|(key, entries)| value[key] = json!(entries));
    value
}

fn pin(device: &Device) -> String {
    match device.pin {
        PinSource::FirstUse => "first-use".into(),
        PinSource::Explicit(pin) => pin.to_string(),
    }
}

fn device_json(device: &Device) -> Value {
    json!({ "name": device.name, "line": device.line, "origin": device.origin.to_string(), "pin": pin(device) })
}
