//! Maps an address or a port to the rules whose ranges contain it.
//!
//! The index is an interval tree that is stored in a sorted array. The root of any slice is its middle
//! element. Ranges may overlap freely. A lookup takes logarithmic time for each range that it finds.

use std::ops::Range;

use super::candidates::{Candidates, RuleId};

pub(super) struct RangeIndex<K> {
    nodes: Vec<Node<K>>,
    rules: Vec<RuleId>,
}

/// One distinct range, inclusive.
struct Node<K> {
    first: K,
    last: K,
    /// The greatest `last` in the subtree.
    max_last: K,
    /// The part of `RangeIndex::rules` that lists the rules with this range.
    rules: Range<usize>,
}

impl<K: Copy + Ord> RangeIndex<K> {
    pub(super) fn find(&self, key: K) -> Candidates<'_> {
        self.find_at_most(key, usize::MAX)
    }

    /// Like `find`, but stops once it has found `ranges` ranges.
    pub(super) fn find_at_most(&self, key: K, ranges: usize) -> Candidates<'_> {
        let mut found = Candidates::default();
        self.search(&self.nodes, key, ranges, &mut found);
        found
    }

    fn search<'a>(&'a self, mut tree: &[Node<K>], key: K, max_ranges: usize, found: &mut Candidates<'a>) {
        while let (left, [root, right @ ..]) = tree.split_at(tree.len() / 2) {
            if key < root.first {
                tree = left;
            } else if key > root.max_last || found.list_count() >= max_ranges {
                return;
            } else {
                if key <= root.last {
                    found.push(&self.rules[root.rules.clone()]);
                }
                self.search(left, key, max_ranges, found);
                tree = right;
            }
        }
    }
}

fn set_max_last<K: Copy + Ord>(tree: &mut [Node<K>]) -> Option<K> {
    let (left, [root, right @ ..]) = tree.split_at_mut(tree.len() / 2) else { return None };
    root.max_last = [set_max_last(left), set_max_last(right)].into_iter().flatten().fold(root.last, K::max);
    Some(root.max_last)
}

impl<K: Copy + Ord> FromIterator<((K, K), RuleId)> for RangeIndex<K> {
    fn from_iter<I: IntoIterator<Item = ((K, K), RuleId)>>(entries: I) -> Self {
        let mut entries: Vec<_> = entries.into_iter().collect();
        entries.sort_unstable();
        entries.dedup();

        let mut nodes: Vec<Node<K>> = Vec::with_capacity(entries.len());
        for (position, &((first, last), _)) in entries.iter().enumerate() {
            match nodes.last_mut() {
                Some(node) if (node.first, node.last) == (first, last) => node.rules.end += 1,
                _ => nodes.push(Node { first, last, max_last: last, rules: position..position + 1 }),
            }
        }
        nodes.shrink_to_fit();
        set_max_last(&mut nodes);
        Self { nodes, rules: entries.iter().map(|&(_, id)| id).collect() }
    }
}

impl<K> Default for RangeIndex<K> {
    fn default() -> Self {
        Self { nodes: Vec::new(), rules: Vec::new() }
    }
}
