//! Exports the audit log as CSV. Cells are escaped so that no spreadsheet reads them as formulas
//! (LEGATE-SEC-021).

use std::io::{self, ErrorKind};

use legate_policy::Inert;
use serde_json::{Value, json};

use crate::audit::Line;
use crate::page::reply::Reply;
use crate::page::request::PageRequest;

/// The keys that get their own column. A line's other keys go in a last column, `details`, as JSON.
const COLUMNS: [&str; 23] = [
    "time",
    "event",
    "id",
    "consumer",
    "connection",
    "device",
    "action",
    "method",
    "origin",
    "address",
    "path",
    "rule",
    "class",
    "approval",
    "outcome",
    "reason",
    "status",
    "sent",
    "duration_ms",
    "request_bytes",
    "response_bytes",
    "agent",
    "instance",
];
/// The characters that start a formula. In some locales, their full-width forms start a formula too.
const FORMULA_STARTS: &str = "=+-@\u{ff1d}\u{ff0b}\u{ff0d}\u{ff20}";

pub(in crate::page) fn export(request: &PageRequest) -> anyhow::Result<Reply> {
    let (filter, state_dir) = (super::filter(&request.fields)?, request.directories().state_dir.clone());
    let write = move |out: &mut dyn io::Write| {
        // Without this mark, Excel reads the file in a local code page.
        out.write_all("\u{feff}".as_bytes())?;
        let mut table = csv::WriterBuilder::new()
            .buffer_capacity(64 << 10)
            .terminator(csv::Terminator::CRLF)
            .from_writer(out);
        table.write_record(COLUMNS.iter().chain(&["details"]))?;
        let mut written = Ok(());
        let read = legate_state::read_audit(&state_dir, |line| {
            // Nobody can tell whether a damaged line matches the filter, so every one gets a row.
            let line = match if line.is_empty() { Line::Damaged } else { filter.read(line) } {
                _ if written.is_err() => return,
                Line::Match(_, line) => line,
                Line::Damaged => {
                    json!({ "event": "damaged", "reason": "a line of the audit log at this place cannot be read; verify the log" })
                }
                Line::Other => return,
            };
            written = write_row(&mut table, line);
        });
        written?;
        read.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
        table.flush()
    };
    Ok(Reply::Download("legate-audit.csv".into(), Box::new(write)))
}

fn write_row(table: &mut csv::Writer<impl io::Write>, line: Value) -> csv::Result<()> {
    let Value::Object(mut facts) = line else { return Ok(()) };
    facts.retain(|key, value| !value.is_null() && !["v", "prev", "prev_evidence"].contains(&key.as_str()));
    COLUMNS
        .iter()
        .try_for_each(|column| table.write_field(facts.remove(*column).map(cell).unwrap_or_default()))?;
    table.write_record([if facts.is_empty() { String::new() } else { cell(facts.into()) }])
}

/// Escapes a cell. In locales where `;` separates lists, a spreadsheet also starts a cell after a `;`, and
/// may then split at any comma.
fn cell(value: Value) -> String {
    let text = match value {
        Value::String(text) => Inert(text).to_string(),
        other => Inert(other).to_string(),
    };
    let (mut safe, mut may_start_cell) = (String::with_capacity(text.len()), true);
    for character in text.chars() {
        if may_start_cell && FORMULA_STARTS.contains(character) {
            safe.push('\'');
        }
        safe.push(character);
        may_start_cell = matches!(character, ';' | ',')
            || may_start_cell && (character.is_whitespace() || character == '"');
    }
    safe
}

#[cfg(test)]
mod tests {
    #[test]
    fn nothing_that_could_start_a_cell_starts_a_formula() {
        for (text, safe) in [
            ("=1+1", "'=1+1"),
            ("  @SUM(A1)", "  '@SUM(A1)"),
            ("\t=1", "\\t=1"),
            ("/a;=cmd|x", "/a;'=cmd|x"),
            ("a\",\"-2", "a\",\"'-2"),
            ("\u{ff1d}1", "'\u{ff1d}1"),
            ("2026-12-25 a=b", "2026-12-25 a=b"),
        ] {
            assert_eq!(super::cell(text.into()), safe);
        }
    }
}
