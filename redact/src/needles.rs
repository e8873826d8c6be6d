//! Searches a text for several secrets, in a way whose timing reveals almost nothing about them (LEGATE-SEC-007).
//!
//! The platform can often choose what a target echoes, and can time the response. A plain search gets slower as a
//! guess gets closer to the secret.
//!
//! This search hashes each word of four bytes to a weight, under a random key. A range of text is compared with a
//! needle only if their weights have the same sum. This also needs no lookup table.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use memchr::memmem;
use zeroize::{Zeroize, Zeroizing};

const WORD: usize = 4;
/// The sums of this much text stay in the first-level cache while each needle is tried.
const BLOCK_BYTES: usize = 8192;
/// This many words are tested without a branch, which lets the compiler test eight at once.
const STRIDE: usize = 128;
/// Only this much of a needle's start is compared in constant time. A text that also has the needle's sum cannot be a
/// guess.
const HEAD_BYTES: usize = 32;
/// This is enough for every encoding of a typical token.
const FIRST_CAPACITY: usize = 512;

/// A set of needles. Each needle has a tag, which says what it stands for.
#[derive(Clone)]
pub(crate) struct Needles<T> {
    key: [u64; 2],
    bytes: Zeroizing<Vec<u8>>,
    /// Each needle's range in `bytes`, its sums and its tag.
    spans: Vec<(Range<usize>, Sums, T)>,
}

/// The total weight of a needle's words, for each of the four ways in which the needle can align with a text's words.
type Sums = [u16; WORD];

impl<T: Copy + PartialEq> Needles<T> {
    pub(crate) fn new() -> Self {
        let random = RandomState::new();
        Self { key: [0, 1].map(|n| random.hash_one(n) | 1), bytes: Zeroizing::default(), spans: Vec::new() }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&[u8], T)> {
        self.spans.iter().map(|(span, _, tag)| (&self.bytes[span.clone()], *tag))
    }

    pub(crate) fn contains(&self, needle: &[u8], tag: T) -> bool {
        self.iter().any(|known| known == (needle, tag))
    }

    /// Adds a needle, unless it is empty or already known.
    pub(crate) fn add(&mut self, needle: &[u8], tag: T) {
        if needle.is_empty() || self.contains(needle, tag) {
            return;
        }
        let span = self.bytes.len()..self.bytes.len() + needle.len();
        // The vector is grown by hand, because a reallocation would leave the old copy unwiped.
        if span.end > self.bytes.capacity() {
            let mut larger = Zeroizing::new(Vec::with_capacity(FIRST_CAPACITY.max(2 * span.end)));
            larger.extend_from_slice(&self.bytes);
            self.bytes = larger;
            self.spans.reserve(8);
        }
        self.bytes.extend_from_slice(needle);
        let sums = std::array::from_fn(|lead| {
            let words = self.weights(needle.get(lead..).unwrap_or_default()).take(whole_words(needle));
            words.fold(0, u16::wrapping_add)
        });
        self.spans.push((span, sums, tag));
    }

    pub(crate) fn any_fits(&self, text: &[u8]) -> bool {
        self.spans.iter().any(|(span, ..)| span.len() <= text.len())
    }

    /// Calls `accept` for each match. A match is skipped only if it overlaps one that `accept` has accepted.
    pub(crate) fn find(&self, text: &[u8], mut accept: impl FnMut(Range<usize>, T) -> bool) {
        let fitting = self.spans.iter().filter(|(span, ..)| span.len() <= text.len());
        let Some(longest) = fitting.clone().map(|(span, ..)| span.len()).max() else { return };
        let step = BLOCK_BYTES.max(4 * longest);
        let mut totals = Vec::with_capacity(text.len().min(step + longest) / WORD + 1);
        for start in (0..text.len()).step_by(step) {
            let block = &text[start..text.len().min(start + step + longest - 1)];
            self.prefix_sums(block, &mut totals);
            let mut has_candidate = false;
            for (span, sums, tag) in fitting.clone() {
                let needle = &self.bytes[span.clone()];
                if may_hold(block, &totals, needle, *sums) {
                    has_candidate = true;
                    let (finder, mut from) = (memmem::Finder::new(needle), 0);
                    while let Some(at) = finder.find(&block[from..]).map(|at| from + at) {
                        let is_accepted = accept(start + at..start + at + needle.len(), *tag);
                        from = at + if is_accepted { needle.len() } else { 1 };
                    }
                }
            }
            if has_candidate {
                totals.iter_mut().zeroize();
            }
        }
    }

    fn weights(&self, text: &[u8]) -> impl Iterator<Item = u16> {
        let [mask, factor] = self.key;
        text.as_chunks::<WORD>().0.iter().map(move |&word| {
            let mixed = (u64::from(u32::from_le_bytes(word)) ^ mask).wrapping_mul(factor);
            ((mixed >> 48) ^ (mixed >> 27)) as u16
        })
    }

    /// Fills `totals` with prefix sums: the total weight before each word of `block`, and before the block's end.
    fn prefix_sums(&self, block: &[u8], totals: &mut Vec<u16>) {
        let mut total = 0u16;
        totals.clear();
        totals.push(total);
        totals.extend(self.weights(block).map(move |weight| {
            total = total.wrapping_add(weight);
            total
        }));
    }
}

/// How many whole words of a text lie inside `needle`, at any alignment.
fn whole_words(needle: &[u8]) -> usize {
    needle.len().saturating_sub(WORD - 1) / WORD
}

fn may_hold(block: &[u8], totals: &[u16], needle: &[u8], sums: Sums) -> bool {
    if whole_words(needle) == 0 {
        return holds_short(block, needle);
    }
    let head = &needle[..needle.len().min(HEAD_BYTES)];
    let has_head = |at: usize| {
        block.get(at..at + head.len()).is_some_and(|there| verify_slices_are_equal(there, head).is_ok())
    };
    let at_ends = totals.get(whole_words(needle)..).unwrap_or_default();
    let mut strides = totals.chunks(STRIDE).zip(at_ends.chunks(STRIDE)).zip((0..).step_by(STRIDE));
    strides.any(|((starts, ends), first)| {
        let weights = starts.iter().zip(ends).map(|(start, end)| end.wrapping_sub(*start));
        // The hits are counted, because the compiler does not vectorise `any`.
        let hits =
            |count, weight| sums.iter().fold(count, |count: u16, &sum| count + u16::from(sum == weight));
        weights.clone().fold(0, hits) > 0
            && weights.zip(first..).any(|(weight, word): (u16, usize)| {
                (0..WORD)
                    .any(|lead| sums[lead] == weight && (word * WORD).checked_sub(lead).is_some_and(has_head))
            })
    })
}

/// Searches for a needle that is too short to have a sum. Each of its bytes is compared at every position.
fn holds_short(block: &[u8], needle: &[u8]) -> bool {
    let positions = (block.len() + 1).saturating_sub(needle.len());
    (0..positions).step_by(STRIDE).fold(false, |is_found, first| {
        let mut differences = [0; STRIDE];
        let differences = &mut differences[..STRIDE.min(positions - first)];
        for (offset, byte) in needle.iter().enumerate() {
            let pairs = differences.iter_mut().zip(&block[first + offset..]);
            pairs.for_each(|(difference, there)| *difference |= there ^ byte);
        }
        is_found | (differences.iter().fold(u8::MAX, |least, &difference| least.min(difference)) == 0)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn matches(needles: &[Vec<u8>], text: &[u8]) -> Vec<Range<usize>> {
        let (mut set, mut found) = (Needles::new(), Vec::new());
        needles.iter().for_each(|needle| set.add(needle, ()));
        set.find(text, |range, ()| {
            found.push(range);
            true
        });
        found.sort_by_key(|range| range.start);
        found.dedup();
        found
    }

    #[test]
    fn a_needle_is_found_across_every_boundary() {
        for length in (1..=12).chain([HEAD_BYTES + 1, STRIDE * WORD + 1, BLOCK_BYTES + 1]) {
            let needle = Vec::from_iter((0..length).map(|n| b'a' + (n % 23) as u8));
            let step = BLOCK_BYTES.max(4 * length);
            let near = |boundary: usize| {
                (boundary - 2..boundary + 2).flat_map(move |at| [at, at.saturating_sub(length)])
            };
            for at in [2, STRIDE * WORD, step].into_iter().flat_map(near) {
                for after in [0, 1, step] {
                    let text = [&vec![b'-'; at][..], &needle, &vec![b'-'; after]].concat();
                    let found = matches(std::slice::from_ref(&needle), &text);
                    assert_eq!(found, Vec::from_iter(Some(at..at + length)), "{length} bytes at {at}");
                }
            }
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn it_agrees_with_a_plain_search(
            needles in prop::collection::vec(prop::collection::vec(0..2u8, 1..12), 1..5),
            text in prop::collection::vec(0..2u8, 0..300),
        ) {
            let found = matches(&needles, &text);
            prop_assert!(found.iter().all(|range| needles.iter().any(|needle| *needle == text[range.clone()])));
            for needle in &needles {
                for at in (0..text.len()).filter(|&at| text[at..].starts_with(needle)) {
                    let is_covered = |range: &Range<usize>| range.len() == needle.len() && range.contains(&at);
                    prop_assert!(found.iter().any(is_covered), "{needle:?} at {at}");
                }
            }
        }
    }
}
