//! Reads a list of devices to pair from a CSV file.

use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use legate_authoring::{Row, Selection};
use legate_dial::Pin;
use legate_policy::Inert;

use super::NewDevice;

const MAX_FILE_BYTES: u64 = 8 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Column {
    Address,
    Name,
    Port,
    Fingerprint,
}

impl Column {
    fn from_heading(heading: &str) -> Option<Self> {
        // A no-break space in a Windows code page is decoded as U+FFFD.
        match heading.to_lowercase().replace([' ', '_', '-', char::REPLACEMENT_CHARACTER], "").as_str() {
            "address" | "ip" | "ipaddress" => Some(Self::Address),
            "name" | "device" | "devicename" | "hostname" => Some(Self::Name),
            "port" | "httpsport" | "tlsport" | "sslport" | "tcpport" => Some(Self::Port),
            // Any column that looks like a fingerprint must be checked. Otherwise its devices would be paired
            // without verification.
            other
                if ["fingerprint", "thumbprint", "sha256"].iter().any(|word| other.contains(word))
                    || other == "pin" =>
            {
                Some(Self::Fingerprint)
            }
            _ => None,
        }
    }
}

/// Reads the devices in the selected rows of `file`. `on_note` receives remarks for the admin.
pub fn read_csv(
    file: &Path,
    selection: &Selection,
    mut on_note: impl FnMut(&str),
) -> anyhow::Result<Vec<NewDevice>> {
    let named = file.display();
    ensure!(
        std::fs::metadata(file).with_context(|| format!("cannot read {named}"))?.len() <= MAX_FILE_BYTES,
        "{named} is over 8 MiB"
    );
    let rows =
        legate_authoring::read_table(std::fs::read(file)?).map_err(|error| anyhow!("{named}: {error}"))?;
    let columns_of = |row: &Row| row.cells.iter().map(|cell| Column::from_heading(cell)).collect::<Vec<_>>();
    let is_bare_list = rows.iter().all(|row| row.cells.len() == 1)
        && rows.first().is_some_and(|row| NewDevice::new(&row.cells[0], None, None, None).is_ok());
    let (header, columns, body) = match rows
        .iter()
        .position(|row| columns_of(row).contains(&Some(Column::Address)))
    {
        Some(header) => (Some(&rows[header]), columns_of(&rows[header]), &rows[header + 1..]),
        None if is_bare_list => (None, vec![Some(Column::Address)], &rows[..]),
        None => bail!(
            "{named} has no column headed `address`; start it with a row such as: name,address,port,fingerprint"
        ),
    };
    let is_repeated =
        |(index, column): (usize, &Option<Column>)| column.is_some() && columns[..index].contains(column);
    ensure!(
        !columns.iter().enumerate().any(is_repeated),
        "{named} has two columns for the name, address, port or fingerprint; rename one"
    );
    ensure!(!body.is_empty(), "{named} lists no device");
    let in_file = |error| anyhow!("{named}: {}", Inert(error));
    let selected = selection.select(header, body).map_err(in_file)?;
    let is_read = |column: usize| columns.get(column).is_some_and(Option::is_some);
    selected.refuse_open_questions(header, is_read).map_err(in_file)?;
    selected.note.iter().for_each(|note| on_note(note));
    selected
        .rows
        .iter()
        .map(|row| parse_row(row, &columns).map_err(|error| anyhow!("{named}:{}: {error}", row.line)))
        .collect()
}

fn parse_row(row: &Row, columns: &[Option<Column>]) -> Result<NewDevice, &'static str> {
    let mut unread = row
        .cells
        .iter()
        .enumerate()
        .filter(|(index, cell)| !cell.is_empty() && columns.get(*index).is_none_or(Option::is_none));
    if unread.any(|(index, cell)| index >= columns.len() || cell.parse::<Pin>().is_ok()) {
        return Err(
            "a cell has no heading, or holds a fingerprint that would go unchecked; name its column `fingerprint`, or remove the cell",
        );
    }
    let cell = |column| {
        row.cells
            .get(columns.iter().position(|found| *found == Some(column))?)
            .filter(|cell| !cell.is_empty())
    };
    let port = cell(Column::Port)
        .map(|port| port.parse().map_err(|_| "a port is a number from 1 to 65535"))
        .transpose()?;
    let (name, fingerprint) =
        (cell(Column::Name).map(|name| name.parse()), cell(Column::Fingerprint).map(|pin| pin.parse()));
    NewDevice::new(
        cell(Column::Address).ok_or("the address is missing")?,
        port,
        name.transpose()?,
        fingerprint.transpose()?,
    )
}
