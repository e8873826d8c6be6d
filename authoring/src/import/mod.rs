//! Reads networks from a pasted list or a CSV export.
//!
//! LEGATE-SEC-003: a file that could be read in two ways is refused, and so is a file with one bad row.

mod bad_rows;
mod columns;
mod comments;
mod mask;
mod selection;
#[cfg(test)]
mod tests;
mod undecoded;
mod verdicts;
mod words;

use std::collections::HashSet;

use legate_allowlist::Network;

pub use self::bad_rows::BadRows;
use self::comments::Comments;
pub use self::selection::{Condition, Selected, Selection};
use self::words::{is_address_like, network, words};
use crate::csv_table::{exported_text, rows_of};
use crate::{EntryKind, Row};
use legate_policy::Inert;
use legate_policy::parse::{MAX_TARGETS, check_size};

/// The `--column` that takes every address on every line.
const EVERY_COLUMN: &str = "all";

/// What a list or an export holds.
#[derive(Debug, Default)]
pub struct Import {
    /// The networks in the order of the file, without duplicates.
    pub networks: Vec<Network>,
    /// Whether the table has a column of ports. That column is not read.
    pub has_ports: bool,
    /// How the file was read, for the admin to check.
    pub notes: Vec<String>,
}

impl Import {
    /// Reads the networks for a rule of that `kind`. `column` is a header, a number from 1, or `all`.
    ///
    /// The error has one line for each bad row, and is safe to print.
    pub fn read(
        bytes: &[u8],
        column: Option<&str>,
        selection: &Selection,
        kind: EntryKind,
    ) -> Result<Self, String> {
        let mut bad = BadRows::default();
        let import = Self::read_good_rows(bytes, column, selection, kind, &mut bad);
        if bad.is_empty() { import.map_err(|why| Inert(why).to_string()) } else { Err(bad.to_string()) }
    }

    fn read_good_rows(
        bytes: &[u8],
        column: Option<&str>,
        selection: &Selection,
        kind: EntryKind,
        bad: &mut BadRows,
    ) -> Result<Self, String> {
        check_size(bytes.len()).map_err(|error| error.to_string())?;
        let text = exported_text(bytes)?;
        let lines = word_rows(&text);
        let comments =
            Comments { lines: text.lines().collect(), kind, are_ignored: selection.ignores_comments };
        let mut import = match column {
            Some(EVERY_COLUMN) if selection.is_empty() => Self::from_list(&lines, &comments, bad),
            Some(EVERY_COLUMN) => {
                return Err(format!(
                    "--column {EVERY_COLUMN} reads a plain list, which has no columns to choose rows by"
                ));
            }
            None if selection.is_empty() && is_plain_list(&text, &lines) => {
                Self::from_list(&lines, &comments, bad)
            }
            _ => {
                let rows = rows_of(&text)?;
                let is_space_separated =
                    rows.iter().all(|row| row.cells.iter().skip(1).all(String::is_empty))
                        && lines.iter().any(|row| {
                            row.cells.len() > 1 && row.cells.iter().any(|word| is_address_like(word))
                        });
                let check_comment = |row: &Row, addresses: &str| match is_space_separated {
                    true => comments.check_line(row),
                    false => comments.check(row, addresses),
                };
                let rows = if is_space_separated { &lines } else { &rows };
                columns::read(rows, column, selection, kind, check_comment, bad)?
            }
        };
        let (mut seen, count) = (HashSet::new(), import.networks.len());
        import.networks.retain(|&network| seen.insert(network));
        match import.networks.len() {
            0 => return Err(columns::NO_ADDRESS.into()),
            kept if kept > MAX_TARGETS => {
                return Err(format!(
                    "it holds {kept} networks, but an allowlist holds at most {MAX_TARGETS}; merge neighbouring networks"
                ));
            }
            kept if kept < count => import.notes.push(format!("repeated entries left out: {}", count - kept)),
            _ => {}
        }
        Ok(import)
    }

    fn from_list(lines: &[Row], comments: &Comments, bad: &mut BadRows) -> Self {
        let mut networks = Vec::new();
        for row in lines {
            bad.check(row, comments.check_line(row));
            networks.extend(row.cells.iter().filter_map(|word| bad.check(row, network(word))));
        }
        Self { networks, ..Self::default() }
    }
}

fn at(row: &Row, why: impl std::fmt::Display) -> String {
    format!("line {}: {why}", row.line)
}

fn word_rows(text: &str) -> Vec<Row> {
    let rows = text.lines().zip(1..).map(|(line, number)| Row { line: number, cells: words(line) });
    rows.filter(|row| !row.cells.is_empty()).collect()
}

/// Returns whether the text is a plain list of addresses and not a table.
///
/// Lines that all have the same shape count as a table, because one column may be a gateway or a mask. A
/// first line with other words than addresses also makes it a table.
fn is_plain_list(text: &str, lines: &[Row]) -> bool {
    let Some(first) = lines.first() else { return true };
    let widths: HashSet<_> = lines.iter().map(|row| row.cells.len()).collect();
    let texts: Vec<_> = text.lines().collect();
    let separators = |row: &Row| texts.get(row.line - 1).map(|line| line.matches([',', ';', '\t']).count());
    let is_grid = widths.len() == 1
        || separators(first) > Some(0) && lines.iter().all(|row| separators(row) == separators(first));
    let mut last_words = HashSet::new();
    let ends_alike =
        lines.iter().filter(|row| row.cells.len() > 1).any(|row| !last_words.insert(row.cells.last()));
    let has_columns = lines.len() > 1 && widths.iter().any(|&width| width > 1) && (is_grid || ends_alike);
    !has_columns && first.cells.iter().all(|word| is_address_like(word) && !mask::is_dotted(word))
}
