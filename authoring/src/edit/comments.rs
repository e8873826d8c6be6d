//! Keeps the comments of lines that an edit has replaced.

use std::collections::HashMap;

use toml_parser::Source;
use toml_parser::lexer::TokenKind;

const HEADING: &str = "# These comments stood beside lines that a change has replaced:";

/// Returns `new`, with each comment of `old` that is missing from it appended at the end.
pub(super) fn restore(old: &str, new: String) -> String {
    let mut remaining = HashMap::<&str, usize>::new();
    for comment in comments(&new) {
        *remaining.entry(comment).or_default() += 1;
    }
    let is_lost = |comment: &&str| match remaining.get_mut(*comment) {
        Some(count @ 1..) => {
            *count -= 1;
            false
        }
        _ => true,
    };
    let lost: Vec<_> = comments(old).filter(is_lost).collect();
    if lost.is_empty() { new } else { format!("{}\n\n{HEADING}\n{}\n", new.trim_end(), lost.join("\n")) }
}

pub(super) fn has_comment(toml: &str) -> bool {
    comments(toml).next().is_some()
}

fn comments(toml: &str) -> impl Iterator<Item = &str> {
    let tokens = Source::new(toml).lex().filter(|token| token.kind() == TokenKind::Comment);
    tokens.filter_map(|token| Some(toml.get(token.span().start()..token.span().end())?.trim_end()))
}
