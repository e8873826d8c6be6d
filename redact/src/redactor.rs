//! Finds secrets in a text, and replaces them (LEGATE-SEC-007).

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use zeroize::Zeroizing;

use crate::encodings::{self, Form};
use crate::escapes::{self, ESCAPE_LAYERS, Escaping};
use crate::labels::{LOOK_BACK_BYTES, Labels};
use crate::marks::Marks;
use crate::needles::Needles;
use crate::redacted::Redacted;
use crate::replace::Rewriter;
use crate::runs;

/// A request is searched one layer deeper, because a target decodes one layer as it reads the request.
const REQUEST_ESCAPE_LAYERS: u8 = ESCAPE_LAYERS + 1;
/// The length of the shortest needle is rounded down to a multiple of this, so that the timing does not reveal it.
const RUN_LENGTH_STEP: usize = 8;
pub(crate) const ALL_BYTES: [bool; 256] = [true; 256];
/// Escapes of these bytes are always decoded, so that the timing does not reveal which of them a secret has.
pub(crate) const ALWAYS_RELEVANT_BYTES: [bool; 256] = {
    let (mut common, mut byte) = ([false; 256], 0u8);
    while byte < 128 {
        common[byte as usize] = escapes::is_encoding_byte(byte) || escapes::is_escape_byte(byte);
        byte += 1;
    }
    common
};

/// Knows the secrets of one job, and removes them from text.
///
/// A clone is cheap, because it shares the encoded secrets. It has its own record of what the job's request held.
#[derive(Clone)]
pub struct Redactor {
    secrets: Arc<EncodedSecrets>,
    /// This has one entry for each secret.
    in_request: Vec<InRequest>,
    /// The length of the longest text that a needle was made from.
    longest_secret: usize,
    labels: Labels,
}

#[derive(Clone)]
struct EncodedSecrets {
    needles: Needles<NeedleTag>,
    /// The needles for hex and base64 of UTF-16. They are made only when a text first looks as if it could hold them.
    utf16_needles: OnceLock<Needles<NeedleTag>>,
    /// The bytes that could be part of a match. Escapes of any other byte are not worth decoding.
    relevant_bytes: [bool; 256],
}

/// What a needle stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
struct NeedleTag {
    /// An index into `in_request`.
    secret: usize,
    form: Form,
}

/// Whether the job's own request held a secret.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum InRequest {
    No,
    /// The secret is short, and was inside a longer word. Only the hex or base64 of that word would match.
    InsideAWord,
    Yes,
}

impl Default for Redactor {
    fn default() -> Self {
        Self::new(Labels::default())
    }
}

impl Redactor {
    /// Makes a redactor that knows no secret yet. `labels` are the words that come before the credential.
    pub fn new(labels: Labels) -> Self {
        let secrets = EncodedSecrets {
            needles: Needles::new(),
            utf16_needles: OnceLock::new(),
            relevant_bytes: ALWAYS_RELEVANT_BYTES,
        };
        Self { secrets: secrets.into(), in_request: Vec::new(), longest_secret: 0, labels }
    }

    /// Adds a secret, in every encoding that is searched for.
    pub fn add(&mut self, secret: &[u8]) {
        self.add_as(secret, secret);
    }

    /// Adds `written`, which is `secret` as it is put in a request. The two count as one secret.
    pub fn add_as(&mut self, secret: &[u8], written: &[u8]) {
        let secret = self.index_of(secret);
        self.longest_secret = self.longest_secret.max(written.len());
        encodings::common(written, |needle, form| self.add_needle(needle, NeedleTag { secret, form }));
    }

    /// Adds the word that contains a secret. `text` is a filled template, and `at` is the secret's range in it.
    ///
    /// A short secret does not match inside a word, and the template may have joined the secret to other text.
    pub fn add_word_around(&mut self, text: &[u8], at: Range<usize>) {
        let word = encodings::word_around(text, &at);
        if word != at && Form::of_text(&text[at.clone()]) == Form::Token {
            self.add_as(&text[at], &text[word]);
        }
    }

    /// Adds a `secret` that is an encoding of `source`. A request that holds the source holds the secret.
    pub fn add_encoding_of(&mut self, source: &[u8], secret: &[u8]) {
        self.add(secret);
        let secret = self.index_of(secret);
        self.longest_secret = self.longest_secret.max(source.len());
        self.add_needle(source, NeedleTag { secret, form: Form::Source });
    }

    /// Adds the secrets and labels of another redactor of the same job.
    pub fn merge(&mut self, other: &Self) {
        let first = self.in_request.len();
        self.in_request.extend_from_slice(&other.in_request);
        self.longest_secret = self.longest_secret.max(other.longest_secret);
        self.labels.extend(&other.labels);
        for (needle, tag) in other.secrets.needles.iter() {
            self.add_needle(needle, NeedleTag { secret: first + tag.secret, ..tag });
        }
    }

    /// Whether any secret has been added.
    pub fn has_secrets(&self) -> bool {
        !self.in_request.is_empty()
    }

    fn index_of(&mut self, secret: &[u8]) -> usize {
        let known = self.secrets.needles.iter().find(|(needle, tag)| tag.form.is_text() && *needle == secret);
        known.map(|(_, tag)| tag.secret).unwrap_or_else(|| {
            self.in_request.push(InRequest::No);
            self.in_request.len() - 1
        })
    }

    fn add_needle(&mut self, needle: &[u8], tag: NeedleTag) {
        if self.secrets.needles.contains(needle, tag) {
            return;
        }
        let secrets = Arc::make_mut(&mut self.secrets);
        secrets.needles.add(needle, tag);
        secrets.utf16_needles.take();
        needle.iter().for_each(|&byte| secrets.relevant_bytes[usize::from(byte)] = true);
    }

    /// Notes which secrets and labels are in `text`, which the job supplied and the target will get.
    pub fn note_request(&mut self, text: &[u8]) {
        let mut in_request = std::mem::take(&mut self.in_request);
        self.search_request(text, REQUEST_ESCAPE_LAYERS, &mut in_request);
        self.in_request = in_request;
    }

    /// Like [`Self::note_request`], for a piece of a large upload. Every label counts as supplied, because searching
    /// all of an upload for short words would be slow.
    pub fn note_upload(&mut self, text: &[u8]) {
        self.labels.mark_all();
        self.searchable_ranges(text).into_iter().for_each(|range| self.note_request(&text[range]));
    }

    /// Adds what [`Self::note_request`] has found in `copy`, which was cloned from this redactor.
    pub fn copy_request_notes(&mut self, copy: &Self) {
        for (own, theirs) in self.in_request.iter_mut().zip(&copy.in_request) {
            *own = (*own).max(*theirs);
        }
        self.labels.copy_marks(&copy.labels);
    }

    /// No step depends on an earlier match, so that one right guess among many adds almost no time.
    fn search_request(&mut self, text: &[u8], layers: u8, in_request: &mut [InRequest]) {
        self.labels.note_words_in_request(text);
        self.search(text, |at, NeedleTag { secret, form }| {
            let is_real = form.is_real_match(text, &at);
            let found = match form {
                _ if is_real => InRequest::Yes,
                Form::Token => InRequest::InsideAWord,
                _ => InRequest::No,
            };
            in_request[secret] = in_request[secret].max(found);
            is_real
        });
        for escaping in Escaping::ALL {
            if layers > 0 && escaping.hides_any(text, &ALL_BYTES) {
                self.search_request(&escaping.decode(text), layers - 1, in_request);
            }
        }
    }

    /// Whether [`Self::note_request`] found a secret.
    pub fn request_held_a_secret(&self) -> bool {
        self.in_request.contains(&InRequest::Yes)
    }

    /// Replaces each match in `text` with `[REDACTED]`. Valid JSON stays valid.
    ///
    /// Returns `None` if the result is longer than `limit`.
    pub fn redact(&self, text: Vec<u8>, limit: usize) -> Option<Redacted> {
        self.redact_body(text, limit, false)
    }

    /// Like [`Self::redact`], for a body. `is_declared_json` says whether the body's content type is JSON.
    pub fn redact_body(&self, text: Vec<u8>, limit: usize, is_declared_json: bool) -> Option<Redacted> {
        let (marks, had_secret) = self.find_all(&text);
        if marks.is_empty() {
            return (text.len() <= limit).then_some(Redacted::new(text, 0, had_secret));
        }
        let text = Zeroizing::new(text);
        // The length is measured first, because spare capacity in a large response would be outside the memory
        // budget.
        let (part, mut length) = (Rewriter::new(is_declared_json).last_part(&text), 0);
        part.rewrite(marks.runs(), |piece| length += piece.len());
        let mut bytes = Vec::with_capacity((length <= limit).then_some(length)?);
        let redactions = part.rewrite(marks.runs(), |piece| bytes.extend_from_slice(piece)).count;
        Some(Redacted::new(bytes, redactions, had_secret))
    }

    /// Whether a header's name, which arrives in lower case, holds a secret.
    pub fn matches_header_name(&self, name: &str) -> bool {
        let holds = |text: &[u8]| {
            self.secrets.needles.iter().any(|(needle, tag)| {
                // The characters beside base64 have lost their case too, so they cannot rule a match out.
                let is_real = |at: &Range<usize>| !tag.form.is_text() || tag.form.is_real_match(text, at);
                text.windows(needle.len()).zip(0..).any(|(window, start)| {
                    window.eq_ignore_ascii_case(needle)
                        && is_real(&(start..start + needle.len()))
                        && self.is_from_target(text, &(start..start + needle.len()), tag)
                })
            })
        };
        holds(name.as_bytes())
            || (name.contains('%') && holds(&percent_encoding::percent_decode_str(name).collect::<Vec<_>>()))
    }

    /// Whether a secret has a line break inside it, so that a match can span two lines.
    pub(crate) fn has_multi_line_secret(&self) -> bool {
        self.secrets.needles.iter().any(|(needle, _)| needle.trim_ascii_end().contains(&b'\n'))
    }

    pub(crate) fn longest_secret(&self) -> usize {
        self.longest_secret
    }

    /// Whether no match can contain `byte`, under any escapes.
    pub(crate) fn separates_matches(&self, byte: u8) -> bool {
        !self.secrets.relevant_bytes[usize::from(byte)] && !matches!(byte, b'\r' | b'\n')
    }

    /// Marks every match in `text`, and returns whether a secret was among them.
    pub(crate) fn find_all(&self, text: &[u8]) -> (Marks, bool) {
        let (mut marks, mut had_secret) = (Marks::over(text.len()), false);
        for range in self.searchable_ranges(text) {
            let found = self.find_matches(&text[range.clone()], ESCAPE_LAYERS, &mut had_secret);
            if range.len() == text.len() {
                return (found, had_secret);
            }
            found.runs().for_each(|run| marks.add(range.start + run.start..range.start + run.end));
        }
        (marks, had_secret)
    }

    /// Leaves out the parts of `text` in which no needle could fit.
    fn searchable_ranges(&self, text: &[u8]) -> Vec<Range<usize>> {
        let shortest =
            self.secrets.needles.iter().map(|(needle, _)| needle.len()).min().unwrap_or(usize::MAX / 2);
        let min_length = shortest / RUN_LENGTH_STEP * RUN_LENGTH_STEP;
        if min_length == 0 {
            return Vec::from_iter(Some(0..text.len()));
        }
        runs::long_runs(text, min_length, |byte| self.separates_matches(byte))
    }

    fn find_matches(&self, text: &[u8], layers: u8, had_secret: &mut bool) -> Marks {
        let mut marks = Marks::over(text.len());
        // Decoding an escape never makes a text longer, and most headers are shorter than every needle.
        if !self.secrets.needles.any_fits(text) {
            return marks;
        }
        self.search(text, |at, tag| {
            let counts = tag.form.is_real_match(text, &at) && self.is_from_target(text, &at, tag);
            if counts {
                marks.add(at);
                *had_secret = true;
            }
            counts
        });
        for escaping in Escaping::ALL {
            if layers > 0 && escaping.hides_any(text, &self.secrets.relevant_bytes) {
                let found = self.find_matches(&escaping.decode(text), layers - 1, had_secret);
                escaping.trace_back(text, found.runs()).for_each(|range| marks.add(range));
            }
        }
        marks
    }

    /// Whether the match in the range `at` comes from the target, and is not an echo of the job's own text.
    fn is_from_target(&self, text: &[u8], at: &Range<usize>, NeedleTag { secret, form }: NeedleTag) -> bool {
        match self.in_request[secret] {
            _ if form == Form::Source => false,
            InRequest::No => true,
            InRequest::InsideAWord if form.is_text() || !form.encodes_part_of_a_word(text, at) => true,
            InRequest::InsideAWord | InRequest::Yes => {
                self.labels.ends_with_label(&form.text_before(text, at.start, LOOK_BACK_BYTES))
            }
        }
    }

    fn search(&self, text: &[u8], mut accept: impl FnMut(Range<usize>, NeedleTag) -> bool) {
        self.secrets.needles.find(text, &mut accept);
        if self.secrets.needles.any_fits(text) && encodings::may_hold_encoded_utf16(text) {
            self.secrets.utf16_needles.get_or_init(|| self.make_utf16_needles()).find(text, accept);
        }
    }

    fn make_utf16_needles(&self) -> Needles<NeedleTag> {
        let mut needles = Needles::new();
        for (text, NeedleTag { secret, .. }) in
            self.secrets.needles.iter().filter(|(_, known)| known.form.is_text())
        {
            encodings::encoded_utf16(text, |needle, form| needles.add(needle, NeedleTag { secret, form }));
        }
        needles
    }
}
