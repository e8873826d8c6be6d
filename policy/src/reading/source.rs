//! A file's text, however an editor saved it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use super::deserializer::{Fault, Reader};
use super::{At, Encoding};
use crate::Problem;

/// The most that is read of any file.
pub const MAX_FILE_BYTES: u64 = 32 * 1024 * 1024;

pub struct Source {
    file: PathBuf,
    /// Where relative paths in the file start.
    base: PathBuf,
    text: String,
    line_starts: Vec<usize>,
}

impl Source {
    pub fn read(file: &Path, base: &Path) -> Result<Self, Problem> {
        let bytes = read_bounded(file).map_err(|error| unreadable(file, &error))?;
        let (text, _) = Encoding::decode(&bytes).map_err(|fault| fault.in_file(file))?;
        Ok(Self::new(file, base, text))
    }

    /// For a file that does not load: bytes that are not text are replaced, so that the rest can be read.
    pub(crate) fn read_lossy(file: &Path, base: &Path) -> io::Result<Self> {
        let bytes = read_bounded(file)?;
        let text = Encoding::decode(&bytes)
            .map_or_else(|_| String::from_utf8_lossy(&bytes).into_owned(), |(text, _)| text);
        Ok(Self::new(file, base, text))
    }

    pub fn new(file: &Path, base: &Path, text: String) -> Self {
        let breaks = text.match_indices('\n').map(|(offset, _)| offset + 1);
        let line_starts = std::iter::once(0).chain(breaks).collect();
        Self { file: file.to_owned(), base: base.to_owned(), text, line_starts }
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        self.parse_but(&[])
    }

    /// Passes over these top-level keys.
    pub(crate) fn parse_but<T: DeserializeOwned>(&self, keys: &[&str]) -> Result<T, Problem> {
        let mut table = self.table()?;
        keys.iter().for_each(|key| drop(table.remove(*key)));
        T::deserialize(Reader::root(self, &DeValue::Table(table))).map_err(|fault| self.problem(fault))
    }

    /// The value of one top-level key.
    pub(crate) fn parse_only<T: DeserializeOwned>(&self, key: &str) -> Result<Option<At<T>>, Problem> {
        let only =
            DeValue::Table(self.table()?.into_iter().filter(|(name, _)| name.get_ref() == key).collect());
        let read = BTreeMap::<String, At<T>>::deserialize(Reader::root(self, &only));
        Ok(read.map_err(|fault| self.problem(fault))?.into_values().next())
    }

    /// Those entries of a top-level list that can be read.
    pub(crate) fn parse_each<T: DeserializeOwned>(&self, key: &str) -> Vec<T> {
        let Ok(table) = self.table() else { return Vec::new() };
        let Some(list) = table.get(key) else { return Vec::new() };
        let entries = list.get_ref().as_array().map_or(std::slice::from_ref(list), |entries| &entries[..]);
        let whole = DeValue::Table(DeTable::new());
        entries
            .iter()
            .filter_map(|entry| T::deserialize(Reader::root(self, &whole).child(entry, None)).ok())
            .collect()
    }

    /// A part of this file, to be parsed by itself.
    pub(crate) fn fragment(&self, text: &str) -> Self {
        Self::new(&self.file, &self.base, text.into())
    }

    pub fn table(&self) -> Result<DeTable<'_>, Problem> {
        DeTable::parse(&self.text).map(toml::Spanned::into_inner).map_err(|error| self.syntax_problem(&error))
    }

    pub fn json(&self) -> Result<serde_json::Map<String, serde_json::Value>, Problem> {
        Ok(self
            .table()?
            .iter()
            .map(|(key, value)| (key.get_ref().to_string(), super::to_json(value.get_ref())))
            .collect())
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn problem(&self, fault: Fault) -> Problem {
        fault.in_file(&self.file)
    }

    pub fn digest(&self) -> [u8; 32] {
        legate_protocol::sha256(self.text.as_bytes())
    }

    pub(super) fn base(&self) -> &Path {
        &self.base
    }

    pub fn line_of(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= offset)
    }

    fn syntax_problem(&self, error: &toml::de::Error) -> Problem {
        let line = self.line_of(error.span().map_or(0, |span| span.start));
        let text = self.text.lines().nth(line - 1).unwrap_or_default();
        let remedy = if text.trim_start().starts_with("```") || text.trim_start().starts_with("~~~") {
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
        self.problem(Fault::at(line, format!("not valid TOML ({}); {remedy}", error.message())))
    }
}

pub fn read_bounded(file: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe would wait for a writer.
    if !std::fs::metadata(file)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    File::open(file)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    check_size(bytes.len()).map(|()| bytes)
}

pub fn check_size(bytes: usize) -> io::Result<()> {
    if bytes as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is larger than the limit of 32 MiB"));
    }
    Ok(())
}

pub fn unreadable(file: &Path, error: &io::Error) -> Problem {
    let message = match error.kind() {
        io::ErrorKind::NotFound => "no such file; create it, or point --config-dir at its folder".into(),
        io::ErrorKind::PermissionDenied => "permission denied; let the user that runs legate read it".into(),
        _ => format!("cannot be read: {error}"),
    };
    Problem { file: file.to_owned(), line: None, message }
}
