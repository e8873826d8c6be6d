//! The result of an index lookup: the rules that might match.

/// A rule's position in file order.
pub(super) type RuleId = usize;

/// A union of sorted lists of rules. The lists are borrowed, so finding many rules costs no more than finding
/// one rule.
#[derive(Default)]
pub(super) struct Candidates<'a>(Vec<&'a [RuleId]>);

impl<'a> Candidates<'a> {
    pub(super) fn push(&mut self, ascending: &'a [RuleId]) {
        self.0.push(ascending);
    }

    pub(super) fn append(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn list_count(&self) -> usize {
        self.0.len()
    }

    /// The first `count` rules of each list.
    pub(super) fn first_of_each(&self, count: usize) -> impl Iterator<Item = RuleId> {
        self.0.iter().flat_map(move |list| list.iter().copied().take(count))
    }

    pub(super) fn any(&self, matches: impl Fn(RuleId) -> bool) -> bool {
        self.0.iter().any(|list| list.iter().any(|&id| matches(id)))
    }

    /// The first rule in file order that matches.
    pub(super) fn first(&self, matches: impl Fn(RuleId) -> bool) -> Option<RuleId> {
        self.0.iter().fold(None, |best, list| {
            let mut earlier = list.iter().copied().take_while(|&id| best.is_none_or(|best| id < best));
            earlier.find(|&id| matches(id)).or(best)
        })
    }

    /// The first rule that is in both sets and matches. Many rules may share a host or a network, so this
    /// iterates over the smaller set.
    pub(super) fn first_shared_with(&self, other: &Self, matches: impl Fn(RuleId) -> bool) -> Option<RuleId> {
        let (smaller, larger) = if self.len() <= other.len() { (self, other) } else { (other, self) };
        smaller.first(|id| larger.contains(id) && matches(id))
    }

    /// Looks the candidates up in `rules`, in file order. Returns `None` if there are more than `limit`.
    pub(super) fn in_order<R>(
        self,
        rules: &[R],
        limit: usize,
    ) -> Option<impl Iterator<Item = &R> + use<'_, R>> {
        let mut ids = (self.len() <= limit).then(|| self.0.concat())?;
        ids.sort_unstable();
        ids.dedup();
        Some(ids.into_iter().filter_map(|id| rules.get(id)))
    }

    fn len(&self) -> usize {
        self.0.iter().map(|list| list.len()).sum()
    }

    fn contains(&self, id: RuleId) -> bool {
        self.0.iter().any(|list| list.binary_search(&id).is_ok())
    }
}
