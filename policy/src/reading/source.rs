//! A file's text, however an editor saved it.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use super::deserializer::{Fault, Reader};
use crate::Problem;

const MAX_FILE_BYTES: u64 = 32 * 1024 * 1024;

pub(crate) struct Source {
    file: PathBuf,
    /// Where relative paths in the file start.
    base: PathBuf,
    text: String,
    line_starts: Vec<usize>,
}

impl Source {
    pub(crate) fn read(file: &Path, base: &Path) -> Result<Self, Problem> {
        let whole_file = |message| Problem { file: file.to_owned(), line: None, message };
        let bytes = read_bounded(file).map_err(|error| whole_file(describe(&error)))?;
        let text = decode(bytes).map_err(|fault| fault.in_file(file))?;
        Ok(Self::new(file, base, text))
    }

    pub(crate) fn new(file: &Path, base: &Path, text: String) -> Self {
        let breaks = text.match_indices('\n').map(|(offset, _)| offset + 1);
        let line_starts = std::iter::once(0).chain(breaks).collect();
        Self { file: file.to_owned(), base: base.to_owned(), text, line_starts }
    }

    pub(crate) fn parse<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        let table = DeTable::parse(&self.text).map_err(|error| self.syntax_problem(&error))?;
        let root = DeValue::Table(table.into_inner());
        T::deserialize(Reader::root(self, &root)).map_err(|fault| self.problem(fault))
    }

    pub(crate) fn problem(&self, fault: Fault) -> Problem {
        fault.in_file(&self.file)
    }

    pub(crate) fn digest(&self) -> [u8; 32] {
        legate_protocol::sha256(self.text.as_bytes())
    }

    pub(super) fn base(&self) -> &Path {
        &self.base
    }

    pub(super) fn line_of(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= offset)
    }

    fn syntax_problem(&self, error: &toml::de::Error) -> Problem {
        let line = self.line_of(error.span().map_or(0, |span| span.start));
        let text = self.text.lines().nth(line - 1).unwrap_or_default();
        let remedy = if text.contains(['“', '”', '‘', '’']) {
            "replace the curly quotes with straight ones (\")"
        } else if text.contains(['\u{a0}', '\u{200b}', '\u{feff}']) {
            "the line holds an invisible character, such as a no-break space; type it again"
        } else if error.message().contains("duplicate") {
            "keep one of the two; a repeated section takes double brackets, such as [[allow]]"
        } else {
            "text goes in quotes, as in key = \"value\", and lists in brackets, as in key = [\"a\", \"b\"]"
        };
        self.problem(Fault::at(line, format!("not valid TOML ({}); {remedy}", error.message())))
    }
}

fn read_bounded(file: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe would wait for a writer.
    if !std::fs::metadata(file)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    File::open(file)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is larger than the limit of 32 MiB"));
    }
    Ok(bytes)
}

fn describe(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::NotFound => "no such file; create it, or point --config-dir at its folder".into(),
        io::ErrorKind::PermissionDenied => "permission denied; let the user that runs legate read it".into(),
        _ => format!("cannot be read: {error}"),
    }
}

/// UTF-8 or UTF-16, with or without a byte-order mark.
fn decode(bytes: Vec<u8>) -> Result<String, Fault> {
    let text = match bytes.as_slice() {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => decode_utf16(&bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => decode_utf16(&bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = valid.iter().filter(|&&byte| byte == b'\n').count() + 1;
            Fault::at(line, "this line is not UTF-8; save the file as UTF-8")
        })?,
    };
    Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
}

fn decode_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Fault> {
    let (pairs, odd_byte) = bytes.as_chunks::<2>();
    let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
    String::from_utf16(&units)
        .ok()
        .filter(|_| odd_byte.is_empty())
        .ok_or_else(|| Fault::at(1, "the file starts as UTF-16 but is damaged; save it as UTF-8"))
}
