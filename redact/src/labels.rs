//! The words that introduce a credential, such as `Bearer` or `X-Api-Key`.
//!
//! When a job's request holds a secret, the secret in the answer may be either the job's own text or the
//! credential. It is the credential if it follows one of these labels, unless the job supplied that label too.

use crate::escapes::undo_all;

/// How far before a find its label may begin. It leaves room for a long header name with some escapes.
pub(crate) const LOOK_BACK_BYTES: usize = 128;

#[derive(Clone, Default)]
pub(crate) struct Labels(Vec<Vec<Word>>);

#[derive(Clone)]
struct Word {
    text: Box<[u8]>,
    is_in_request: bool,
}

/// Only letters and digits count, so `X-Api-Key: ` also stands for `"HTTP_X_API_KEY":"`.
fn words(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    text.split(|byte| !byte.is_ascii_alphanumeric()).filter(|word| !word.is_empty())
}

impl Labels {
    pub(crate) fn add(&mut self, label: &str) {
        self.0.push(
            words(label.as_bytes()).map(|word| Word { text: word.into(), is_in_request: false }).collect(),
        );
    }

    pub(crate) fn extend(&mut self, other: &Self) {
        self.0.extend_from_slice(&other.0);
    }

    /// The order of the words is ignored, since a target may rearrange what it repeats.
    pub(crate) fn note_words_in_request(&mut self, text: &[u8]) {
        for supplied in words(text) {
            for word in self.0.iter_mut().flatten() {
                word.is_in_request |= word.text.eq_ignore_ascii_case(supplied);
            }
        }
    }

    /// Whether `text` ends in a label that the request did not supply.
    pub(crate) fn any_ends(&self, text: &[u8]) -> bool {
        let text = undo_all(text);
        self.0.iter().filter(|label| label.iter().any(|word| !word.is_in_request)).any(|label| {
            let mut before = words(&text).rev();
            label
                .iter()
                .rev()
                .all(|word| before.next().is_some_and(|there| word.text.eq_ignore_ascii_case(there)))
        })
    }
}
