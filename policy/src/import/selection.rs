//! Choosing the rows of a sheet that lists refused or expired entries beside the wanted ones.
//!
//! LEGATE-SEC-003: what such a column means is never guessed. The admin either picks rows by it, or ignores it.

use std::collections::BTreeSet;
use std::str::FromStr;

use jiff::civil::Date;

use crate::Row;

/// How many of a column's values an error shows.
const SHOWN_VALUES: usize = 6;
/// A heading with a word that starts with one of these may say whether its row is wanted.
const VERDICT_STEMS: &[&str] = &[
    "allow",
    "disallow",
    "permit",
    "approv",
    "authoris",
    "authoriz",
    "grant",
    "verdict",
    "decision",
    "deny",
    "denied",
    "blocked",
    "reject",
    "whitelist",
    "blacklist",
    "status",
    "enabled",
    "disabled",
    "active",
    "inactive",
    "lifecycle",
    "revoked",
    "decom",
    "retired",
    "obsolete",
    "deleted",
    "removed",
    "erlaubt",
    "freigabe",
    "freigegeben",
    "aktiv",
    "gesperrt",
    "statut",
    "état",
    "actif",
    "estado",
    "activo",
];
/// The same, for short words that start many others.
const VERDICT_WORDS: &[&str] = &["action", "access", "state", "ok", "keep"];
const EXPIRY_STEMS: &[&str] =
    &["expir", "until", "valid", "sunset", "deadline", "ablauf", "gültig", "échéance", "caduc", "vencim"];
const EXPIRY_WORDS: &[&str] = &["exp", "end", "ends", "eol", "till", "thru", "bis"];
/// A cell that is one of these is a verdict, whatever its column is called.
const VERDICT_CELLS: &[&str] = &[
    "no",
    "n",
    "false",
    "off",
    "nein",
    "falsch",
    "non",
    "faux",
    "nee",
    "não",
    "falso",
    "✗",
    "✘",
    "❌",
    "☐",
    "pending",
    "closed",
    "offline",
    "removed",
    "deleted",
    "cancelled",
    "canceled",
];
/// A cell with one of these words in it is a verdict too, as in a column of notes.
const VERDICT_REMARKS: &[&str] = &[
    "expired",
    "revoked",
    "rejected",
    "denied",
    "disabled",
    "inactive",
    "retired",
    "decommissioned",
    "obsolete",
    "deprecated",
    "suspended",
];
const VERDICT_PHRASES: &[&str] = &["not allowed", "not approved", "not permitted", "do not", "no longer"];

/// `COLUMN=VALUE`.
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

/// What the admin has said of a sheet's columns. A column is named by its heading, or its number from 1.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// A row must meet one condition for each column that has any.
    pub conditions: Vec<Condition>,
    /// The columns that have no bearing on which rows are wanted.
    pub ignored: Vec<String>,
}

/// The rows that are wanted.
#[derive(Debug)]
pub struct Selected {
    /// In the sheet's order.
    pub rows: Vec<Row>,
    /// How many rows were left out, in words, if there were conditions.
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
            // A mistyped value among several would otherwise leave its rows out without a word.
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
    /// `is_read` tells the columns whose meaning the caller knows.
    pub fn refuse_open_questions(
        &self,
        header: Option<&Row>,
        is_read: impl Fn(usize) -> bool,
    ) -> Result<(), String> {
        let columns = Columns::new(header, &self.rows);
        let is_open = |column: &usize| !self.filtered.contains(column) && !self.ignored.contains(column);
        let questions = (0..columns.width).filter(is_open).filter_map(|column| {
            let kind = self.kind_of(column, columns.heading(column)).filter(|_| !is_read(column))?;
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
            "{}, so some rows may not be meant. For each such column, choose the rows, as in --where {name}=VALUE \
             (an empty VALUE means an empty cell), or give --ignore-column {name} to take them whatever it says",
            described.join(", and ")
        ))
    }

    fn kind_of(&self, column: usize, heading: &str) -> Option<&'static str> {
        let mut values = self.rows.iter().map(|row| cell(row, column)).filter(|value| !value.is_empty());
        let words = words_of(heading);
        let is_headed = |stems: &[&str], whole: &[&str]| {
            words
                .iter()
                .any(|word| whole.contains(&word.as_str()) || stems.iter().any(|stem| word.starts_with(stem)))
        };
        let has_dates = || values.clone().any(is_date);
        // Dates under `Created` or `Last seen` say nothing, but those under `To` or no heading may.
        let may_be_an_end = words.is_empty() || words.iter().any(|word| word == "to");
        if is_headed(EXPIRY_STEMS, EXPIRY_WORDS) && values.clone().next().is_some()
            || may_be_an_end && has_dates()
        {
            Some("an expiry")
        } else if is_headed(VERDICT_STEMS, VERDICT_WORDS) || heading.ends_with('?') || values.any(is_verdict)
        {
            Some("a verdict or a status")
        } else {
            None
        }
    }
}

pub(super) fn is_verdict(cell: &str) -> bool {
    let cell = fold(cell);
    VERDICT_CELLS.contains(&cell.as_str())
        || VERDICT_PHRASES.iter().any(|phrase| cell.contains(phrase))
        || cell.split(|letter: char| !letter.is_alphabetic()).any(|word| VERDICT_REMARKS.contains(&word))
}

/// It need not be clear which number is the day, since the date is only noticed and never read.
fn is_date(cell: &str) -> bool {
    let start = cell.split(['T', ',']).next().unwrap_or_default();
    let formats =
        ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%d-%b-%Y", "%d %b %Y"];
    [start, start.split(' ').next().unwrap_or_default()]
        .iter()
        .any(|text| formats.iter().any(|format| Date::strptime(format, text).is_ok()))
}

/// The lower-case words of a heading such as `Valid until`, `is_active` or `IsActive`.
fn words_of(heading: &str) -> Vec<String> {
    let (mut spaced, mut follows_lower_case) = (String::new(), false);
    for letter in heading.chars() {
        spaced.extend((follows_lower_case && letter.is_uppercase()).then_some(' '));
        spaced.push(letter);
        follows_lower_case = letter.is_lowercase();
    }
    spaced.split(|letter: char| !letter.is_alphabetic()).filter(|word| !word.is_empty()).map(fold).collect()
}

/// In lower case, with single spaces.
fn fold(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ").to_lowercase()
}

/// The first few different values of a column.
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
        let named: Vec<_> =
            (0..self.width).filter(|&column| fold(self.heading(column)) == fold(wanted)).collect();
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
    fn argument(&self, column: usize) -> String {
        let heading = self.heading(column);
        let is_plain = !heading.is_empty()
            && heading.chars().all(|letter| letter.is_ascii_alphabetic() || letter == '_');
        if is_plain && self.find(heading) == Ok(column) { heading.into() } else { (column + 1).to_string() }
    }
}
