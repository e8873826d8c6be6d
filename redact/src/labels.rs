//! The words that introduce a credential, such as `Bearer` or `X-Api-Key`.
//!
//! If a job's request holds a secret, a match in the response may be the job's own text or the injected credential. A
//! match counts as the credential if it follows one of these labels, unless the job supplied that label too.

use std::sync::Arc;

use crate::escapes::decode_all;

/// How far before a match its label may begin. This allows for a long header name with some escapes.
pub(crate) const LOOK_BACK_BYTES: usize = 128;

/// The labels of one credential. They hold no secret, so they are prepared once and shared by all jobs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels {
    labels: Arc<Vec<Vec<Word>>>,
    in_request: Vec<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Word {
    text: Box<[u8]>,
    /// The word's place in `in_request`.
    index: usize,
}

/// Splits `text` into words of letters and digits. So the label `X-Api-Key: ` also matches `"HTTP_X_API_KEY":"`.
fn words(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    text.split(|byte| !byte.is_ascii_alphanumeric()).filter(|word| !word.is_empty())
}

impl Labels {
    /// Prepares labels such as `Bearer`.
    pub fn new(labels: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut all = Self::default();
        for label in labels {
            all.add(words(label.as_ref().as_bytes()).map(|word| (word, false)));
        }
        all
    }

    fn add<'w>(&mut self, words: impl Iterator<Item = (&'w [u8], bool)>) {
        let word = |(text, is_in_request): (&[u8], _)| {
            self.in_request.push(is_in_request);
            Word { text: text.into(), index: self.in_request.len() - 1 }
        };
        let label = words.map(word).collect();
        Arc::make_mut(&mut self.labels).push(label);
    }

    pub(crate) fn extend(&mut self, other: &Self) {
        for label in other.labels.iter() {
            self.add(label.iter().map(|word| (&*word.text, other.in_request[word.index])));
        }
    }

    /// Marks the words of each label that appear in the request's `text`. Their order is ignored, because a target
    /// may rearrange what it echoes.
    pub(crate) fn note_words_in_request(&mut self, text: &[u8]) {
        for supplied in words(text) {
            for word in self.labels.iter().flatten() {
                self.in_request[word.index] |= word.text.eq_ignore_ascii_case(supplied);
            }
        }
    }

    pub(crate) fn mark_all(&mut self) {
        self.in_request.fill(true);
    }

    /// Marks the words that are marked in `other`, which is a copy of these labels.
    pub(crate) fn copy_marks(&mut self, other: &Self) {
        for (mark, copy) in self.in_request.iter_mut().zip(&other.in_request) {
            *mark |= copy;
        }
    }

    /// Whether `text` ends in a label that the request did not supply.
    pub(crate) fn ends_with_label(&self, text: &[u8]) -> bool {
        let text = decode_all(text);
        self.labels.iter().filter(|label| label.iter().any(|word| !self.in_request[word.index])).any(
            |label| {
                let mut before = words(&text).rev();
                label
                    .iter()
                    .rev()
                    .all(|word| before.next().is_some_and(|there| word.text.eq_ignore_ascii_case(there)))
            },
        )
    }
}
