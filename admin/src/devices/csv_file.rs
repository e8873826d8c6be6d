//! Reads a list of devices to pair or to repin from a CSV file.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use legate_authoring::{BadRows, Row, Selection};
use legate_dial::Pin;
use legate_policy::{Device, DeviceName, Inert, Rules};

use super::NewDevice;

const MAX_FILE_BYTES: u64 = 8 << 20;
const EXAMPLE_HEADER: &str = "start it with a row such as: name,address,port,fingerprint";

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

/// Reads the bytes of a file of devices.
pub fn read_file(file: &Path) -> anyhow::Result<Vec<u8>> {
    let named = file.display();
    ensure!(
        std::fs::metadata(file).with_context(|| format!("cannot read {named}"))?.len() <= MAX_FILE_BYTES,
        "{named} is over 8 MiB"
    );
    Ok(std::fs::read(file)?)
}

/// The selected rows of a file of devices.
pub struct DeviceFile {
    name: String,
    columns: Vec<Option<Column>>,
    rows: Vec<Row>,
    /// How many rows were selected, if some were left out.
    pub note: Option<String>,
}

/// The cells of one row.
struct Cells<'a> {
    address: Option<&'a String>,
    port: Option<u16>,
    name: Option<DeviceName>,
    fingerprint: Option<Pin>,
}

impl DeviceFile {
    /// Parses the `bytes` of the file `named`.
    pub fn parse(named: impl Display, bytes: Vec<u8>, selection: &Selection) -> anyhow::Result<Self> {
        let named = Inert(named).to_string();
        let rows = legate_authoring::read_table(bytes).map_err(|error| anyhow!("{named}: {error}"))?;
        let columns_of =
            |row: &Row| row.cells.iter().map(|cell| Column::from_heading(cell)).collect::<Vec<_>>();
        let is_bare_list = rows.iter().all(|row| row.cells.len() == 1)
            && rows.first().is_some_and(|row| NewDevice::new(&row.cells[0], None, None, None).is_ok());
        let header_with = |column| rows.iter().position(|row| columns_of(row).contains(&Some(column)));
        let (header, columns, body) = match header_with(Column::Address).or_else(|| header_with(Column::Name))
        {
            Some(header) => (Some(&rows[header]), columns_of(&rows[header]), &rows[header + 1..]),
            None if is_bare_list => (None, vec![Some(Column::Address)], &rows[..]),
            None => bail!("{named} has no column headed `address` or `name`; {EXAMPLE_HEADER}"),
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
        Ok(Self { name: named, columns, rows: selected.rows, note: selected.note })
    }

    /// Returns the devices to pair.
    pub fn new_devices(&self) -> anyhow::Result<Vec<NewDevice>> {
        ensure!(
            self.columns.contains(&Some(Column::Address)),
            "{} has no column headed `address`; {EXAMPLE_HEADER}",
            self.name
        );
        let (mut names, mut origins) = (HashSet::new(), HashSet::new());
        self.each_row(|Cells { address, port, name, fingerprint }| {
            let device = NewDevice::new(address.ok_or("the address is missing")?, port, name, fingerprint)?;
            let (name, address) = (device.name.as_str(), device.origin.authority());
            match names.insert(name.to_owned()) && origins.insert(device.origin.clone()) {
                true => Ok(device),
                false => Err(format!(
                    "{name} at {address} repeats an earlier row's name or address; remove one of the rows"
                )),
            }
        })
    }

    /// Returns the devices of `rules` that the rows name, each with the fingerprint that its row gives.
    pub fn known_devices<'r>(&self, rules: &'r Rules) -> anyhow::Result<Vec<(&'r Device, Option<Pin>)>> {
        let by_origin: HashMap<_, _> = rules.devices.iter().map(|device| (&device.origin, device)).collect();
        let mut seen = HashSet::new();
        self.each_row(|Cells { address, port, name, fingerprint }| {
            let origin = address
                .map(|address| NewDevice::new(address, port, None, None))
                .transpose()?
                .map(|row| row.origin);
            let device = match (&name, &origin) {
                (Some(name), _) => rules.devices.get(name.as_str()),
                (None, Some(origin)) => by_origin.get(origin).copied(),
                (None, None) => return Err("the row has neither a name nor an address".into()),
            };
            let device =
                device.ok_or("the allowlist has no such device; pair it first, or remove the row")?;
            match origin {
                Some(origin) if origin != device.origin => Err(format!(
                    "the allowlist has `{}` at {}; correct the row",
                    device.name,
                    device.origin.authority()
                )),
                _ if !seen.insert(&device.name) => {
                    Err(format!("`{}` is in an earlier row too; remove one of the rows", device.name))
                }
                _ => Ok((device, fingerprint)),
            }
        })
    }

    /// Reads every row. The error has one line for each bad row.
    fn each_row<T>(&self, mut read: impl FnMut(Cells<'_>) -> Result<T, String>) -> anyhow::Result<Vec<T>> {
        let mut bad = BadRows::default();
        let rows = self.rows.iter().filter_map(|row| {
            bad.check(row, cells(row, &self.columns).map_err(String::from).and_then(&mut read))
        });
        let rows = rows.collect();
        ensure!(bad.is_empty(), bad.describe(|line| format!("{}:{line}", self.name)));
        Ok(rows)
    }
}

fn cells<'a>(row: &'a Row, columns: &[Option<Column>]) -> Result<Cells<'a>, &'static str> {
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
    Ok(Cells {
        address: cell(Column::Address),
        port,
        name: name.transpose()?,
        fingerprint: fingerprint.transpose()?,
    })
}
