//! The Allowlist page: the rules with their hits, the form that explains a URL, and recent refusals.

mod change;
mod form;
mod import;
mod replay;

use std::net::IpAddr;
use std::time::SystemTime;

use anyhow::Context;
use jiff::Timestamp;
use legate_allowlist::{Method, Request, RequestUrl, RuleSpec};
use legate_authoring::EntryKind;
use legate_policy::Rules;
use serde_json::{Value, json};

pub(in crate::page) use self::change::{open, submit};
pub(in crate::page) use self::import::import;
pub(super) use self::import::selection;
use super::texts;
use crate::allowlist_edit::all_rules;
use crate::explain::explain;
use crate::page::audit_stats::AuditStats;
use crate::page::form::Fields;
use crate::page::paging::page_of;
use crate::page::reply::Reply;
use crate::page::request::{PageRequest, link};

const PER_PAGE: usize = 50;
/// How many entries are shown for each list of a rule.
const SHOWN_ENTRIES: usize = 4;
const RECENT_SECONDS: i64 = 7 * 86_400;

pub(in crate::page) async fn show(request: &PageRequest) -> anyhow::Result<Reply> {
    let (catalog, fields) = (request.catalog()?, &request.fields);
    let (rules, wanted) = (catalog.policy.rules(), fields.get("q").to_lowercase());
    let explanation = match fields.given("url") {
        Some(_) => {
            explained(rules, fields).await.unwrap_or_else(|error| json!({ "error": format!("{error:#}") }))
        }
        None => Value::Null,
    };
    let refusals = open_refusals(request, rules);

    let mut all = Vec::from_iter(all_rules(rules));
    let has_word = |rule: &RuleSpec| {
        let mut words =
            form::lists(rule).into_iter().flat_map(|(_, entries)| entries).chain([rule.name.clone()]);
        words.any(|word| word.to_lowercase().contains(&wanted))
    };
    all.retain(|(_, rule)| wanted.is_empty() || has_word(rule));
    let file = request.directories().config().allowlist_file();
    let context = {
        let stats = request.page.audit_stats.stats();
        let count = |rule: &RuleSpec| stats.hits.get(&rule.name).map_or(0, |hits| hits.count);
        match fields.get("order") {
            "most" => all.sort_by_cached_key(|(_, rule)| std::cmp::Reverse(count(rule))),
            "least" => all.sort_by_cached_key(|(_, rule)| count(rule)),
            _ => all.sort_by_key(|(_, rule)| rule.line),
        }
        let (shown, pager) = page_of(&all, PER_PAGE, request);
        let rows = shown.iter().map(|(kind, rule)| row(*kind, rule, json!(stats.hits.get(&rule.name))));
        json!({
            "rules": rows.collect::<Vec<_>>(), "pager": pager, "is_counting": !stats.is_complete,
            "form": fields.echo(&["q", "order", "url", "method", "address"]), "methods": texts(Method::ALL),
            "explanation": explanation, "refusals": refusals, "has_older_refusals": has_older_refusals(&stats),
            "broken": texts(catalog.broken.iter().filter(|problem| problem.file == file)),
        })
    };
    request.show("allowlist.html", context).await
}

fn row(kind: EntryKind, rule: &RuleSpec, hits: Value) -> Value {
    let mut row = json!({
        "kind": kind.as_str(), "name": rule.name, "line": rule.line, "hits": hits,
        "plain_http": rule.plain_http, "via_proxy": rule.via_proxy,
        "expires": rule.expires.and_then(|end| Timestamp::try_from(end).ok()),
        "has_expired": rule.expires.is_some_and(|end| end <= SystemTime::now()),
    });
    for (key, entries) in form::lists(rule) {
        row[key] = json!({ "shown": entries[..entries.len().min(SHOWN_ENTRIES)], "more": entries.len().saturating_sub(SHOWN_ENTRIES) });
    }
    row
}

/// Reads the method from a form, and the addresses to use instead of a DNS lookup.
fn method_and_addresses(fields: &Fields) -> anyhow::Result<(Method, Vec<IpAddr>)> {
    let method = fields.given("method").unwrap_or("GET").parse()?;
    Ok((method, fields.list("address")?.unwrap_or_default()))
}

async fn explained(rules: &Rules, fields: &Fields) -> anyhow::Result<Value> {
    let (url, (method, addresses)) = (RequestUrl::parse(fields.get("url"))?, method_and_addresses(fields)?);
    let origin = url.origin().context("give the whole URL, starting with https:// or http://")?;
    let found = explain(rules, Request::new(origin, method, url.path()), &addresses).await;
    let can_be_opened = found.change.is_some() && (found.nearest.is_some() || !found.judgement.is_final);
    Ok(json!({
        "error": null, "allowed": found.judgement.allowed, "reason": found.judgement.reason,
        "change": found.change.filter(|_| found.nearest.is_some() || !can_be_opened),
        "offer": can_be_opened.then(|| link("rule", ["url", "method", "address"].map(|name| (name, fields.get(name))))),
    }))
}

/// Whether some recent refusals are not in [`open_refusals`], because there were too many.
pub(super) fn has_older_refusals(stats: &AuditStats) -> bool {
    stats
        .last_dropped_refusal
        .is_some_and(|time| time.as_second() >= Timestamp::now().as_second() - RECENT_SECONDS)
}

/// Lists the recent calls that the allowlist refused and would still refuse, newest first.
pub(super) fn open_refusals(request: &PageRequest, rules: &Rules) -> Vec<Value> {
    let (stats, oldest) = (request.page.audit_stats.stats(), Timestamp::now().as_second() - RECENT_SECONDS);
    let recent = stats.refusals.iter().rev().filter(|(_, hits)| hits.last.as_second() >= oldest);
    let open = recent.filter_map(|(call, hits)| {
        let judged = call.judge(rules);
        // The call is also skipped if it was refused before its name was looked up, and a rule now covers
        // that name.
        if judged.allowed || judged.needs_address && rules.allowlist.allow_rules_for(&call.origin, &[]).iter().any(|allow| allow.covers(call.method, call.path.as_ref())) {
            return None;
        }
        let url = match &call.path {
            Some(path) => format!("{}{path}", call.origin),
            None => call.origin.as_tcp().to_string(),
        };
        let address = texts(call.address).concat();
        let query = [("url", url.as_str()), ("method", call.method.map_or("", Method::as_str)), ("address", &address)];
        let offer = (!judged.is_final && call.device.is_none()).then(|| link("rule", query));
        Some(json!({ "method": call.method.map(Method::as_str), "url": url, "address": call.address, "hits": hits, "reason": judged.reason, "offer": offer }))
    });
    open.collect()
}
