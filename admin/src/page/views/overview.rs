//! The Overview page: the agent's status, and what needs attention.

use std::collections::BTreeMap;

use jiff::Timestamp;
use legate_daemon::{AdminRequest, Status, connection_statuses, send_request};
use legate_policy::StoreConfig;
use serde_json::{Value, json};

use super::allowlist::{has_older_refusals, open_refusals};
use super::chart::chart;
use super::texts;
use crate::Catalog;
use crate::page::reply::Reply;
use crate::page::request::{PageRequest, link};
use crate::page::session::Severity;

/// How many items of each kind are shown. The page that an item links to shows all of them.
const MAX_ITEMS: usize = 5;

pub(in crate::page) async fn show(request: &PageRequest) -> anyhow::Result<Reply> {
    let (status, catalog) = (request.status().await, request.catalog());
    let mut attention = Attention::default();
    match status {
        Ok(status) => attention.of_agent(status),
        Err(error) => attention.add(Severity::Bad, None, [error]),
    }
    match &catalog {
        Ok(catalog) => attention.of_files(catalog, status.ok(), request),
        Err(error) if status.is_ok_and(|status| !status.policy.problems.is_empty()) => {
            tracing::debug!("{error}")
        }
        Err(error) => attention.add(Severity::Bad, None, error.to_string().lines()),
    }
    let config = request.directories().config().agent().ok();
    let stores = config.iter().flat_map(|config| &config.stores).map(|(name, store)| describe(name, store));
    let (chart, is_counting) = {
        let stats = request.page.audit_stats.stats();
        attention.add(Severity::Bad, None, &stats.problem);
        (chart(&stats, Timestamp::now()), !stats.is_complete)
    };
    attention.0.sort_by_key(|item| item["tone"] != "bad");
    let context = json!({
        "status": status.ok(),
        "sandbox": status.ok().map(|status| status.sandbox.to_string()),
        "plane": config.as_ref().map(|config| config.control_plane.url.as_uri().to_string()),
        "stores": stores.collect::<Vec<_>>(),
        "counts": catalog.ok().map(|catalog| json!({
            "rules": catalog.policy.allowlist().rule_counts(),
            "connections": catalog.policy.connections().count(),
            "devices": catalog.policy.devices().iter().count(),
        })),
        "chart": chart, "is_counting": is_counting, "attention": attention.0,
    });
    request.show("overview.html", context).await
}

#[derive(Default)]
struct Attention(Vec<Value>);

impl Attention {
    fn add(&mut self, tone: Severity, route: Option<&str>, items: impl IntoIterator<Item = impl ToString>) {
        let mut items = texts(items);
        if items.len() > MAX_ITEMS {
            let more = items.split_off(MAX_ITEMS - 1).len();
            items.push(format!("And {more} more of that kind."));
        }
        self.0.extend(items.into_iter().map(|text| json!({ "tone": tone, "text": text, "route": route })));
    }

    fn of_agent(&mut self, status: &Status) {
        let down = status.link.last_error.iter().filter(|_| !status.link.connected);
        self.add(Severity::Bad, None, down.map(|error| format!("The link is down: {error}")));
        self.add(
            Severity::Bad,
            None,
            status
                .policy
                .attention()
                .chain(status.audit.attention())
                .chain(status.replica.attention())
                .chain(status.describe_inventory()),
        );
        let with_problems =
            status.devices.iter().filter(|device| device.problem(status.first_use_pins).is_some());
        let (changed, unpinned): (Vec<_>, Vec<_>) = with_problems.partition(|device| device.pin.is_some());
        self.add(
            Severity::Bad,
            Some("devices"),
            changed.iter().map(|device| {
                format!("The device {} shows another certificate, which does not match its pin.", device.name)
            }),
        );
        self.add(
            Severity::Warn,
            Some("devices"),
            unpinned.iter().map(|device| format!("The device {} has no pin yet.", device.name)),
        );
        for (name, tools) in status.changed_tools.iter().take(MAX_ITEMS) {
            self.add(
                Severity::Bad,
                Some(&link("connection", [("name", name.as_str())])),
                [format!("Tools of {name} have changed, and are off: {}.", tools.join(", "))],
            );
        }
        let waiting = status.jobs.waiting;
        self.add(
            Severity::Warn,
            Some("writes"),
            (waiting > 0).then(|| format!("Writes that wait for a person: {waiting}.")),
        );
        self.add(
            Severity::Warn,
            Some("writes"),
            status.paused.then_some(if status.reads_paused {
                "Reads and writes are paused."
            } else {
                "Writes are paused."
            }),
        );
        self.add(
            Severity::Warn,
            None,
            status.needs_link.iter().map(|name| format!("{name} needs `legate connections link {name}`.")),
        );
    }

    fn of_files(&mut self, catalog: &Catalog, status: Option<&Status>, request: &PageRequest) {
        // Broken files are listed only if no agent is running, because a running agent reports them itself.
        self.add(Severity::Bad, None, catalog.broken.iter().filter(|_| status.is_none()));
        let statuses = connection_statuses(&catalog.policy, &catalog.proposals);
        let waiting: Vec<_> =
            statuses.iter().filter(|(_, status)| status.waiting.is_some()).map(|(name, _)| *name).collect();
        let route = match waiting[..] {
            [name] => link("connection", [("name", name)]),
            _ => "connections".into(),
        };
        self.add(
            Severity::Warn,
            Some(&route),
            waiting.iter().map(|name| format!("A proposal for {name} waits for review.")),
        );
        let expired = catalog.policy.connections().filter(|connection| connection.has_expired());
        self.add(
            Severity::Warn,
            Some("connections"),
            expired.map(|connection| format!("The connection {} has expired.", connection.name)),
        );
        let refused = open_refusals(request, catalog.policy.rules())
            .iter()
            .filter(|refusal| !refusal["offer"].is_null())
            .count();
        let has_older = has_older_refusals(&request.page.audit_stats.stats());
        let older = if has_older { ", and older ones that were not counted" } else { "" };
        self.add(
            Severity::Warn,
            Some("allowlist#refusals"),
            (refused > 0).then(|| format!("Recent requests that no rule admits: {refused}{older}.")),
        );
    }
}

fn describe(name: &str, store: &StoreConfig) -> Value {
    let (kind, place) = match store {
        StoreConfig::Vault(vault) => ("Vault", texts(vault.address.iter()).join(", ")),
        StoreConfig::Aws(aws) => ("AWS Secrets Manager", aws.region.clone()),
        StoreConfig::Cyberark(store) => ("CyberArk", texts(store.address.iter()).join(", ")),
        StoreConfig::Azure(store) => ("Azure Key Vault", store.vault_url.to_string()),
        StoreConfig::Gcp(store) => ("Google Secret Manager", store.project.clone()),
        StoreConfig::File(file) => ("Files", file.directory.display().to_string()),
        StoreConfig::Env(_) => ("Environment", String::new()),
    };
    json!({ "name": name, "kind": kind, "place": place, "cache": store.cache().as_secs_f64() })
}

/// Asks the running agent to check its store logins, which may differ from the logins of this process.
pub(in crate::page) async fn check_stores(request: &PageRequest) -> anyhow::Result<Reply> {
    let logins: BTreeMap<String, Result<String, String>> =
        send_request(&request.directories().state_dir, &AdminRequest::CheckStores).await?;
    for (name, login) in logins {
        let (tone, text) = login.map_or_else(|error| (Severity::Bad, error), |how| (Severity::Good, how));
        request.add_notice(tone, format!("Store {name}: {text}"));
    }
    Ok(Reply::SeeOther("overview".into()))
}
