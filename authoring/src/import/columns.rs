//! Finds the column of a table that holds the addresses, and reads it.

use legate_allowlist::{HostPattern, Network};

use super::selection::{Columns, Selected, Selection, cell};
use super::verdicts::{is_contrary_title, is_verdict};
use super::words::{is_address_like, network, words};
use super::{BadRows, EVERY_COLUMN, Import, mask, undecoded};
use crate::{EntryKind, Row};

pub(super) const NO_ADDRESS: &str = "it holds no IP address; give addresses, CIDR blocks or ranges";
const MAX_COLUMNS: usize = 1000;
const ALLOW_WORDS: [&str; 4] = ["allow", "allowed", "permit", "accept"];
const DENY_WORDS: [&str; 7] = ["deny", "denied", "block", "blocked", "drop", "reject", "disabled"];

/// Reads the networks from `rows`. `check_comment` is called with each selected row and its address cell.
pub(super) fn read(
    rows: &[Row],
    wanted: Option<&str>,
    selection: &Selection,
    kind: EntryKind,
    check_comment: impl Fn(&Row, &str) -> Result<(), String>,
    bad: &mut BadRows,
) -> Result<Import, String> {
    let whole = Table::new(rows)?;
    let selected = selection.select(whole.columns.header, whole.body)?;
    let table = Table { body: &selected.rows, ..whole };
    refuse_contrary_rows(&selected, kind, bad);
    let candidates: Vec<_> = (0..table.width).filter(|&column| table.holds_addresses(column)).collect();
    let column = match (wanted, &candidates[..]) {
        (Some(wanted), _) => table.columns.find(wanted)?,
        (None, &[only]) => only,
        (None, &[first, last]) if table.is_range(first, last) => first,
        (None, []) => return Err(NO_ADDRESS.into()),
        (None, several) => {
            return Err(format!(
                "several columns hold addresses ({}); choose one with --column, or give --column {EVERY_COLUMN} \
                 if this is a plain list",
                table.columns.labels(several.iter().copied())
            ));
        }
    };
    table.refuse_lost_rows(column, bad);
    // A heading such as `Allowed ports` or `End IP` is not a verdict column, as long as its cells fit the
    // heading.
    let is_read = |other| {
        other == column
            || candidates.contains(&other) && table.values(other).all(starts_with_address)
            || is_port(table.heading(other))
                && table.values(other).all(|port| port.contains(char::is_numeric))
    };
    selected.refuse_open_questions(table.columns.header, is_read)?;
    if !selected.ignored.contains(&column) {
        table.refuse_contrary_heading(column, kind, !selection.conditions.is_empty())?;
    }
    for row in table.body {
        bad.check(row, check_comment(row, cell(row, column)));
    }

    let label = table.label(column);
    let (networks, source) =
        if let Some(&last) = candidates.iter().find(|&&last| table.is_range(column, last)) {
            let range = |row: &Row| Ok(vec![network(&format!("{}-{}", cell(row, column), cell(row, last)))?]);
            (table.each(range, bad), format!("ranges from column {label} to column {}", table.label(last)))
        } else if let Some(masks) = table.mask_column(column, wanted.is_some())? {
            table.with_masks(column, masks, wanted.is_some(), bad)
        } else {
            (table.addresses(column, bad), format!("column {label}"))
        };
    let start = whole.body.first().map_or(1, |row| row.line);
    let read = format!("read {source}, from line {start} on");
    Ok(Import {
        networks,
        has_ports: (0..table.width).any(|column| is_port(table.heading(column))),
        notes: [read].into_iter().chain(selected.note.clone()).collect(),
    })
}

fn is_port(heading: &str) -> bool {
    heading
        .to_lowercase()
        .split(|letter: char| !letter.is_alphabetic())
        .any(|word| ["port", "ports"].contains(&word))
}

/// Refuses a row whose action is the opposite of the rule's. A firewall's export lists both allow and deny
/// rows.
fn refuse_contrary_rows(selected: &Selected, kind: EntryKind, bad: &mut BadRows) {
    let contrary = if kind == EntryKind::Deny { &ALLOW_WORDS[..] } else { &DENY_WORDS };
    for row in &selected.rows {
        let mut cells = row.cells.iter().enumerate().filter(|(column, _)| !selected.ignored.contains(column));
        if let Some((column, word)) = cells.find(|(_, cell)| undecoded::may_be_one_of(cell, contrary)) {
            let fix = format!("choose the other rows with --where {}=VALUE", column + 1);
            bad.check::<()>(row, Err(format!("this row says `{word}`, but the rule would {kind} it; {fix}")));
        }
    }
}

#[derive(Clone, Copy)]
struct Table<'a> {
    /// The rows above the first address: any titles, and then the header.
    top: &'a [Row],
    columns: Columns<'a>,
    body: &'a [Row],
    width: usize,
}

fn starts_with_address(cell: &str) -> bool {
    words(undecoded::trim(cell)).first().is_some_and(|word| is_address_like(word))
}

impl<'a> Table<'a> {
    fn new(rows: &'a [Row]) -> Result<Self, String> {
        let start = rows.iter().position(|row| row.cells.iter().any(|cell| starts_with_address(cell)));
        let (top, body) = rows.split_at(start.ok_or(NO_ADDRESS)?);
        let width = body.iter().map(|row| row.cells.len()).max().unwrap_or(0);
        if rows.iter().any(|row| row.cells.len() > MAX_COLUMNS) {
            return Err(format!(
                "it has over {MAX_COLUMNS} columns; for a plain list, give --column {EVERY_COLUMN}"
            ));
        }
        let filled = |row: &Row| row.cells.iter().filter(|cell| !cell.is_empty()).count();
        // A data row with no address yet can have as many cells as the header. Its verdicts, such as `No`,
        // tell it apart.
        let header =
            top.iter().max_by_key(|row| (filled(row), !row.cells.iter().any(|cell| is_verdict(cell))));
        Ok(Self { top, columns: Columns::new(header, body), body, width })
    }

    fn heading(&self, column: usize) -> &str {
        self.columns.heading(column)
    }

    fn label(&self, column: usize) -> String {
        self.columns.label(column)
    }

    /// Returns the non-empty cells of a column, to find out what the column holds. They are not for parsing,
    /// because undecoded characters are trimmed from them.
    fn values(&self, column: usize) -> impl Iterator<Item = &str> {
        self.body.iter().map(move |row| undecoded::trim(cell(row, column))).filter(|value| !value.is_empty())
    }

    fn holds_addresses(&self, column: usize) -> bool {
        self.values(column).any(|value| starts_with_address(value) && !mask::is_dotted(value))
    }

    fn is_range(&self, first: usize, last: usize) -> bool {
        let heading_has = |column, any_of: [&str; 3]| {
            let heading = self.heading(column).to_lowercase();
            let mut words = heading.split(|letter: char| !letter.is_alphabetic());
            words.any(|word| any_of.contains(&word.trim_end_matches("address").trim_end_matches("ip")))
        };
        first != last
            && heading_has(first, ["start", "first", "from"])
            && heading_has(last, ["end", "last", "to"])
    }

    /// Refuses to turn a sheet of `Denied networks` into an allow rule, or the reverse. If rows were
    /// filtered, the titles are not checked, because they may describe the rows that were left out.
    fn refuse_contrary_heading(
        &self,
        column: usize,
        kind: EntryKind,
        is_filtered: bool,
    ) -> Result<(), String> {
        let titles = self.top.iter().take_while(|row| !is_filtered && Some(*row) != self.columns.header);
        let mut titles = titles.map(|row| row.cells.join(" ").trim().to_owned());
        // `Block` alone above addresses is a heading for address blocks.
        let is_contrary =
            |text: &String| is_contrary_title(text, kind) && !text.eq_ignore_ascii_case("block");
        let Some(heading) =
            Some(self.heading(column).to_owned()).filter(is_contrary).or_else(|| titles.find(is_contrary))
        else {
            return Ok(());
        };
        Err(format!(
            "the addresses are headed `{heading:.60}`, but the rule would {kind} them; {} --deny, or give \
             --ignore-column {} if the heading does not matter",
            if kind == EntryKind::Deny { "leave out" } else { "give" },
            self.columns.argument(column)
        ))
    }

    /// Refuses a first row that has a mistyped address or a host name. Such a row would otherwise be skipped
    /// as a title.
    fn refuse_lost_rows(&self, column: usize, bad: &mut BadRows) {
        let is_entry = |value: &str| {
            let is_date = value.split(['.', ' ']).any(|part| part.len() == 4 && part.parse::<u16>().is_ok());
            let is_name = self.width == 1 && value.parse::<HostPattern>().is_ok();
            value.contains("::")
                || value.contains('.')
                    && !is_date
                    && (is_name || value.starts_with(|first: char| first.is_ascii_digit()))
        };
        for row in self.top.iter().filter(|row| is_entry(undecoded::trim(cell(row, column)))) {
            bad.check(row, network(cell(row, column)));
        }
    }

    fn mask_column(&self, addresses: usize, is_chosen: bool) -> Result<Option<usize>, String> {
        let next = addresses + 1;
        let has_no_heading = |column| undecoded::trim(self.heading(column)).is_empty();
        let is_mask = |&column: &usize| {
            let is_named = mask::is_header(self.heading(column));
            // In other columns, `0.0.0.0` is how exports write an address that is not set.
            let may_be_mask = is_named || column == next && has_no_heading(column);
            self.values(column).any(|value| {
                mask::is_dotted(value) && (may_be_mask || value != "0.0.0.0")
                    || value.trim_start_matches('/').parse::<f64>().is_ok()
                        && (is_named || value.starts_with('/'))
            })
        };
        let masks: Vec<_> = (0..self.width).filter(|&column| column != addresses).filter(is_mask).collect();
        // With two address columns, a mask belongs to the one before it.
        let owner = |mask: usize| (0..mask).rev().find(|&column| self.holds_addresses(column));
        let own = masks.iter().copied().find(|&mask| owner(mask).is_none_or(|owner| owner == addresses));
        // Under an unknown heading such as `Präfix`, the numbers count if each turns its address into a network.
        let makes_networks = || {
            let join = |row: &Row| mask::join(cell(row, addresses), undecoded::trim(cell(row, next)));
            self.body.iter().all(|row| join(row).is_ok())
                && self.body.iter().any(|row| join(row) != network(cell(row, addresses)))
        };
        let may_be_lengths = (has_no_heading(next) || makes_networks())
            && self.values(next).next().is_some()
            && self.values(next).all(|value| mask::written_length(value).is_some());
        if own.is_none() && may_be_lengths && !is_chosen {
            return Err(format!(
                "column {} may hold prefix lengths; add a header row that calls it `prefix`, or give --column {next} \
                 to take the addresses alone",
                next + 1
            ));
        }
        Ok(own)
    }

    /// Joins each address with its mask. A list of hosts, each beside its subnet's mask, is read without the
    /// masks if the admin chose the column.
    fn with_masks(
        &self,
        column: usize,
        masks: usize,
        is_chosen: bool,
        bad: &mut BadRows,
    ) -> (Vec<Network>, String) {
        let (label, mask_label) = (self.label(column), self.label(masks));
        let join = |row: &Row| mask::join(cell(row, column), cell(row, masks));
        let is_host = |row: &Row| {
            let alone = network(cell(row, column));
            alone.is_ok()
                && join(row).map_or_else(|why| why.contains("host bits"), |joined| Ok(joined) == alone)
        };
        let are_hosts = self.body.iter().any(|row| join(row).is_err()) && self.body.iter().all(is_host);
        if are_hosts && is_chosen {
            return (self.addresses(column, bad), format!("column {label} as single hosts, without masks"));
        }
        let with_fix = |why| match are_hosts {
            true => format!("{why}; to take each address alone, give --column {}", column + 1),
            false => why,
        };
        let networks = self.each(|row| Ok(vec![join(row).map_err(with_fix)?]), bad);
        (networks, format!("column {label} with the masks in column {mask_label}"))
    }

    fn addresses(&self, column: usize, bad: &mut BadRows) -> Vec<Network> {
        let read = |row: &Row| match &words(cell(row, column))[..] {
            [] => Err(format!("column {} is empty; fill it in, or remove the row", self.label(column))),
            words => words.iter().map(|word| network(word)).collect(),
        };
        self.each(read, bad)
    }

    fn each(&self, read: impl Fn(&Row) -> Result<Vec<Network>, String>, bad: &mut BadRows) -> Vec<Network> {
        self.body.iter().filter_map(|row| bad.check(row, read(row))).flatten().collect()
    }
}
