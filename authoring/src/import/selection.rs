//! Selects the rows of a sheet that lists refused or expired entries beside the wanted ones.
//!
//! LEGATE-SEC-003: the import never guesses what a verdict column means. The admin must either select rows by
//! that column or ignore it.

use std::collections::BTreeSet;
use std::str::FromStr;

use super::undecoded::{self, SAVE_AS_UTF8};
use super::verdicts::kind_of;
use super::words::fold;
use crate::Row;

/// How many of a column's values an error shows.
const SHOWN_VALUES: usize = 6;

/// One `--where COLUMN=VALUE` argument.
#[derive(Clone, Debug)]
pub struct Condition {
    column: String,
    value: String,
}

impl FromStr for Condition {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (column, value) = text.split_once('=').ok_or("write it as COLUMN=VALUE, such as Allowed=Yes")?;
        Ok(Self { column: column.into(), value: fold(value) })
    }
}

/// The admin's choice of rows. A column is named by its heading, or by its number counted from 1.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// A row must meet one condition for each column that has any.
    pub conditions: Vec<Condition>,
    /// The columns that do not affect which rows are wanted.
    pub ignored: Vec<String>,
    /// Whether to take entries whatever their comments say.
    pub ignores_comments: bool,
}

/// The rows that are wanted.
#[derive(Debug)]
pub struct Selected {
    /// The rows, in the order of the sheet.
    pub rows: Vec<Row>,
    /// A note on how many rows the conditions chose, if there were conditions.
    pub note: Option<String>,
    filtered: BTreeSet<usize>,
    pub(super) ignored: BTreeSet<usize>,
}

impl Selection {
    /// Whether the admin has named no column.
    pub fn is_empty(&self) -> bool {
        self.conditions.is_empty() && self.ignored.is_empty()
    }

    /// The rows of `body` that meet the conditions.
    pub fn select(&self, header: Option<&Row>, body: &[Row]) -> Result<Selected, String> {
        let columns = Columns::new(header, body);
        let ignored = self.ignored.iter().map(|name| columns.find(name)).collect::<Result<_, _>>()?;
        let mut conditions = Vec::new();
        for Condition { column, value } in &self.conditions {
            let column = columns.find(column)?;
            if let Some(row) = body.iter().find(|row| undecoded::is_undecidable(cell(row, column), value)) {
                let (label, cell) = (columns.label(column), cell(row, column));
                let why = format!(
                    "`{cell:.40}` in column {label} holds a character that is not UTF-8, so --where cannot tell \
                     whether it is `{value}`; {SAVE_AS_UTF8}"
                );
                return Err(super::at(row, why));
            }
            // Among several values, a mistyped one would otherwise leave its rows out silently.
            if !body.iter().any(|row| fold(cell(row, column)) == *value) {
                let (label, values) = (columns.label(column), sample(body, column));
                return Err(format!("no row has `{value}` in column {label}, which holds {values}"));
            }
            conditions.push((column, value));
        }
        let filtered: BTreeSet<_> = conditions.iter().map(|(column, _)| *column).collect();
        let is_wanted = |row: &&Row| {
            filtered.iter().all(|&column| conditions.contains(&(column, &fold(cell(row, column)))))
        };
        let rows: Vec<_> = body.iter().filter(is_wanted).cloned().collect();
        if rows.is_empty() {
            return Err("no row meets every --where; check them".into());
        }
        let note = (!filtered.is_empty())
            .then(|| format!("--where chose {} of {} rows, and left out the rest", rows.len(), body.len()));
        Ok(Selected { rows, note, filtered, ignored })
    }
}

impl Selected {
    /// Refuses a column that looks like a verdict, a status or an expiry, unless the admin has named it.
    /// `is_read` returns true for the columns that the caller reads itself.
    pub fn refuse_open_questions(
        &self,
        header: Option<&Row>,
        is_read: impl Fn(usize) -> bool,
    ) -> Result<(), String> {
        let columns = Columns::new(header, &self.rows);
        let is_open = |column: &usize| !self.filtered.contains(column) && !self.ignored.contains(column);
        let questions = (0..columns.width).filter(is_open).filter_map(|column| {
            let cells = self.rows.iter().map(|row| cell(row, column));
            let kind = kind_of(columns.heading(column), cells).filter(|_| !is_read(column))?;
            Some((
                column,
                format!(
                    "column {} looks like {kind} ({})",
                    columns.label(column),
                    sample(&self.rows, column)
                ),
            ))
        });
        let (open, described): (Vec<_>, Vec<_>) = questions.take(SHOWN_VALUES).unzip();
        let Some(&first) = open.first() else { return Ok(()) };
        let name = columns.argument(first);
        Err(format!(
            "{}, so some rows may not be wanted. For each such column, choose the rows, as in --where {name}=VALUE \
             (an empty VALUE means an empty cell), or give --ignore-column {name} to take them whatever it says",
            described.join(", and ")
        ))
    }
}

/// Lists the first few distinct values of a column.
fn sample(rows: &[Row], column: usize) -> String {
    let mut values = Vec::new();
    for value in rows.iter().map(|row| cell(row, column)) {
        let value = if value.is_empty() { "an empty cell".into() } else { format!("`{value:.40}`") };
        if values.contains(&value) {
            continue;
        }
        if values.len() == SHOWN_VALUES {
            values.push("and more".into());
            break;
        }
        values.push(value);
    }
    values.join(", ")
}

pub(super) fn cell(row: &Row, column: usize) -> &str {
    row.cells.get(column).map_or("", String::as_str)
}

/// The names of a sheet's columns.
#[derive(Clone, Copy)]
pub(super) struct Columns<'a> {
    pub(super) header: Option<&'a Row>,
    pub(super) width: usize,
}

impl<'a> Columns<'a> {
    pub(super) fn new(header: Option<&'a Row>, body: &[Row]) -> Self {
        Self { header, width: body.iter().chain(header).map(|row| row.cells.len()).max().unwrap_or(0) }
    }

    pub(super) fn heading(&self, column: usize) -> &'a str {
        self.header.map_or("", |header| cell(header, column))
    }

    pub(super) fn label(&self, column: usize) -> String {
        match self.heading(column) {
            "" => (column + 1).to_string(),
            heading => format!("{} `{heading}`", column + 1),
        }
    }

    pub(super) fn labels(&self, columns: impl Iterator<Item = usize>) -> String {
        columns.map(|column| self.label(column)).collect::<Vec<_>>().join(", ")
    }

    pub(super) fn find(&self, wanted: &str) -> Result<usize, String> {
        let name = fold(wanted);
        let named: Vec<_> = (0..self.width)
            .filter(|&column| undecoded::may_be_one_of(self.heading(column), &[&name]))
            .collect();
        match (&named[..], wanted.trim().parse::<usize>()) {
            (&[column], _) => Ok(column),
            (_, Ok(number)) if (1..=self.width).contains(&number) => Ok(number - 1),
            _ => Err(format!(
                "`{wanted}` does not name one column; give one of {}",
                self.labels(0..self.width)
            )),
        }
    }

    /// The column's name on a command line: its heading if that is safe in a shell, or else its number.
    pub(super) fn argument(&self, column: usize) -> String {
        let heading = self.heading(column);
        let is_plain = !heading.is_empty()
            && heading.chars().all(|letter| letter.is_ascii_alphabetic() || letter == '_');
        if is_plain && self.find(heading) == Ok(column) { heading.into() } else { (column + 1).to_string() }
    }
}
