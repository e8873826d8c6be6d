//! Finds rules that are valid, but probably do not say what the admin meant.

mod alone;
mod cover;

use std::collections::HashMap;

use self::cover::Reach;
use crate::allowlist::Allowlist;
use crate::index::Neighbours;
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
        let blind_deny = self.deny_rules().iter().find(|rule| !rule.networks.is_empty());
        let mut findings = Vec::new();
        for reach in &allow.reaches {
            let rule = reach.rule;
            if rule.scope.has_expired() {
                findings.push(Finding::about(
                    rule,
                    "has expired, and matches nothing; remove it, or move `expires`",
                ));
                continue;
            }
            let overlap = deny.denying(reach).or_else(|| allow.repeating(reach, Reach::grants_all_of));
            let proxy = rule.via_proxy.then(|| proxy_remarks(has_proxy, blind_deny)).into_iter().flatten();
            let remarks = overlap.into_iter().chain(alone::remarks(reach)).chain(proxy);
            findings.extend(remarks.map(|text| Finding::about(rule, text)));
        }
        for reach in &deny.reaches {
            let repeat = deny.repeating(reach, Reach::denies_all_of);
            findings.extend(repeat.map(|text| Finding::about(reach.rule, text)));
        }
        findings.sort_by_key(|finding| finding.line);
        findings
    }
}

fn proxy_remarks(has_proxy: bool, blind_deny: Option<&Rule>) -> impl Iterator<Item = String> {
    let no_proxy = "has `via_proxy`, but no proxy is set; add `proxy` under [network] in agent.toml";
    let blind = blind_deny.map(|deny| {
        format!(
            "has `via_proxy`, so only the proxy sees the address, and deny rules with `networks`, such as `{}` \
             (line {}), cannot stop it; block those networks at the proxy too",
            deny.name, deny.line
        )
    });
    (!has_proxy).then(|| no_proxy.to_owned()).into_iter().chain(blind)
}

/// Either all of the allow rules, or all of the deny rules.
struct Group<'a> {
    reaches: Vec<Reach<'a>>,
    neighbours: Neighbours,
    /// Maps the name of each duplicate rule to the earlier rule that it repeats.
    originals: HashMap<&'a str, &'a Rule>,
}

impl<'a> Group<'a> {
    fn new(rules: impl Iterator<Item = &'a Rule>) -> Self {
        let reaches: Vec<_> = rules.map(Reach::of).collect();
        let (mut firsts, mut originals) = (HashMap::new(), HashMap::new());
        for reach in &reaches {
            let first = *firsts.entry(reach.identity()).or_insert(reach.rule);
            if !std::ptr::eq(first, reach.rule) {
                originals.insert(&*reach.rule.name, first);
            }
        }
        drop(firsts);
        Self { neighbours: Neighbours::new(reaches.iter().map(|reach| reach.rule)), originals, reaches }
    }

    fn near(&self, reach: &Reach<'_>) -> impl Iterator<Item = &Reach<'a>> {
        let others = self.neighbours.of(reach.rule).into_iter().filter_map(|id| self.reaches.get(id));
        others.filter(|other| !std::ptr::eq(other.rule, reach.rule) && !other.rule.scope.has_expired())
    }

    fn denying(&self, allow: &Reach<'a>) -> Option<String> {
        let Rule { name, line, .. } = self.near(allow).find(|deny| deny.denies_all_of(allow))?.rule;
        Some(format!(
            "can never match: it is shadowed by the deny rule `{name}` (line {line}); remove one of the rules, or narrow the deny rule"
        ))
    }

    fn repeating(&self, reach: &Reach<'a>, covers: fn(&Reach<'a>, &Reach<'a>) -> bool) -> Option<String> {
        let duplicate =
            |of: &Rule| format!("is a duplicate of `{}` (line {}); remove one of them", of.name, of.line);
        if let Some(original) = self.originals.get(&*reach.rule.name) {
            return Some(duplicate(original));
        }
        self.near(reach).filter(|other| covers(other, reach)).find_map(|other| {
            let Rule { name, line, .. } = other.rule;
            if covers(reach, other) {
                (*line < reach.rule.line).then(|| duplicate(other.rule))
            } else {
                Some(format!(
                    "is shadowed by `{name}` (line {line}), which matches everything that this rule matches; remove this rule, or narrow `{name}`"
                ))
            }
        })
    }
}
