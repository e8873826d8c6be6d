//! The kinds of escape in a text, how to decode each kind, and how to map a match back to the original text.

use std::ops::Range;

use memchr::{memchr, memchr2};
use zeroize::Zeroizing;

/// Two layers cover JSON inside JSON, and a URL inside JSON or inside another URL.
pub(crate) const ESCAPE_LAYERS: u8 = 2;
/// MIME and PEM break base64 after 76 and 64 characters, and Ruby after 60.
pub(crate) const MIN_WRAPPED_LINE: usize = 60;
/// Text that was converted to UTF-32 twice has 15 zero bytes for each ASCII character. A longer run is padding, and
/// does not join its two sides.
pub(crate) const MAX_WIDE_ZEROS: usize = 15;
const MAX_ENTITY_BYTES: usize = "&DiacriticalGrave;".len();
/// One layer of escapes takes at most this much text for one byte. A backslash escape takes at most 12 bytes.
pub(crate) const MAX_ESCAPE_BYTES: usize = MAX_ENTITY_BYTES;
const _: () = assert!(MAX_WIDE_ZEROS < MAX_ESCAPE_BYTES);

/// Whether `byte` is one of the symbols that escapes are written with. A second layer of escapes may hide such a
/// symbol.
pub(crate) const fn is_escape_byte(byte: u8) -> bool {
    matches!(byte, b'%' | b'\\' | b'&' | b'#' | b';' | 0)
}

/// Whether `byte` can appear in hex or base64.
pub(crate) const fn is_encoding_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'-' | b'_')
}

#[derive(Clone, Copy)]
pub(crate) enum Escaping {
    /// `%2B`
    Percent,
    /// `\"`, `\/`, `\u002b`, `\x2b`
    Backslash,
    /// `&quot;`, `&#43;`, `&#x2b;`
    Entity,
    /// The line breaks in a long run of base64 or hex.
    Wrapped,
    /// The zero bytes that UTF-16 puts between ASCII characters.
    Wide,
}

/// A range of the text, and the one to four bytes that it decodes to. Some escapes decode to nothing.
struct Escape {
    at: Range<usize>,
    bytes: [u8; 4],
    length: usize,
}

impl Escape {
    fn of_nothing(at: Range<usize>) -> Self {
        Self { at, bytes: [0; 4], length: 0 }
    }

    fn of_byte(at: Range<usize>, byte: u8) -> Self {
        Self { at, bytes: [byte, 0, 0, 0], length: 1 }
    }

    fn of_code_point(at: Range<usize>, code_point: u32) -> Option<Self> {
        let mut bytes = [0; 4];
        let length = char::from_u32(code_point)?.encode_utf8(&mut bytes).len();
        Some(Self { at, bytes, length })
    }

    fn decoded(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

impl Escaping {
    pub(crate) const ALL: [Self; 5] =
        [Self::Percent, Self::Backslash, Self::Entity, Self::Wrapped, Self::Wide];

    /// Whether decoding this kind of escape could reveal a match. That is so if an escape:
    ///
    /// - decodes to one of `bytes`
    /// - decodes to the line break of a wrapped line
    /// - decodes to nothing, and so joins the text on its two sides
    pub(crate) fn hides_any(self, text: &[u8], bytes: &[bool; 256]) -> bool {
        self.escapes(text).any(|escape| match escape.decoded() {
            [] => true,
            decoded if decoded.iter().any(|&byte| bytes[usize::from(byte)]) => true,
            [b'\r' | b'\n'] => {
                let before = &text[..escape.at.start];
                ends_in_an_encoded_line(before.strip_suffix(b"\r").unwrap_or(before))
            }
            _ => false,
        })
    }

    /// Decodes text that may hold a secret.
    pub(crate) fn decode(self, text: &[u8]) -> Zeroizing<Vec<u8>> {
        self.decode_redacted(text).into()
    }

    /// Decodes text that holds no secret, and so need not be wiped.
    pub(crate) fn decode_redacted(self, text: &[u8]) -> Vec<u8> {
        let mut plain = Vec::with_capacity(text.len());
        let mut copied = 0;
        for escape in self.escapes(text) {
            plain.extend_from_slice(&text[copied..escape.at.start]);
            plain.extend_from_slice(escape.decoded());
            copied = escape.at.end;
        }
        plain.extend_from_slice(&text[copied..]);
        plain
    }

    /// Maps `runs`, which are ordered ranges of the decoded text, back to ranges of the original `text`.
    pub(crate) fn trace_back(
        self,
        text: &[u8],
        runs: impl Iterator<Item = Range<usize>>,
    ) -> impl Iterator<Item = Range<usize>> {
        let mut escapes = self.escapes(text).peekable();
        // These are the same position in the original and in the decoded text: just after the last escape so far.
        let (mut in_text, mut in_plain) = (0, 0);
        let mut source_of = move |index: usize| loop {
            let unescaped = in_text + (index - in_plain);
            match escapes.peek() {
                Some(next) if unescaped >= next.at.start + next.length => {
                    in_plain += next.at.start - in_text + next.length;
                    in_text = next.at.end;
                    escapes.next();
                }
                Some(next) if unescaped >= next.at.start => return next.at.clone(),
                _ => return unescaped..unescaped + 1,
            }
        };
        runs.map(move |run| source_of(run.start).start..source_of(run.end - 1).end)
    }

    fn escapes(self, text: &[u8]) -> impl Iterator<Item = Escape> {
        let mut from = 0;
        std::iter::from_fn(move || {
            loop {
                let start = from + self.next_opener(&text[from..])?;
                let escape = self.escape_at(text, start);
                from = match &escape {
                    Some(escape) => escape.at.end,
                    None => start + leading_zeros(&text[start..]).max(1),
                };
                if escape.is_some() {
                    return escape;
                }
            }
        })
    }

    fn next_opener(self, text: &[u8]) -> Option<usize> {
        match self {
            Self::Percent => memchr(b'%', text),
            Self::Backslash => memchr(b'\\', text),
            Self::Entity => memchr(b'&', text),
            Self::Wrapped => memchr2(b'\r', b'\n', text),
            Self::Wide => memchr(0, text),
        }
    }

    fn escape_at(self, text: &[u8], start: usize) -> Option<Escape> {
        match self {
            Self::Percent => {
                Some(Escape::of_byte(start..start + 3, number(text.get(start + 1..start + 3)?, 16)? as u8))
            }
            Self::Backslash => backslash_at(text, start),
            Self::Entity => entity_at(text, start),
            Self::Wrapped => {
                let end = start + 1 + usize::from(text[start..].starts_with(b"\r\n"));
                // A blank line always ends a match, which lets a stream send an event at once.
                let is_before_blank_line =
                    matches!(text[end - 1..], [b'\n', b'\n', ..] | [b'\n', b'\r', b'\n', ..]);
                (!is_before_blank_line && ends_in_an_encoded_line(&text[..start]))
                    .then(|| Escape::of_nothing(start..end))
            }
            Self::Wide => {
                let zeros = leading_zeros(&text[start..text.len().min(start + MAX_WIDE_ZEROS + 1)]);
                (zeros <= MAX_WIDE_ZEROS).then(|| Escape::of_nothing(start..start + zeros))
            }
        }
    }
}

fn leading_zeros(text: &[u8]) -> usize {
    let whole_words = text.as_chunks::<16>().0.iter().take_while(|word| **word == [0; 16]).count();
    16 * whole_words + text[16 * whole_words..].iter().take_while(|&&byte| byte == 0).count()
}

/// Decodes every kind of escape in `text`, in each layer. The result cannot be mapped back to `text`.
pub(crate) fn decode_all(text: &[u8]) -> Zeroizing<Vec<u8>> {
    let escapings = (0..ESCAPE_LAYERS).flat_map(|_| Escaping::ALL);
    escapings.fold(Zeroizing::new(text.to_vec()), |text, escaping| {
        if escaping.next_opener(&text).is_some() { escaping.decode(&text) } else { text }
    })
}

pub(crate) fn ends_in_an_encoded_line(text: &[u8]) -> bool {
    text.last_chunk::<MIN_WRAPPED_LINE>()
        .is_some_and(|line| line.iter().rev().all(|&byte| is_encoding_byte(byte)))
}

/// Where the backslash escape that begins at `start` ends.
pub(crate) fn backslash_end(text: &[u8], start: usize) -> Option<usize> {
    backslash_at(text, start).map(|escape| escape.at.end)
}

fn backslash_at(text: &[u8], start: usize) -> Option<Escape> {
    let unit = |at: usize| number(text.get(at..at + 6)?.strip_prefix(b"\\u")?, 16);
    let byte = match *text.get(start + 1)? {
        b'u' => {
            return match (unit(start)?, unit(start + 6)) {
                (high @ 0xd800..0xdc00, Some(low @ 0xdc00..0xe000)) => Escape::of_code_point(
                    start..start + 12,
                    0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00),
                ),
                (code_point, _) => Escape::of_code_point(start..start + 6, code_point),
            };
        }
        b'x' => {
            return Some(Escape::of_byte(
                start..start + 4,
                number(text.get(start + 2..start + 4)?, 16)? as u8,
            ));
        }
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 0x08,
        b'f' => 0x0c,
        byte if byte.is_ascii_punctuation() => byte,
        _ => return None,
    };
    Some(Escape::of_byte(start..start + 2, byte))
}

fn entity_at(text: &[u8], start: usize) -> Option<Escape> {
    let end = start + text[start..].iter().take(MAX_ENTITY_BYTES).position(|&byte| byte == b';')?;
    let at = start..end + 1;
    match &text[start + 1..end] {
        [b'#', b'x' | b'X', digits @ ..] => Escape::of_code_point(at, number(digits, 16)?),
        [b'#', digits @ ..] => Escape::of_code_point(at, number(digits, 10)?),
        b"nbsp" => Escape::of_code_point(at, 0xa0),
        b"fjlig" => Some(Escape { at, bytes: *b"fj\0\0", length: 2 }),
        name => Some(Escape::of_byte(at, ascii_named(name)?)),
    }
}

/// The ASCII character that an HTML entity names. Every such name is listed.
fn ascii_named(name: &[u8]) -> Option<u8> {
    Some(match name {
        b"Tab" => b'\t',
        b"NewLine" => b'\n',
        b"excl" => b'!',
        b"QUOT" | b"quot" => b'"',
        b"num" => b'#',
        b"dollar" => b'$',
        b"percnt" => b'%',
        b"AMP" | b"amp" => b'&',
        b"apos" => b'\'',
        b"lpar" => b'(',
        b"rpar" => b')',
        b"ast" | b"midast" => b'*',
        b"plus" => b'+',
        b"comma" => b',',
        b"period" => b'.',
        b"sol" => b'/',
        b"colon" => b':',
        b"semi" => b';',
        b"LT" | b"lt" => b'<',
        b"equals" => b'=',
        b"GT" | b"gt" => b'>',
        b"quest" => b'?',
        b"commat" => b'@',
        b"lbrack" | b"lsqb" => b'[',
        b"bsol" => b'\\',
        b"rbrack" | b"rsqb" => b']',
        b"Hat" => b'^',
        b"lowbar" | b"UnderBar" => b'_',
        b"DiacriticalGrave" | b"grave" => b'`',
        b"lbrace" | b"lcub" => b'{',
        b"verbar" | b"vert" | b"VerticalLine" => b'|',
        b"rbrace" | b"rcub" => b'}',
        _ => return None,
    })
}

fn number(digits: &[u8], radix: u32) -> Option<u32> {
    let add =
        |total: u32, &digit: &u8| total.checked_mul(radix)?.checked_add(char::from(digit).to_digit(radix)?);
    digits.iter().try_fold(0, add).filter(|_| !digits.is_empty())
}
