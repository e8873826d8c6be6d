//! The text of one config file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use super::WithLine;
use super::deserializer::{ParseError, ValueReader};
use crate::Problem;

/// The size limit for any config file or import.
pub const MAX_FILE_BYTES: u64 = 32 * 1024 * 1024;

/// The text of a config file, with the file's name for error messages.
pub struct Source {
    file: PathBuf,
    /// The folder at which relative paths in the file start.
    base: PathBuf,
    is_under_review: bool,
    text: String,
    line_starts: Vec<usize>,
}

impl Source {
    /// Reads and decodes `file`. Relative paths in the file start at `base`.
    pub fn read(file: &Path, base: &Path) -> Result<Self, Problem> {
        let bytes = read_bounded(file).map_err(|error| unreadable(file, &error))?;
        Ok(Self::new(file, base, decode_text(file, &bytes)?))
    }

    /// Wraps text that has been read already, or that is not on disk yet.
    pub fn new(file: &Path, base: &Path, text: String) -> Self {
        let breaks = text.match_indices('\n').map(|(offset, _)| offset + 1);
        let line_starts = std::iter::once(0).chain(breaks).collect();
        Self { file: file.to_owned(), base: base.to_owned(), is_under_review: false, text, line_starts }
    }

    /// Wraps text that is reviewed away from the agent's machine. The CA files that it names are not opened, and its
    /// relative paths stay relative.
    pub fn for_review(file: &Path, text: String) -> Self {
        Self { is_under_review: true, ..Self::new(file, Path::new(""), text) }
    }

    pub(super) fn is_under_review(&self) -> bool {
        self.is_under_review
    }

    /// Returns the file's name.
    pub fn file(&self) -> &Path {
        &self.file
    }

    pub(crate) fn parse<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        self.parse_except(&[])
    }

    /// Parses the file, and ignores the top-level `keys`.
    pub(crate) fn parse_except<T: DeserializeOwned>(&self, keys: &[&str]) -> Result<T, Problem> {
        let mut table = self.table()?;
        keys.iter().for_each(|key| drop(table.remove(*key)));
        T::deserialize(ValueReader::root(self, &DeValue::Table(table))).map_err(|error| self.problem(error))
    }

    /// Parses the value of one top-level key.
    pub(crate) fn parse_only<T: DeserializeOwned>(&self, key: &str) -> Result<Option<WithLine<T>>, Problem> {
        let only =
            DeValue::Table(self.table()?.into_iter().filter(|(name, _)| name.get_ref() == key).collect());
        let read = BTreeMap::<String, WithLine<T>>::deserialize(ValueReader::root(self, &only));
        Ok(read.map_err(|error| self.problem(error))?.into_values().next())
    }

    /// Parses each entry of a top-level list, and skips the entries that are invalid.
    pub(crate) fn parse_each<T: DeserializeOwned>(&self, key: &str) -> Vec<T> {
        let Ok(table) = self.table() else { return Vec::new() };
        let Some(list) = table.get(key) else { return Vec::new() };
        let entries = list.get_ref().as_array().map_or(std::slice::from_ref(list), |entries| &entries[..]);
        let whole = DeValue::Table(DeTable::new());
        entries
            .iter()
            .filter_map(|entry| T::deserialize(ValueReader::root(self, &whole).child(entry, None)).ok())
            .collect()
    }

    /// Wraps a part of this file, so that the part can be parsed by itself.
    pub(crate) fn fragment(&self, text: &str) -> Self {
        Self::new(&self.file, &self.base, text.into())
    }

    /// Parses the text as TOML, and keeps the position of each key and value.
    pub fn table(&self) -> Result<DeTable<'_>, Problem> {
        DeTable::parse(&self.text).map(toml::Spanned::into_inner).map_err(|error| self.syntax_problem(&error))
    }

    /// Parses the text as TOML, and converts it to JSON.
    pub fn json(&self) -> Result<serde_json::Map<String, serde_json::Value>, Problem> {
        Ok(self
            .table()?
            .iter()
            .map(|(key, value)| (key.get_ref().to_string(), super::to_json(value.get_ref())))
            .collect())
    }

    /// Returns the text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Returns a problem on the line that holds the byte `offset` of the text.
    pub fn problem_at(&self, offset: usize, message: impl std::fmt::Display) -> Problem {
        self.problem(ParseError::at(self.line_of(offset), message))
    }

    pub(crate) fn problem(&self, error: ParseError) -> Problem {
        error.in_file(&self.file)
    }

    pub(crate) fn digest(&self) -> [u8; 32] {
        legate_protocol::sha256(self.text.as_bytes())
    }

    pub(super) fn base(&self) -> &Path {
        &self.base
    }

    /// Returns the line, counted from 1, that holds the byte `offset` of the text.
    pub fn line_of(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= offset)
    }

    fn syntax_problem(&self, error: &toml::de::Error) -> Problem {
        let line = self.line_of(error.span().map_or(0, |span| span.start));
        let text = self.text.lines().nth(line - 1).unwrap_or_default();
        let fix = if text.contains('\0') {
            "the line holds a control character (NUL), as UTF-32 and UTF-16 without a byte-order mark do; save \
             the file as UTF-8"
        } else if text.trim_start().starts_with("```") || text.trim_start().starts_with("~~~") {
            "this line is a Markdown fence; remove it, and the one that closes it"
        } else if text.contains('\r') {
            "the line holds a stray carriage return; save the file with LF or CRLF line endings"
        } else if text.trim_start().starts_with("//") || text.trim_start().starts_with(';') {
            "a comment starts with #"
        } else if text.contains(['“', '”', '‘', '’']) {
            "replace the curly quotes with straight ones (\")"
        } else if text.contains(['\u{a0}', '\u{200b}', '\u{feff}']) {
            "the line holds an invisible character, such as a no-break space; type it again"
        } else if text.contains(|character: char| character.is_control() && character != '\t') {
            "the line holds a control character; type it again"
        } else if error.message().contains("escape") {
            "a backslash in double quotes starts an escape; write it twice, or use single quotes"
        } else if error.message().contains("duplicate") {
            "keep one of the two; a repeated section takes double brackets, such as [[allow]]"
        } else {
            "text goes in quotes, as in key = \"value\", and lists in brackets, as in key = [\"a\", \"b\"]"
        };
        self.problem(ParseError::at(line, format!("not valid TOML ({}); {fix}", error.message())))
    }
}

/// Decodes the bytes of the config file `file`. They must be UTF-8, or UTF-16 with a byte-order mark.
pub fn decode_text(file: &Path, bytes: &[u8]) -> Result<String, Problem> {
    legate_files::decode(bytes).map_err(|error| ParseError::at(error.line, error).in_file(file))
}

/// Reads a regular file of at most [`MAX_FILE_BYTES`].
pub fn read_bounded(file: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe would wait for a writer.
    if !std::fs::metadata(file)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    File::open(file)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    check_size(bytes.len()).map(|()| bytes)
}

/// Fails if a file of this length would exceed [`MAX_FILE_BYTES`].
pub fn check_size(bytes: usize) -> io::Result<()> {
    if bytes as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is larger than the limit of 32 MiB"));
    }
    Ok(())
}

/// Turns an error from reading `file` into a problem that names the fix.
pub fn unreadable(file: &Path, error: &io::Error) -> Problem {
    let message = match error.kind() {
        io::ErrorKind::NotFound => "no such file; create it, or point --config-dir at its folder".into(),
        io::ErrorKind::PermissionDenied => "permission denied; let the user that runs legate read it".into(),
        _ => format!("cannot be read: {error}"),
    };
    Problem { file: file.to_owned(), line: None, message }
}
