//! Splits one line of a list, or one cell, into its entries.

use std::net::IpAddr;

use legate_allowlist::Network;

use super::mask;
use super::undecoded::{self, UNDECODED};

/// Splits a line at commas, semicolons and spaces, but keeps `10.0.0.5 - 10.0.0.9` and `10.0.0.0 /24` whole.
pub(super) fn words(line: &str) -> Vec<String> {
    let line = if line.starts_with("```") { "" } else { split_comment(line).0 }.replace(['–', '—'], "-");
    let mut words: Vec<String> = Vec::new();
    for cell in line.trim_start().trim_start_matches("- ").split([',', ';', '\t']) {
        let first_of_cell = words.len();
        for word in cell.split_whitespace() {
            let word = word.trim_matches(['"', '\'', '“', '”', '[', ']']);
            let word = if word == "to" { "-" } else { word };
            match words.get_mut(first_of_cell..).and_then(<[_]>::last_mut) {
                Some(last) if last.ends_with(['-', '/']) || word.starts_with(['-', '/']) => {
                    last.push_str(word)
                }
                _ if word.is_empty() => {}
                _ => words.push(word.to_owned()),
            }
        }
    }
    words
}

/// Splits a line at a `#` or a `//`, and returns the entries and the comment.
pub(super) fn split_comment(line: &str) -> (&str, &str) {
    let slashes = if line.trim_start().starts_with("//") { Some(0) } else { line.find(" //") };
    let (entries, comment) =
        line.split_at(line.find('#').into_iter().chain(slashes).min().unwrap_or(line.len()));
    (entries, comment.trim_matches(|letter: char| letter.is_whitespace() || "#/".contains(letter)))
}

/// Converts `text` to lower case, and collapses its whitespace to single spaces.
pub(super) fn fold(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ").to_lowercase()
}

/// Returns whether a word was meant as an address, even if it is an invalid one. Dates and times do not count.
pub(super) fn is_address_like(word: &str) -> bool {
    // An undecoded character may have been a space. It must not make a row with an address look like a title.
    word.split(UNDECODED).any(|part| {
        let start = part.split(['/', '-']).next().unwrap_or_default();
        let is_dotted =
            start.matches('.').count() >= 3 && start.starts_with(|first: char| first.is_ascii_digit());
        is_dotted || start.parse::<IpAddr>().is_ok()
    })
}

pub(super) fn network(word: &str) -> Result<Network, String> {
    undecoded::refuse(word)?;
    if mask::is_dotted(word) {
        return Err(format!(
            "`{word}` is a mask, not an address; write the network with its prefix length, as in `10.0.0.0/24`"
        ));
    }
    word.parse().map_err(|error: legate_allowlist::ParseError| error.to_string())
}
