//! Errors in config files, written for the person who has to fix them.

use std::fmt::{self, Write};
use std::path::PathBuf;

/// One error in a file, with its location, its cause and its fix.
///
/// The line itself is never quoted, because a secret that was pasted there by mistake would reach the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// The file that has the error.
    pub file: PathBuf,
    /// The line, counted from 1. `None` means that the error concerns the whole file.
    pub line: Option<usize>,
    /// The cause and the fix.
    pub message: String,
}

impl Problem {
    /// Whether the process or the machine has run out of file descriptors. The file itself may then be fine.
    ///
    /// This looks at the message, because an error about a CA file passes through serde, which keeps only its text.
    pub fn is_temporary(&self) -> bool {
        const ENFILE: i32 = 23;
        const EMFILE: i32 = 24;
        [ENFILE, EMFILE]
            .into_iter()
            .any(|code| self.message.contains(&std::io::Error::from_raw_os_error(code).to_string()))
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Inert(self.file.display()))?;
        if let Some(line) = self.line {
            write!(f, ":{line}")?;
        }
        write!(f, ": {}", Inert(&self.message))
    }
}

impl std::error::Error for Problem {}

/// One or more errors in config files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problems(pub Vec<Problem>);

impl Problems {
    pub(crate) fn or<T>(problems: Vec<Problem>, value: T) -> Result<T, Self> {
        if problems.is_empty() { Ok(value) } else { Err(Self(problems)) }
    }
}

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.0.iter().map(Problem::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for Problems {}

/// Displays untrusted text, and escapes each character that could control a terminal or forge a log line.
#[derive(Debug)]
pub struct Inert<T>(pub T);

impl<T: fmt::Display> fmt::Display for Inert<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for character in self.0.to_string().chars() {
            if character.is_control() || is_invisible(character) {
                write!(f, "{}", character.escape_default())?;
            } else {
                f.write_char(character)?;
            }
        }
        Ok(())
    }
}

/// Matches Unicode's line separators and its default-ignorable code points, which can reorder or hide text.
fn is_invisible(character: char) -> bool {
    matches!(
        u32::from(character),
        0xad | 0x34f | 0x61c | 0x115f..=0x1160 | 0x17b4..=0x17b5 | 0x180b..=0x180f | 0x200b..=0x200f | 0x2028..=0x202e
            | 0x2060..=0x206f | 0x3164 | 0xfe00..=0xfe0f | 0xfeff | 0xffa0 | 0xfff0..=0xfffb | 0x1bca0..=0x1bca3
            | 0x1d173..=0x1d17a | 0xe0000..=0xe0fff
    )
}
