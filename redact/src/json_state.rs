//! Tracks whether a body has been JSON so far, and whether the current position is inside a string.
//!
//! A stream cannot wait for its end to learn whether it is valid JSON. So a body counts as JSON up to the first byte
//! that no JSON token could hold. Brackets and commas are not checked, because a replacement never changes them.

/// A state of a small automaton. Its value is the offset of its six bits in each row of [`NEXT`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct JsonState(u8);

const PLAIN_TEXT: u8 = 0;
const START: u8 = 6;
const OUTSIDE_STRING: u8 = 12;
const IN_STRING: u8 = 18;
const AFTER_BACKSLASH: u8 = 24;
/// The four digits of `\u0041` have this state and the three after it.
const FIRST_HEX_DIGIT: u8 = 30;
const LAST_HEX_DIGIT: u8 = 48;

/// For each byte, the next state from every state. A step is then one shift, with no branch.
const NEXT: [u64; 256] = {
    let (mut table, mut byte) = ([0; 256], 0);
    while byte < 256 {
        let mut state = START;
        while state <= LAST_HEX_DIGIT {
            table[byte] |= (next(state, byte as u8) as u64) << state;
            state += 6;
        }
        byte += 1;
    }
    table
};

const fn next(state: u8, byte: u8) -> u8 {
    match (state, byte) {
        // The last three bytes make up a byte order mark.
        (START | OUTSIDE_STRING, b' ' | b'\t' | b'\r' | b'\n' | 0xef | 0xbb | 0xbf) => state,
        (START | OUTSIDE_STRING, b'"') => IN_STRING,
        (START | OUTSIDE_STRING, b'{' | b'[') => OUTSIDE_STRING,
        (OUTSIDE_STRING, b'}' | b']' | b',' | b':' | b'0'..=b'9' | b'+' | b'-' | b'.' | b'E') => state,
        // These are the letters of `true`, `false` and `null`.
        (OUTSIDE_STRING, b't' | b'r' | b'u' | b'e' | b'f' | b'a' | b'l' | b's' | b'n') => state,
        (IN_STRING, b'"') => OUTSIDE_STRING,
        (IN_STRING, b'\\') => AFTER_BACKSLASH,
        (IN_STRING, b' '..) => state,
        (AFTER_BACKSLASH, b'u') => FIRST_HEX_DIGIT,
        (AFTER_BACKSLASH, b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't') => IN_STRING,
        (LAST_HEX_DIGIT, _) if byte.is_ascii_hexdigit() => IN_STRING,
        (FIRST_HEX_DIGIT.., _) if byte.is_ascii_hexdigit() => state + 6,
        _ => PLAIN_TEXT,
    }
}

/// Whether `byte` can be part of a number or a word, outside a string.
pub(crate) fn is_scalar_byte(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+-.".contains(byte)
}

impl JsonState {
    pub(crate) const PLAIN_TEXT: Self = Self(PLAIN_TEXT);

    pub(crate) fn start(is_declared_json: bool) -> Self {
        Self(if is_declared_json { OUTSIDE_STRING } else { START })
    }

    /// Returns the state after `text`.
    pub(crate) fn after(mut self, text: &[u8]) -> Self {
        for block in text.chunks(1024) {
            if self.is_plain_text() {
                break;
            }
            let step = |state: u64, &byte: &u8| NEXT[usize::from(byte)] >> (state & 63);
            self.0 = (block.iter().fold(self.0.into(), step) & 63) as u8;
        }
        self
    }

    pub(crate) fn is_plain_text(self) -> bool {
        self.0 == PLAIN_TEXT
    }

    pub(crate) fn is_outside_string(self) -> bool {
        self.0 == OUTSIDE_STRING
    }

    pub(crate) fn is_in_string(self) -> bool {
        self.0 == IN_STRING
    }

    /// Whether the text is still JSON, and the position is not inside an escape.
    pub(crate) fn is_between_escapes(self) -> bool {
        matches!(self.0, START | OUTSIDE_STRING | IN_STRING)
    }

    /// Whether a body may be divided between `before` and `rest`, without dividing anything that is replaced as a
    /// whole.
    pub(crate) fn may_split_between(self, before: &[u8], rest: &[u8]) -> bool {
        match (self.0, rest) {
            (PLAIN_TEXT, _) => true,
            (START | OUTSIDE_STRING, _) => !rest.first().is_some_and(is_scalar_byte),
            // These can continue a UTF-8 character and a surrogate pair.
            (IN_STRING, [0x80..0xc0, ..]) => false,
            (IN_STRING, [b'\\', b'u', b'd' | b'D', b'c'..=b'f' | b'C'..=b'F', ..]) => !matches!(
                before,
                [.., b'\\', b'u', b'd' | b'D', b'8' | b'9' | b'a' | b'b' | b'A' | b'B', _, _]
            ),
            (state, _) => state == IN_STRING,
        }
    }
}
