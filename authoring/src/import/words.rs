//! The entries on one line of a list, or in one cell.

use std::net::IpAddr;

use legate_allowlist::Network;

use super::mask;

/// Parts a line at commas, semicolons and spaces, keeping `10.0.0.5 - 10.0.0.9` and `10.0.0.0 /24` whole.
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

/// What comes before a `#` or a `//`, and the comment after it.
pub(super) fn split_comment(line: &str) -> (&str, &str) {
    let slashes = if line.trim_start().starts_with("//") { Some(0) } else { line.find(" //") };
    let (entries, comment) =
        line.split_at(line.find('#').into_iter().chain(slashes).min().unwrap_or(line.len()));
    (entries, comment.trim_matches(|letter: char| letter.is_whitespace() || "#/".contains(letter)))
}

/// Whether a word was meant as an address, even if it is a wrong one. Dates and times are not.
pub(super) fn is_address_like(word: &str) -> bool {
    let start = word.split(['/', '-']).next().unwrap_or_default();
    let is_dotted =
        start.matches('.').count() >= 3 && start.starts_with(|first: char| first.is_ascii_digit());
    is_dotted || start.parse::<IpAddr>().is_ok()
}

pub(super) fn network(word: &str) -> Result<Network, String> {
    if mask::is_dotted(word) {
        return Err(format!(
            "`{word}` is a mask, not an address; write the network with its prefix length, as in `10.0.0.0/24`"
        ));
    }
    word.parse().map_err(|error: legate_allowlist::SpellingError| error.to_string())
}
