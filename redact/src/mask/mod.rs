//! Replaces personal data and credentials with labels such as `[EMAIL:3f9a1c]` (LEGATE-SEC-027).
//!
//! A body is cut into chunks that no value can span. Each chunk is searched as it is, and again after each kind of
//! escape is decoded. So a whole body and a stream give the same output.

mod address;
mod card;
mod chunks;
mod credential;
mod credential_field;
mod digits;
mod email;
mod encoded;
mod iban;
mod label;
mod phone;
mod rewrite;
mod us_ssn;

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use regex::bytes::{Regex, RegexBuilder};

pub(crate) use self::chunks::{Chunker, MAX_CHUNK_BYTES};
pub use self::label::LabelKey;
use self::label::{Kind, Label};

const MAX_PATTERN_BYTES: usize = 1000;
const MAX_COMPILED_BYTES: usize = 1 << 20;

/// A kind of value that the agent can recognise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "named as in the `mask` key")]
pub enum Mask {
    Email,
    Card,
    Iban,
    Phone,
    UsSsn,
    Credential,
}

impl Mask {
    /// Every mask.
    pub const ALL: [Self; 6] =
        [Self::Email, Self::Card, Self::Iban, Self::Phone, Self::UsSsn, Self::Credential];

    /// The mask's name in a connection file.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Email => "email",
            Self::Card => "card",
            Self::Iban => "iban",
            Self::Phone => "phone",
            Self::UsSsn => "us_ssn",
            Self::Credential => "credential",
        }
    }
}

impl FromStr for Mask {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|mask| mask.as_str().eq_ignore_ascii_case(text));
        known.ok_or_else(|| {
            let names = Self::ALL.map(Self::as_str).join("`, `");
            format!("there is no mask `{text:.40}`; use one of `{names}`, or add your own under `patterns`")
        })
    }
}

impl fmt::Display for Mask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A mask that the admin has written as a regular expression.
#[derive(Clone, Debug)]
pub struct Pattern {
    name: String,
    regex: Regex,
}

impl Pattern {
    /// `name` becomes the first part of the label, in upper case.
    pub fn new(name: &str, expression: &str) -> Result<Self, String> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
        if !(1..=32).contains(&name.len()) || !name.bytes().all(is_plain) {
            return Err("name it with 1 to 32 letters, digits and underscores".into());
        }
        if expression.len() > MAX_PATTERN_BYTES {
            return Err(format!(
                "it is longer than {MAX_PATTERN_BYTES} bytes; split it into several patterns"
            ));
        }
        if expression.contains('\u{8}') {
            return Err("in double quotes, \\b is a backspace; put the expression in single quotes".into());
        }
        let regex =
            RegexBuilder::new(expression).size_limit(MAX_COMPILED_BYTES).build().map_err(|error| {
                let error = error.to_string();
                let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
                format!("it is not a usable regular expression ({cause}); correct it")
            })?;
        if regex.is_match(b"") {
            return Err("it matches empty text; require at least one character, with + in place of *".into());
        }
        Ok(Self { name: name.to_ascii_uppercase(), regex })
    }

    /// The first part of the label.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The regular expression.
    pub fn expression(&self) -> &str {
        self.regex.as_str()
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        (self.name(), self.expression()) == (other.name(), other.expression())
    }
}

impl Eq for Pattern {}

/// How the values in a chunk are laid out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Layout {
    /// The chunk is part of a JSON body.
    Json,
    /// The chunk is one line, and is known to be valid JSON.
    CheckedJson,
    /// The chunk has lines of text, some of which may be JSON.
    Lines,
    /// The chunk is a header or a log line, in which each part of a URL is a value too.
    Reference,
}

/// A value to replace.
#[derive(Clone)]
struct Match {
    at: Range<usize>,
    label: Label,
    /// How many layers of escapes were decoded to find the value.
    layers: u8,
}

/// Finds and replaces the values of some masks.
pub struct Masker<'p> {
    masks: [bool; Mask::ALL.len()],
    patterns: Vec<&'p Pattern>,
    key: LabelKey,
    /// The key for private addresses, if they are masked too.
    address_key: Option<LabelKey>,
}

impl<'p> Masker<'p> {
    /// Makes a masker for `masks` and `patterns`.
    pub fn new(
        masks: impl IntoIterator<Item = Mask>,
        patterns: impl IntoIterator<Item = &'p Pattern>,
        key: LabelKey,
    ) -> Self {
        let mut masker = Self {
            patterns: patterns.into_iter().collect(),
            key,
            masks: Default::default(),
            address_key: None,
        };
        masks.into_iter().for_each(|mask| masker.masks[mask as usize] = true);
        masker
    }

    pub(crate) fn with_addresses(self, address_key: Option<LabelKey>) -> Self {
        Self { address_key, ..self }
    }

    /// Masks one short line of text that may hold a path.
    pub fn mask_line(&self, line: &str) -> String {
        let mut masked = Vec::new();
        self.mask_chunk(line.as_bytes(), Layout::Reference, &mut masked, |_| ());
        String::from_utf8_lossy(&masked).into_owned()
    }

    /// Appends the masked `chunk` to `output`. `on_masked` gets the name of each label, or `None` for an address.
    pub(crate) fn mask_chunk(
        &self,
        chunk: &[u8],
        layout: Layout,
        output: &mut Vec<u8>,
        mut on_masked: impl FnMut(Option<&str>),
    ) {
        let has_masks = self.masks.contains(&true);
        let mut matches = Vec::new();
        if has_masks || self.address_key.is_some() {
            matches = encoded::find(chunk, has_masks, &|text, found| self.find_built_in(text, found));
        }
        if !self.patterns.is_empty() {
            rewrite::for_each_value(chunk, layout, |value| {
                let found = encoded::find(&chunk[value.clone()], true, &|text, found| {
                    self.find_patterns(text, found)
                });
                let shift = |at: &Range<usize>| value.start + at.start..value.start + at.end;
                matches.extend(found.into_iter().map(|found| Match { at: shift(&found.at), ..found }));
            });
            encoded::merge_overlapping(&mut matches);
        }
        rewrite::replace(chunk, &matches, layout, output, |label, output| {
            let name = label.write(&self.patterns, output);
            on_masked(Some(name).filter(|_| label.kind != Kind::Address));
        });
    }

    fn has(&self, mask: Mask) -> bool {
        self.masks[mask as usize]
    }

    fn find_built_in(&self, text: &[u8], matches: &mut Vec<Match>) {
        let mut add = |key: &LabelKey, kind, at: Range<usize>| {
            matches.push(Match { label: key.label(kind, &text[at.clone()]), at, layers: 0 });
        };
        if let Some(key) = &self.address_key {
            address::private_in(text).for_each(|at| add(key, Kind::Address, at));
        }
        let mut add = |mask, at| add(&self.key, Kind::BuiltIn(mask), at);
        if self.has(Mask::Credential) {
            credential::find(text, |at| add(Mask::Credential, at));
        }
        if self.has(Mask::Email) {
            email::find(text).for_each(|at| add(Mask::Email, at));
        }
        let [card, iban, phone, us_ssn] =
            [Mask::Card, Mask::Iban, Mask::Phone, Mask::UsSsn].map(|mask| self.has(mask));
        if !(card || iban || phone || us_ssn) {
            return;
        }
        let mut from = 0;
        while let Some(run) = digits::next_run(text, from) {
            // The search goes on inside a match, because a chance match must not hide a real value that overlaps it.
            from = run.end;
            if !digits::may_start_a_value(text, &run) {
                continue;
            }
            let try_mask = |is_on: bool, mask, find: fn(&[u8], &Range<usize>) -> Option<Range<usize>>| {
                Some((mask, is_on.then(|| find(text, &run))??))
            };
            let found = try_mask(iban, Mask::Iban, iban::at)
                .or_else(|| try_mask(card, Mask::Card, card::at))
                .or_else(|| try_mask(us_ssn, Mask::UsSsn, us_ssn::at))
                .or_else(|| try_mask(phone, Mask::Phone, phone::at));
            found.into_iter().for_each(|(mask, at)| add(mask, at));
        }
    }

    fn find_patterns(&self, text: &[u8], matches: &mut Vec<Match>) {
        for (pattern, index) in self.patterns.iter().zip(0..) {
            for found in pattern.regex.find_iter(text).filter(|found| !found.is_empty()) {
                let label = self.key.label(Kind::Pattern(index), found.as_bytes());
                matches.push(Match { at: found.range(), label, layers: 0 });
            }
        }
    }
}

#[cfg(test)]
mod tests;
