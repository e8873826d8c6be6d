//! Takes secrets out of what a target sends back (LEGATE-SEC-007).
//!
//! Hex and base64 have few spellings, so each is searched for. Escapes can be mixed in endless ways,
//! so the text is unescaped instead, searched again, and the finds are traced back to it.
//! This is the second line of defence. The wall is that a secret goes only to its own origins.

mod addresses;
mod escapes;
mod excerpt;
mod marks;
mod needles;
#[cfg(test)]
pub(crate) mod tests;

use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};
use zeroize::Zeroizing;

use self::escapes::Escaping;
use self::marks::Marks;
use self::needles::Needles;

const REDACTED: &[u8] = b"[REDACTED]";
/// Two layers cover JSON inside JSON, and a URL inside JSON or inside another URL.
const ESCAPE_LAYERS: u8 = 2;
/// A shorter run of hex or base64 says little of a secret, and would mask ordinary text.
const SHORTEST_ENCODING: usize = 4;
/// Escapes of these are always undone, so that the time taken does not show which of them a secret has.
const USUAL_BYTES: [bool; 256] = {
    let (mut usual, mut byte) = ([false; 256], 0u8);
    while byte < 128 {
        usual[byte as usize] = escapes::is_of_an_encoding(byte) || escapes::is_of_an_escape(byte);
        byte += 1;
    }
    usual
};

#[derive(Clone)]
pub(crate) struct Scrubber {
    needles: Needles,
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
        let mut scrubber = Self { needles: Needles::new(), telling_bytes: USUAL_BYTES, private_addresses };
        if private_addresses {
            scrubber.note_bytes(addresses::BYTES);
        }
        scrubber
    }

    /// Adds a secret, in every spelling that is searched for.
    pub(crate) fn add(&mut self, secret: &[u8]) {
        self.add_needle(secret);
        // As a server trims a header, writes a space in a form, or reads a header as Latin-1.
        self.add_needle(secret.trim_ascii());
        if secret.contains(&b' ') {
            let in_a_form = secret.iter().map(|&byte| if byte == b' ' { b'+' } else { byte });
            self.add_needle(&Zeroizing::new(Vec::from_iter(in_a_form)));
        }
        if !secret.is_ascii() {
            let mut latin_1 = Zeroizing::new(String::with_capacity(2 * secret.len()));
            latin_1.extend(secret.iter().map(|&byte| char::from(byte)));
            self.add_needle(latin_1.as_bytes());
        }
        // An encoder that leaves `%` alone makes a secret's own `%41` look like an escape.
        if secret.contains(&b'%') {
            let mut decoded = Zeroizing::new(Vec::with_capacity(secret.len()));
            decoded.extend(percent_encoding::percent_decode(secret));
            self.add_encoding(&decoded);
        }

        let mut scratch = Zeroizing::new(vec![0; 3 * secret.len() + 6]);
        let (padded, room) = scratch.split_at_mut(secret.len() + 2);
        let hex = &mut room[..2 * secret.len()];
        if hex::encode_to_slice(secret, hex).is_ok() {
            self.add_encoding(hex);
            hex.make_ascii_uppercase();
            self.add_encoding(hex);
        }
        padded[2..].copy_from_slice(secret);
        for engine in [&BASE64_STANDARD_NO_PAD, &BASE64_URL_SAFE_NO_PAD] {
            for lead in 0..3 {
                let shifted = &padded[2 - lead..];
                let encoded = engine.encode_slice(shifted, room).map_or(&[][..], |length| &room[..length]);
                // The characters at the ends also hold bits of whatever stands beside the secret.
                let certain = encoded.get((lead * 8).div_ceil(6)..shifted.len() * 8 / 6);
                self.add_encoding(certain.unwrap_or_default());
            }
        }
    }

    pub(crate) fn learn_from(&mut self, other: &Self) {
        other.needles.iter().for_each(|needle| self.add_needle(needle));
    }

    fn add_encoding(&mut self, needle: &[u8]) {
        if needle.len() >= SHORTEST_ENCODING {
            self.add_needle(needle);
        }
    }

    fn add_needle(&mut self, needle: &[u8]) {
        if self.needles.add(needle) {
            self.note_bytes(needle);
        }
    }

    fn note_bytes(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.telling_bytes[usize::from(byte)] = true);
    }

    /// `text` with `[REDACTED]` for each find, unless that is longer than `limit`.
    pub(crate) fn scrub(&self, text: Vec<u8>, limit: usize) -> Option<Scrubbed> {
        let marks = self.find(&text, ESCAPE_LAYERS);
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

    fn find(&self, text: &[u8], layers: u8) -> Marks {
        let mut marks = Marks::over(text.len());
        // Undoing an escape never makes a text longer, and most headers are shorter than every needle.
        if !self.needles.any_fits(text) && !self.private_addresses {
            return marks;
        }
        self.needles.find(text, |range| marks.add(range));
        if self.private_addresses {
            addresses::private_in(text).for_each(|range| marks.add(range));
        }
        for escaping in Escaping::ALL {
            if layers > 0 && escaping.hides_any(text, &self.telling_bytes) {
                let found = self.find(&escaping.undo(text), layers - 1);
                escaping.trace_back(text, found.runs()).for_each(|range| marks.add(range));
            }
        }
        marks
    }
}
