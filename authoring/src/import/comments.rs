//! Refuses an entry whose comment says that the entry is not wanted (LEGATE-SEC-003).

use super::verdicts::{is_contrary_comment, is_contrary_title};
use super::words::{is_address_like, split_comment, words};
use crate::{EntryKind, Row};

/// A longer comment on a line of its own is prose, and not the title of the entries below it.
const MAX_TITLE_WORDS: usize = 4;

/// The comments of a file that is to become a rule of one kind.
pub(super) struct Comments<'a> {
    pub(super) lines: Vec<&'a str>,
    pub(super) kind: EntryKind,
    pub(super) are_ignored: bool,
}

impl Comments<'_> {
    /// Checks a row of a list, whose comment runs to the end of the line.
    pub(super) fn check_line(&self, row: &Row) -> Result<(), String> {
        self.check(row, self.lines.get(row.line - 1).unwrap_or(&""))
    }

    /// Checks the comment in `entry`, which is a part of `row`, and the comments directly above that row.
    pub(super) fn check(&self, row: &Row, entry: &str) -> Result<(), String> {
        if self.are_ignored {
            return Ok(());
        }
        let above = self.lines.iter().take(row.line - 1).rev().map(|line| split_comment(line));
        let titles = above.take_while(|(entries, _)| entries.trim().is_empty()).map(|(_, comment)| comment);
        let mut titles =
            titles.take_while(|comment| !words(comment).iter().any(|word| is_address_like(word)));
        let contrary = Some(split_comment(entry).1).filter(|comment| is_contrary_comment(comment, self.kind));
        let is_contrary = |title: &&str| {
            title.split_whitespace().count() <= MAX_TITLE_WORDS && is_contrary_title(title, self.kind)
        };
        contrary.or_else(|| titles.find(is_contrary)).map_or(Ok(()), |comment| {
            Err(format!(
                "its comment says `{comment:.60}`, but the rule would {} it; remove the entries that are not \
                 wanted, or give --ignore-comments to take them all",
                self.kind
            ))
        })
    }
}
