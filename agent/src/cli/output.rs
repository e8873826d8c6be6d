//! Printing. Text from outside stays text, and a closed pipe is no crash.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use legate_policy::Inert;

/// One line on standard output.
pub(super) fn line(text: impl Display) {
    writeln!(io::stdout(), "{}", Inert(text)).ok();
}

pub(super) fn json(value: &serde_json::Value) {
    writeln!(io::stdout(), "{value}").ok();
}

/// One line on standard error, after a label such as `error`.
pub(super) fn note(label: &str, text: impl Display) {
    writeln!(io::stderr(), "{label}: {}", Inert(text)).ok();
}

/// One line for the person, where standard output is for a program.
pub(super) fn aside(text: impl Display) {
    writeln!(io::stderr(), "{}", Inert(text)).ok();
}

pub(super) fn errors(error: &anyhow::Error) {
    format!("{error:#}").lines().for_each(|text| note("error", text));
}

/// A target's bytes: exact into a pipe or a file, and inert on a terminal.
pub(super) fn body(bytes: &[u8]) {
    if io::stdout().is_terminal() {
        String::from_utf8_lossy(bytes).lines().for_each(|text| line(text.replace('\t', "    ")));
    } else {
        io::stdout().write_all(bytes).ok();
    }
}
