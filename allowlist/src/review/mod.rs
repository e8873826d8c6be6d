//! Rules that load, but probably do not say what was meant.

mod alone;
mod cover;

use std::collections::HashMap;

use self::cover::Reach;
use crate::allowlist::Allowlist;
use crate::index::Neighbours;
use crate::rule::Rule;

/// Something to tell the admin about a rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// Where the rule starts.
    pub line: usize,
    /// The cause and the remedy.
    pub message: String,
}

impl Finding {
    fn about(rule: &Rule, text: impl std::fmt::Display) -> Self {
        Self { line: rule.line, message: format!("rule `{}` {text}", rule.name) }
    }
}

impl Allowlist {
    /// Duplicate, shadowed, very wide, expired and dead rules, in order of line.
    /// `has_proxy` says whether `via_proxy` rules have a proxy to go through.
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
             (line {}), cannot stop it; close those networks at the proxy too",
            deny.name, deny.line
        )
    });
    (!has_proxy).then(|| no_proxy.to_owned()).into_iter().chain(blind)
}

/// The allow rules, or the deny rules.
struct Group<'a> {
    reaches: Vec<Reach<'a>>,
    neighbours: Neighbours,
    /// For each rule that repeats an earlier one, by name.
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
            "can never match: it is shadowed by the deny rule `{name}` (line {line}); remove one, or narrow the deny"
        ))
    }

    fn repeating(&self, reach: &Reach<'a>, covers: fn(&Reach<'a>, &Reach<'a>) -> bool) -> Option<String> {
        let duplicate = |of: &Rule| format!("is a duplicate of `{}` (line {}); remove one", of.name, of.line);
        if let Some(original) = self.originals.get(&*reach.rule.name) {
            return Some(duplicate(original));
        }
        self.near(reach).filter(|other| covers(other, reach)).find_map(|other| {
            let Rule { name, line, .. } = other.rule;
            if covers(reach, other) {
                (*line < reach.rule.line).then(|| duplicate(other.rule))
            } else {
                Some(format!(
                    "is shadowed by `{name}` (line {line}), which covers all that it does; remove it, or narrow that one"
                ))
            }
        })
    }
}
