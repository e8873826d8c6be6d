//! Takes secrets out of what a target sends back (LEGATE-SEC-007).
//!
//! Hex and base64 have few spellings, so each is searched for. Escapes can be mixed in endless ways,
//! so the text is unescaped instead, searched again, and the finds are traced back to it.
//! This is the second line of defence. The wall is that a secret goes only to its own origins.

mod addresses;
mod escapes;
mod excerpt;
mod marks;
#[cfg(test)]
pub(crate) mod tests;

use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};
use memchr::memmem::Finder;
use zeroize::Zeroizing;

use self::escapes::Escaping;
use self::marks::Marks;

const REDACTED: &[u8] = b"[REDACTED]";
/// Two layers cover JSON inside JSON, and a URL inside JSON or inside another URL.
const ESCAPE_LAYERS: u8 = 2;
/// A shorter run of hex or base64 says little of a secret, and would mask ordinary text.
const SHORTEST_ENCODING: usize = 4;

#[derive(Clone)]
pub(crate) struct Scrubber {
    needles: Vec<Zeroizing<Vec<u8>>>,
    /// The bytes that could be part of a find. Escapes of any other byte are not worth undoing.
    telling_bytes: [bool; 256],
    private_addresses: bool,
}

pub(crate) struct Scrubbed {
    pub(crate) bytes: Vec<u8>,
    pub(crate) redactions: u64,
}

impl Scrubber {
    pub(crate) fn new(private_addresses: bool) -> Self {
        let mut scrubber = Self { needles: Vec::new(), telling_bytes: [false; 256], private_addresses };
        if private_addresses {
            scrubber.note_bytes(addresses::BYTES);
        }
        scrubber
    }

    /// Adds a secret, in every spelling that is searched for.
    pub(crate) fn add(&mut self, secret: &[u8]) {
        self.add_needle(secret.to_vec(), 1);
        // As a server trims a header, writes a space in a form, or reads a header as Latin-1.
        self.add_needle(secret.trim_ascii().to_vec(), 1);
        self.add_needle(secret.iter().map(|&byte| if byte == b' ' { b'+' } else { byte }).collect(), 1);
        self.add_needle(secret.iter().map(|&byte| char::from(byte)).collect::<String>().into(), 1);
        // An encoder that leaves `%` alone makes a secret's own `%41` look like an escape.
        self.add_needle(percent_encoding::percent_decode(secret).collect(), SHORTEST_ENCODING);

        self.add_needle(hex::encode(secret).into(), SHORTEST_ENCODING);
        self.add_needle(hex::encode_upper(secret).into(), SHORTEST_ENCODING);
        for engine in [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD] {
            for lead in 0..3 {
                let shifted = Zeroizing::new([&[0; 2][..lead], secret].concat());
                let encoded = Zeroizing::new(engine.encode(&shifted));
                // The characters at the ends also hold bits of whatever stands beside the secret.
                let certain = encoded.as_bytes().get((lead * 8).div_ceil(6)..shifted.len() * 8 / 6);
                self.add_needle(certain.unwrap_or_default().to_vec(), SHORTEST_ENCODING);
            }
        }
    }

    pub(crate) fn learn_from(&mut self, other: &Self) {
        other.needles.iter().for_each(|needle| self.add_needle(needle.to_vec(), 1));
    }

    fn add_needle(&mut self, needle: Vec<u8>, shortest: usize) {
        let needle = Zeroizing::new(needle);
        if needle.len() >= shortest && !self.needles.contains(&needle) {
            self.note_bytes(&needle);
            self.needles.push(needle);
        }
    }

    fn note_bytes(&mut self, bytes: &[u8]) {
        for &byte in bytes.iter().chain(escapes::OPENERS) {
            self.telling_bytes[usize::from(byte)] = true;
        }
    }

    /// `text` with `[REDACTED]` for each find, unless that is longer than `limit`.
    pub(crate) fn scrub(&self, text: Vec<u8>, limit: usize) -> Option<Scrubbed> {
        // Undoing an escape never makes a text longer, and most headers are shorter than every needle.
        let fitting = self.needles.iter().filter(|needle| needle.len() <= text.len());
        let finders: Vec<_> = fitting.map(|needle| Finder::new(needle.as_slice())).collect();
        let marks = self.find(&finders, &text, ESCAPE_LAYERS);
        if marks.is_empty() {
            return (text.len() <= limit).then_some(Scrubbed { bytes: text, redactions: 0 });
        }
        let text = Zeroizing::new(text);
        let length = marks.runs().fold(text.len(), |length, run| length - run.len() + REDACTED.len());
        let mut scrubbed =
            Scrubbed { bytes: Vec::with_capacity((length <= limit).then_some(length)?), redactions: 0 };
        let mut copied = 0;
        for run in marks.runs() {
            scrubbed.bytes.extend_from_slice(&text[copied..run.start]);
            scrubbed.bytes.extend_from_slice(REDACTED);
            scrubbed.redactions += 1;
            copied = run.end;
        }
        scrubbed.bytes.extend_from_slice(&text[copied..]);
        Some(scrubbed)
    }

    /// Whether a header's name, which arrives in lower case, holds a secret.
    pub(crate) fn finds_in_name(&self, name: &str) -> bool {
        let holds = |text: &[u8]| {
            self.needles
                .iter()
                .any(|needle| text.windows(needle.len()).any(|window| window.eq_ignore_ascii_case(needle)))
        };
        holds(name.as_bytes())
            || (name.contains('%') && holds(&percent_encoding::percent_decode_str(name).collect::<Vec<_>>()))
    }

    fn find(&self, finders: &[Finder<'_>], text: &[u8], layers: u8) -> Marks {
        let mut marks = Marks::over(text.len());
        for finder in finders {
            finder.find_iter(text).for_each(|start| marks.add(start..start + finder.needle().len()));
        }
        if self.private_addresses {
            addresses::private_in(text).for_each(|range| marks.add(range));
        }
        if layers == 0 || (finders.is_empty() && !self.private_addresses) {
            return marks;
        }
        for escaping in Escaping::ALL {
            if escaping.hides_any(text, &self.telling_bytes) {
                let found = self.find(finders, &escaping.undo(text), layers - 1);
                escaping.trace_back(text, found.runs()).for_each(|range| marks.add(range));
            }
        }
        marks
    }
}
