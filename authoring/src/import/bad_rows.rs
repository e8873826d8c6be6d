//! Collects the errors of all rows, so that the admin can fix a file in one go.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use legate_policy::Inert;

use crate::Row;

const MAX_SHOWN: usize = 100;

/// The first error of each bad row, by line. `Display` writes one line for each.
#[derive(Debug, Default)]
pub struct BadRows(BTreeMap<usize, String>);

impl BadRows {
    /// Returns the value of `result`, or notes its error as the error of `row`.
    pub fn check<T>(&mut self, row: &Row, result: Result<T, impl Display>) -> Option<T> {
        if let Err(why) = &result {
            self.0.entry(row.line).or_insert_with(|| why.to_string());
        }
        result.ok()
    }

    /// Whether every row was good.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Writes one line for each error. `place` turns a line number into the start of such a line.
    pub fn describe(&self, place: impl Fn(usize) -> String) -> String {
        let shown =
            self.0.iter().take(MAX_SHOWN).map(|(&line, why)| format!("{}: {}", place(line), Inert(why)));
        let more =
            (self.0.len() > MAX_SHOWN).then(|| format!("and {} more bad rows", self.0.len() - MAX_SHOWN));
        Vec::from_iter(shown.chain(more)).join("\n")
    }
}

impl Display for BadRows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.describe(|line| format!("line {line}")))
    }
}
