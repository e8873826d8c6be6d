//! Names and descriptions that the APIs of language models accept.

use std::collections::HashMap;

use heck::ToSnakeCase;

use crate::document::Operation;

const MAX_NAME_BYTES: usize = 64;
const HASH_DIGITS: usize = 6;

/// Names every operation, so that a name does not depend on which operations are chosen.
pub(crate) fn of_actions(operations: &[Operation<'_>], connection: &str) -> Vec<String> {
    // The control plane names a tool CONNECTION__ACTION.
    let max_bytes = MAX_NAME_BYTES.saturating_sub(connection.len() + 2).max(2 * HASH_DIGITS);
    let wanted = Vec::from_iter(operations.iter().map(|operation| {
        let snake_case = |text: &str| text.replace(|c: char| !c.is_ascii_alphanumeric(), " ").to_snake_case();
        let from_id = operation.id().map(snake_case).filter(|name| name.starts_with(char::is_alphabetic));
        from_id.unwrap_or_else(|| snake_case(&format!("{} {}", operation.method, operation.path)))
    }));
    let mut uses = HashMap::<_, usize>::new();
    wanted.iter().for_each(|name| *uses.entry(name).or_default() += 1);
    let unique = |(name, operation): (&String, &Operation<'_>)| {
        if name.len() <= max_bytes && uses[name] == 1 {
            return name.clone();
        }
        let hash = hex::encode(legate_protocol::sha256(
            format!("{} {}", operation.method, operation.path).as_bytes(),
        ));
        let start = &name[..name.len().min(max_bytes - HASH_DIGITS - 1)];
        format!("{}_{}", start.trim_end_matches('_'), &hash[..HASH_DIGITS])
    };
    wanted.iter().zip(operations).map(unique).collect()
}

pub(crate) fn is_property(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES
        && name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// Names the property for a parameter or a field in `place`.
pub(crate) fn of_property(wanted: &str, place: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let words = wanted.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let plain =
        if is_property(wanted) { wanted.into() } else { format!("{:.50}", Vec::from_iter(words).join("_")) };
    let numbered = (2..).map(|number| format!("{place}_{plain:.50}_{number}"));
    let mut candidates = [plain.clone(), format!("{place}_{plain:.50}")].into_iter().chain(numbered);
    // The control plane uses `_device` to choose a device.
    candidates.find(|name| is_property(name) && name != "_device" && !is_taken(name)).unwrap_or_default()
}

/// Puts `text` on one line, and cuts it to whole sentences if it is longer than `max_chars`.
pub(crate) fn shorten(text: &str, max_chars: usize) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    // A proposal with such a word is refused, because an example of a token looks like a real one.
    let is_plain = |word: &&str| {
        word.len() < 20 || word.bytes().filter(u8::is_ascii_digit).count() < 2 && !word.contains(['@', '_'])
    };
    let line = Vec::from_iter(words.take(max_chars).map(|word| Some(word).filter(is_plain).unwrap_or("…")))
        .join(" ");
    match line.char_indices().nth(max_chars - 1) {
        None => line,
        Some((end, _)) => {
            line[..end].rfind(". ").map_or_else(|| format!("{}…", &line[..end]), |stop| line[..=stop].into())
        }
    }
}
