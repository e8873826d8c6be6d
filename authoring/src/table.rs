//! A CSV file, however a spreadsheet or a person saved it.

use std::collections::HashMap;

use legate_policy::reading::Encoding;

/// On a tie the last wins: a comma is the likeliest to be part of a cell.
const SEPARATORS: [u8; 3] = *b",;\t";
/// How many rows it takes to tell the separator.
const SAMPLE_ROWS: usize = 200;

/// A row that has something in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// Where it starts in its file, counted from 1.
    pub line: usize,
    /// Its cells, trimmed.
    pub cells: Vec<String>,
}

/// Reads cells parted by commas, semicolons or tabs. Empty rows, `#` comment lines and Markdown
/// fences are dropped; title and header rows are left in.
pub fn read_table(bytes: Vec<u8>) -> Result<Vec<Row>, String> {
    rows_of(&exported_text(&bytes)?)
}

/// The text of an export, with every line ending in LF.
pub(crate) fn exported_text(bytes: &[u8]) -> Result<String, String> {
    if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0") {
        return Err("this is a workbook or an archive, not text; save the sheet as CSV".into());
    }
    let text = match Encoding::decode(bytes) {
        Ok((text, _)) => text,
        Err(fault) if bytes.contains(&0) => return Err(fault.to_string()),
        // Excel's plain "CSV" is in a Windows code page. Those agree on ASCII, which is all that is used.
        Err(_) => bytes.iter().copied().map(char::from).collect(),
    };
    if text.contains('\0') {
        return Err("this is not a text file; save it as CSV, in UTF-8".into());
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n").replace(['\u{feff}', '\u{200b}'], "") + "\n")
}

pub(crate) fn rows_of(text: &str) -> Result<Vec<Row>, String> {
    let first_line = text.lines().next().unwrap_or_default();
    match first_line.trim_matches(['"', ' ']).to_ascii_lowercase().strip_prefix("sep=").map(str::as_bytes) {
        Some(&[separator, ..]) => rows(text.strip_prefix(first_line).unwrap_or(text), separator).collect(),
        _ => {
            let likeliest = SEPARATORS.into_iter().max_by_key(|&separator| evenness(text, separator));
            rows(text, likeliest.unwrap_or(b',')).collect()
        }
    }
}

/// How many of the first rows this separator parts into the same number of cells.
fn evenness(text: &str, separator: u8) -> (usize, bool) {
    let mut rows_by_width = HashMap::new();
    for row in rows(text, separator).take(SAMPLE_ROWS).flatten().filter(|row| row.cells.len() > 1) {
        *rows_by_width.entry(row.cells.len()).or_insert(0) += 1;
    }
    let even_rows = rows_by_width.into_values().max().unwrap_or(0);
    (even_rows, even_rows == 0 && separator == b',')
}

fn rows(text: &str, separator: u8) -> impl Iterator<Item = Result<Row, String>> {
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .comment(Some(b'#'))
        .from_reader(text.as_bytes());
    let (mut record, mut offset, mut next_line) = (csv::StringRecord::new(), 0, 1);
    let all = std::iter::from_fn(move || {
        match reader.read_record(&mut record) {
            Ok(true) => {}
            Ok(false) => return None,
            Err(error) => return Some(Err(format!("line {next_line}: {error}"))),
        }
        // The reader's own count starts before the blank and comment lines that it passed over.
        let end = usize::try_from(reader.position().byte()).unwrap_or(text.len());
        let lines: Vec<_> = text.get(offset..end).unwrap_or_default().lines().collect();
        let passed_over = lines.iter().take_while(|line| line.is_empty() || line.starts_with('#')).count();
        let line = next_line + passed_over;
        (offset, next_line) = (end, next_line + lines.len());

        let quotes: usize = lines.iter().skip(passed_over).map(|line| line.matches('"').count()).sum();
        if !quotes.is_multiple_of(2) && record.iter().any(|cell| cell.contains('\n')) {
            return Some(Err(format!("line {line}: a quote is never closed; close it, or remove it")));
        }
        Some(Ok(Row { line, cells: record.iter().map(trimmed).collect() }))
    });
    all.filter(|row| row.as_ref().map_or(true, has_content))
}

/// The reader keeps the quotes of a cell that has a space before them.
fn trimmed(cell: &str) -> String {
    let cell = cell.trim();
    cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(cell).trim().to_owned()
}

fn has_content(row: &Row) -> bool {
    row.cells.iter().any(|cell| !cell.is_empty())
        && !row.cells.first().is_some_and(|cell| cell.starts_with('#') || cell.starts_with("```"))
}
