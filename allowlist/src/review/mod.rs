//! Finds rules that are valid, but probably do not say what the admin meant.

mod compare;
mod cover;
mod single_rule;

use std::collections::HashMap;

use self::cover::Coverage;
use crate::allowlist::Allowlist;
use crate::index::OverlapIndex;
use crate::rule::Rule;

/// A warning for the admin about a rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// The line where the rule starts.
    pub line: usize,
    /// The problem, and how to fix it.
    pub message: String,
}

impl Finding {
    fn about(rule: &Rule, text: impl std::fmt::Display) -> Self {
        Self { line: rule.line, message: format!("rule `{}` {text}", rule.name) }
    }
}

impl Allowlist {
    /// Finds rules that are duplicate, shadowed, very wide or expired, or that can never match. The findings
    /// are sorted by line. `has_proxy` says whether a proxy is configured for `via_proxy` rules.
    pub fn review(&self, has_proxy: bool) -> Vec<Finding> {
        let (allow, deny) = (Group::new(self.allow_rules()), Group::new(self.deny_rules().iter()));
        let network_deny = self.deny_rules().iter().find(|rule| !rule.networks.is_empty());
        let mut findings = Vec::new();
        for coverage in &allow.coverages {
            let rule = coverage.rule;
            if rule.conditions.has_expired() {
                findings.push(Finding::about(
                    rule,
                    "has expired, and matches nothing; remove it, or move `expires`",
                ));
                continue;
            }
            let overlap =
                deny.denying(coverage).or_else(|| allow.repeating(coverage, Coverage::grants_all_of));
            let proxy = rule.via_proxy.then(|| proxy_warnings(has_proxy, network_deny)).into_iter().flatten();
            let warnings = overlap.into_iter().chain(single_rule::warnings(coverage)).chain(proxy);
            findings.extend(warnings.map(|text| Finding::about(rule, text)));
        }
        for coverage in &deny.coverages {
            let repeat = deny.repeating(coverage, Coverage::denies_all_of);
            let warnings = repeat.into_iter().chain(single_rule::joined_paths(coverage.rule));
            findings.extend(warnings.map(|text| Finding::about(coverage.rule, text)));
        }
        findings.sort_by_key(|finding| finding.line);
        findings
    }
}

fn proxy_warnings(has_proxy: bool, network_deny: Option<&Rule>) -> impl Iterator<Item = String> {
    let no_proxy = "has `via_proxy`, but no proxy is set; add `proxy` under [network] in agent.toml";
    let unenforced_deny = network_deny.map(|deny| {
        format!(
            "has `via_proxy`, so only the proxy sees the address, and deny rules with `networks`, such as `{}` \
             (line {}), cannot stop it; block those networks at the proxy too",
            deny.name, deny.line
        )
    });
    (!has_proxy).then(|| no_proxy.to_owned()).into_iter().chain(unenforced_deny)
}

/// Either all of the allow rules, or all of the deny rules.
struct Group<'a> {
    coverages: Vec<Coverage<'a>>,
    overlaps: OverlapIndex,
    /// Maps the name of each duplicate rule to the earlier rule that it repeats.
    originals: HashMap<&'a str, &'a Rule>,
}

impl<'a> Group<'a> {
    fn new(rules: impl Iterator<Item = &'a Rule>) -> Self {
        let coverages: Vec<_> = rules.map(Coverage::of).collect();
        let (mut firsts, mut originals) = (HashMap::new(), HashMap::new());
        for coverage in &coverages {
            let first = *firsts.entry(coverage.identity()).or_insert(coverage.rule);
            if !std::ptr::eq(first, coverage.rule) {
                originals.insert(&*coverage.rule.name, first);
            }
        }
        drop(firsts);
        Self {
            overlaps: OverlapIndex::new(coverages.iter().map(|coverage| coverage.rule)),
            originals,
            coverages,
        }
    }

    fn near(&self, coverage: &Coverage<'_>) -> impl Iterator<Item = &Coverage<'a>> {
        let others = self.overlaps.of(coverage.rule).into_iter().filter_map(|id| self.coverages.get(id));
        others
            .filter(|other| !std::ptr::eq(other.rule, coverage.rule) && !other.rule.conditions.has_expired())
    }

    fn denying(&self, allow: &Coverage<'a>) -> Option<String> {
        let Rule { name, line, .. } = self.near(allow).find(|deny| deny.denies_all_of(allow))?.rule;
        Some(format!(
            "can never match: it is shadowed by the deny rule `{name}` (line {line}); remove one of the rules, or narrow the deny rule"
        ))
    }

    fn repeating(
        &self,
        coverage: &Coverage<'a>,
        covers: fn(&Coverage<'a>, &Coverage<'a>) -> bool,
    ) -> Option<String> {
        let duplicate =
            |of: &Rule| format!("is a duplicate of `{}` (line {}); remove one of them", of.name, of.line);
        if let Some(original) = self.originals.get(&*coverage.rule.name) {
            return Some(duplicate(original));
        }
        self.near(coverage).filter(|other| covers(other, coverage)).find_map(|other| {
            let Rule { name, line, .. } = other.rule;
            if covers(coverage, other) {
                (*line < coverage.rule.line).then(|| duplicate(other.rule))
            } else {
                Some(format!(
                    "is shadowed by `{name}` (line {line}), which matches everything that this rule matches; remove this rule, or narrow `{name}`"
                ))
            }
        })
    }
}
