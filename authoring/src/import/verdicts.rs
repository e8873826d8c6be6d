//! Detects headings, cells and comments that may say that an entry is not wanted (LEGATE-SEC-003).

use jiff::civil::Date;

use super::undecoded::{self, UNDECODED, may_be_one_of, may_contain_stem};
use super::words::fold;
use crate::EntryKind;

/// A word that starts with one of these says that something is not wanted.
const DENY_STEMS: &[&str] = &[
    "deny",
    "denied",
    "disallow",
    "blocked",
    "blocklist",
    "blacklist",
    "reject",
    "exclud",
    "exclusion",
    "forbid",
    "prohibit",
    "banned",
    "unauthori",
    "unapproved",
    "untrusted",
    "unwanted",
    "unused",
    "disabl",
    "inactive",
    "expired",
    "revok",
    "suspend",
    "quarantin",
    "decom",
    "retir",
    "obsolete",
    "deprecat",
    "terminated",
    "cancel",
    "delet",
    "remov",
    "ignor",
    "gesperrt",
    "verboten",
];
const DENY_PHRASES: &[&str] = &[
    "not allowed",
    "not approved",
    "not permitted",
    "not in use",
    "not used",
    "not needed",
    "no longer",
    "do not allow",
    "do not open",
    "do not use",
    "to block",
    "block list",
    "black list",
];
const ALLOW_STEMS: &[&str] = &["allow", "permit", "approved", "whitelist", "trusted"];
/// These words also have harmless meanings, as in `CIDR block`. They count only above a yes, a no or a date.
const AMBIGUOUS_WORDS: &[&str] = &[
    "block",
    "drop",
    "ban",
    "skip",
    "close",
    "closed",
    "stop",
    "archive",
    "archived",
    "termination",
    "use",
    "used",
    "after",
    "before",
    "through",
    "due",
    "to",
];
/// A column that holds only these values is a column of checkboxes.
const FLAG_CELLS: &[&str] = &[
    "yes", "y", "no", "n", "true", "false", "on", "off", "x", "0", "1", "ja", "oui", "sí", "wahr", "✓", "✔",
    "✅", "☑", "☒", "×",
];
const BLANK_CELLS: &[&str] = &["-", "–", "—", "n/a"];
/// Under a heading that ends in one of these, 0 and 1 are numbers.
const NUMBER_WORDS: &[&str] = &[
    "vlan", "vid", "vrf", "id", "no", "nr", "num", "number", "index", "row", "line", "count", "qty",
    "quantity", "hosts", "size", "prefix", "priority", "metric", "weight", "tier", "level", "version",
    "area", "zone", "site", "building", "floor", "room", "rack", "unit", "slot", "port",
];
/// A heading with a word that starts with one of these may say whether its row is wanted.
const VERDICT_STEMS: &[&str] = &[
    "allow",
    "permit",
    "approv",
    "authoris",
    "authoriz",
    "grant",
    "verdict",
    "decision",
    "whitelist",
    "includ",
    "wanted",
    "needed",
    "required",
    "status",
    "enabled",
    "active",
    "lifecycle",
    "erlaubt",
    "freigabe",
    "freigegeben",
    "aktiv",
    "statut",
    "état",
    "actif",
    "estado",
    "activo",
];
/// These words count in the same way, but only as whole words, because many other words start with them.
const VERDICT_WORDS: &[&str] = &["action", "access", "state", "ok", "keep"];
const EXPIRY_STEMS: &[&str] =
    &["expir", "until", "valid", "sunset", "deadline", "ablauf", "gültig", "échéance", "caduc", "vencim"];
const EXPIRY_WORDS: &[&str] = &["exp", "end", "ends", "eol", "till", "thru", "bis"];
/// A cell that is one of these is a verdict, whatever its column is called.
const VERDICT_CELLS: &[&str] = &[
    "no",
    "n",
    "false",
    "off",
    "nein",
    "falsch",
    "non",
    "faux",
    "nee",
    "não",
    "falso",
    "✗",
    "✘",
    "❌",
    "☐",
    "pending",
    "closed",
    "offline",
    "removed",
    "deleted",
    "cancelled",
    "canceled",
];
/// A cell with one of these words in it is a verdict too, as in a column of notes.
const VERDICT_REMARKS: &[&str] = &[
    "expired",
    "revoked",
    "rejected",
    "denied",
    "disabled",
    "inactive",
    "retired",
    "decommissioned",
    "obsolete",
    "deprecated",
    "suspended",
    "blocked",
    "blacklisted",
    "excluded",
    "forbidden",
    "prohibited",
    "banned",
    "unused",
    "terminated",
];

/// Returns what a column looks like, if the column may say which rows are wanted.
pub(super) fn kind_of<'a>(
    heading: &str,
    cells: impl Iterator<Item = &'a str> + Clone,
) -> Option<&'static str> {
    let values = || cells.clone().filter(|cell| !cell.is_empty() && !may_be_one_of(cell, BLANK_CELLS));
    let (words, has_values) = (words_of(heading), values().next().is_some());
    let is_ambiguous = has_word(&words, AMBIGUOUS_WORDS);
    let has_any_stem = |stems| has_stem(&words, stems) || may_contain_stem(heading, stems);
    let is_headed_expiry = has_any_stem(EXPIRY_STEMS) || has_word(&words, EXPIRY_WORDS);
    // Dates under `Created` or `Last seen` are harmless. Dates under `Remove after`, or under no heading, may
    // be expiry dates.
    let may_be_an_end =
        words.is_empty() || is_ambiguous && !has_word(&words, &["last"]) || says_denied(heading);
    if is_headed_expiry && has_values || may_be_an_end && values().any(is_date) {
        return Some("an expiry");
    }

    let is_headed_verdict = has_any_stem(VERDICT_STEMS)
        || has_word(&words, VERDICT_WORDS)
        || says_denied(heading)
        || has_phrase(&words, &["in use"])
        || undecoded::trim(heading).ends_with('?');
    let holds_numbers = words.last().is_some_and(|word| NUMBER_WORDS.contains(&word.as_str()));
    let is_flag =
        |cell: &str| may_be_one_of(cell, FLAG_CELLS) && !(holds_numbers && cell.starts_with(['0', '1']));
    let starts_with_flag = |cell: &str| {
        // An undecoded character may have been a letter of the first word, or the space after that word.
        let mut words = cell.split(|letter: char| !letter.is_alphabetic() && letter != UNDECODED);
        words.find(|word| !word.is_empty()).is_some_and(is_flag)
            || words_of(cell).first().is_some_and(|word| is_flag(word))
    };
    let has_flags = has_values && values().all(is_flag) || is_ambiguous && values().any(starts_with_flag);
    (is_headed_verdict || has_flags || values().any(is_verdict)).then_some("a verdict or a status")
}

pub(super) fn is_verdict(cell: &str) -> bool {
    let words = words_of(cell);
    may_be_one_of(cell, VERDICT_CELLS)
        || has_word(&words, VERDICT_REMARKS)
        || has_phrase(&words, DENY_PHRASES)
        || has_phrase(&words, &["do not", "don t"])
}

/// Whether a title such as `Denied networks` says the opposite of what a rule of that `kind` does.
pub(super) fn is_contrary_title(title: &str, kind: EntryKind) -> bool {
    match kind {
        EntryKind::Deny => has_stem(&words_of(title), ALLOW_STEMS) && !says_denied(title),
        _ => says_denied(title) || may_be_one_of(title, &["block", "drop"]),
    }
}

/// Returns whether the comment beside one entry contradicts a rule of that `kind`, or gives the entry an
/// expiry.
pub(super) fn is_contrary_comment(comment: &str, kind: EntryKind) -> bool {
    let has_an_end = has_stem(&words_of(comment), &["expir", "until"]);
    is_contrary_title(comment, kind) || kind != EntryKind::Deny && (has_an_end || is_verdict(comment))
}

fn says_denied(text: &str) -> bool {
    let words = words_of(text);
    has_stem(&words, DENY_STEMS) || has_phrase(&words, DENY_PHRASES)
}

fn has_stem(words: &[String], stems: &[&str]) -> bool {
    words.iter().any(|word| stems.iter().any(|stem| word.starts_with(stem)))
}

fn has_word(words: &[String], wanted: &[&str]) -> bool {
    words.iter().any(|word| wanted.contains(&word.as_str()))
}

fn has_phrase(words: &[String], phrases: &[&str]) -> bool {
    let starts_at = |start: usize, phrase: &str| {
        phrase.split(' ').zip(start..).all(|(word, index)| words.get(index).is_some_and(|own| own == word))
    };
    (0..words.len()).any(|start| phrases.iter().any(|phrase| starts_at(start, phrase)))
}

/// Returns whether `cell` looks like a date. The date is never used, so it may be unclear which number is the day.
fn is_date(cell: &str) -> bool {
    let cell = cell.replace(UNDECODED, " ");
    let start = cell.trim().split(['T', ',']).next().unwrap_or_default();
    let formats =
        ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%d-%b-%Y", "%d %b %Y"];
    [start, start.split(' ').next().unwrap_or_default()]
        .iter()
        .any(|text| formats.iter().any(|format| Date::strptime(format, text).is_ok()))
}

/// Splits a heading such as `Valid until`, `is_active` or `IsActive` into lower-case words.
fn words_of(heading: &str) -> Vec<String> {
    let (mut spaced, mut follows_lower_case) = (String::new(), false);
    for letter in heading.chars() {
        spaced.extend((follows_lower_case && letter.is_uppercase()).then_some(' '));
        spaced.push(letter);
        follows_lower_case = letter.is_lowercase();
    }
    spaced.split(|letter: char| !letter.is_alphabetic()).filter(|word| !word.is_empty()).map(fold).collect()
}
