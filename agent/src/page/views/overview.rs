//! Overview: how the agent stands, and what needs attention.

use std::collections::BTreeMap;

use jiff::Timestamp;
use legate_policy::StoreConfig;
use serde_json::{Value, json};

use super::allowlist::open_refusals;
use super::chart::chart;
use super::texts;
use crate::admin::{Request, ask};
use crate::catalogue::standings;
use crate::manage::books::Books;
use crate::observe::Status;
use crate::page::reply::Reply;
use crate::page::session::Tone;
use crate::page::visit::{Visit, link};

/// Of each kind. The page that an item leads to has them all.
const MOST_ITEMS: usize = 5;

pub(in crate::page) async fn show(visit: &Visit) -> anyhow::Result<Reply> {
    let (status, books) = (visit.status().await, visit.books());
    let mut attention = Attention::default();
    match status {
        Ok(status) => attention.of_agent(status),
        Err(why) => attention.add(Tone::Bad, None, [why]),
    }
    match &books {
        Ok(books) => attention.of_files(books, status.ok(), visit),
        Err(why) if status.is_ok_and(|status| !status.policy.problems.is_empty()) => tracing::debug!("{why}"),
        Err(why) => attention.add(Tone::Bad, None, why.to_string().lines()),
    }
    let config = visit.directories().config().agent().ok();
    let stores = config.iter().flat_map(|config| &config.stores).map(|(name, store)| describe(name, store));
    let (chart, is_counting) = {
        let tally = visit.page.record.tally();
        attention.add(Tone::Bad, None, &tally.trouble);
        (chart(&tally, Timestamp::now()), !tally.is_complete)
    };
    attention.0.sort_by_key(|item| item["tone"] != "bad");
    let context = json!({
        "status": status.ok(),
        "sandbox": status.ok().map(|status| status.sandbox.to_string()),
        "plane": config.as_ref().map(|config| config.control_plane.url.as_uri().to_string()),
        "stores": stores.collect::<Vec<_>>(),
        "counts": books.ok().map(|books| json!({
            "rules": books.policy.allowlist().rule_counts(),
            "connections": books.policy.connections().count(),
            "devices": books.policy.devices().iter().count(),
        })),
        "chart": chart, "is_counting": is_counting, "attention": attention.0,
    });
    visit.show("overview.html", context).await
}

#[derive(Default)]
struct Attention(Vec<Value>);

impl Attention {
    fn add(&mut self, tone: Tone, route: Option<&str>, items: impl IntoIterator<Item = impl ToString>) {
        let mut items = texts(items);
        if items.len() > MOST_ITEMS {
            let more = items.split_off(MOST_ITEMS - 1).len();
            items.push(format!("And {more} more of that kind."));
        }
        self.0.extend(items.into_iter().map(|text| json!({ "tone": tone, "text": text, "route": route })));
    }

    fn of_agent(&mut self, status: &Status) {
        let down = status.link.last_error.iter().filter(|_| !status.link.connected);
        self.add(Tone::Bad, None, down.map(|why| format!("The link is down: {why}")));
        self.add(
            Tone::Bad,
            None,
            status.policy.attention().chain(status.audit.attention()).chain(status.replica.attention()),
        );
        let troubled = status.devices.iter().filter(|device| device.trouble(status.first_use_pins).is_some());
        let (changed, unpinned): (Vec<_>, Vec<_>) = troubled.partition(|device| device.pin.is_some());
        self.add(
            Tone::Bad,
            Some("devices"),
            changed
                .iter()
                .map(|device| format!("The device {} shows another certificate than its pin.", device.name)),
        );
        self.add(
            Tone::Warn,
            Some("devices"),
            unpinned.iter().map(|device| format!("The device {} has no pin yet.", device.name)),
        );
        for (name, tools) in status.changed_tools.iter().take(MOST_ITEMS) {
            self.add(
                Tone::Bad,
                Some(&link("connection", [("name", name.as_str())])),
                [format!("Tools of {name} have changed, and are off: {}.", tools.join(", "))],
            );
        }
        let waiting = status.jobs.waiting;
        self.add(
            Tone::Warn,
            Some("writes"),
            (waiting > 0).then(|| format!("Writes that wait for a person: {waiting}.")),
        );
        self.add(
            Tone::Warn,
            Some("writes"),
            status.paused.then_some(if status.reads_paused {
                "Reads and writes are paused."
            } else {
                "Writes are paused."
            }),
        );
        self.add(
            Tone::Warn,
            None,
            status.needs_link.iter().map(|name| format!("{name} needs `legate connections link {name}`.")),
        );
    }

    fn of_files(&mut self, books: &Books, status: Option<&Status>, visit: &Visit) {
        // A running agent reports them itself.
        self.add(Tone::Bad, None, books.broken.iter().filter(|_| status.is_none()));
        let standings = standings(&books.policy, &books.proposals);
        let waiting: Vec<_> = standings
            .iter()
            .filter(|(_, standing)| standing.waiting.is_some())
            .map(|(name, _)| *name)
            .collect();
        let route = match waiting[..] {
            [name] => link("connection", [("name", name)]),
            _ => "connections".into(),
        };
        self.add(
            Tone::Warn,
            Some(&route),
            waiting.iter().map(|name| format!("A proposal for {name} waits for review.")),
        );
        let expired = books.policy.connections().filter(|connection| connection.has_expired());
        self.add(
            Tone::Warn,
            Some("connections"),
            expired.map(|connection| format!("The connection {} has expired.", connection.name)),
        );
        let refused = open_refusals(visit, books.policy.rules())
            .iter()
            .filter(|refusal| !refusal["offer"].is_null())
            .count();
        self.add(
            Tone::Warn,
            Some("allowlist#refusals"),
            (refused > 0).then(|| format!("Recent requests that no rule admits: {refused}.")),
        );
    }
}

fn describe(name: &str, store: &StoreConfig) -> Value {
    let (kind, place) = match store {
        StoreConfig::Vault(vault) => ("Vault", texts(vault.address.iter()).join(", ")),
        StoreConfig::Aws(aws) => ("AWS Secrets Manager", aws.region.clone()),
        StoreConfig::File(file) => ("Files", file.directory.display().to_string()),
        StoreConfig::Env(_) => ("Environment", String::new()),
    };
    json!({ "name": name, "kind": kind, "place": place, "cache": store.cache().as_secs_f64() })
}

/// The agent's own logins, which may differ from this process's.
pub(in crate::page) async fn check_stores(visit: &Visit) -> anyhow::Result<Reply> {
    let logins: BTreeMap<String, Result<String, String>> =
        ask(&visit.directories().state_dir, &Request::CheckStores).await?;
    for (name, login) in logins {
        let (tone, text) = login.map_or_else(|why| (Tone::Bad, why), |how| (Tone::Good, how));
        visit.session.tell(tone, format!("Store {name}: {text}"));
    }
    Ok(Reply::SeeOther("overview".into()))
}
