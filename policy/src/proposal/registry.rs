//! The providers that ship with the agent. A proposal cannot trade on one's name and aim its
//! credential somewhere else (LEGATE-SEC-018).

use std::path::Path;
use std::sync::LazyLock;

use legate_allowlist::Origin;
use serde::Deserialize;
use serde_json::json;

use super::Terms;
use crate::Connection;
use crate::reading::Source;

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../providers/", $name, ".toml")))),*] };
}

const FILES: [(&str, &str); 10] = files!(
    "datadog",
    "github",
    "gitlab",
    "grafana",
    "hue",
    "jira",
    "pagerduty",
    "prometheus",
    "redfish",
    "slack"
);

/// One entry of the registry.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KnownProvider {
    /// What `legate connections add` takes.
    #[serde(skip)]
    pub name: &'static str,
    /// Its API reference.
    pub docs: String,
    /// Which credential to get.
    pub credential: String,
    aliases: Vec<String>,
    hosting: Hosting,
    #[serde(default)]
    origins: Vec<String>,
    #[serde(skip)]
    terms: Terms,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Hosting {
    /// Only at the vendor's origins.
    Fixed,
    /// At the customer's own host, and perhaps at the vendor's too.
    Own,
    Device,
}

impl KnownProvider {
    /// Every one.
    pub fn all() -> &'static [Self] {
        static ALL: LazyLock<Vec<KnownProvider>> =
            LazyLock::new(|| FILES.into_iter().filter_map(KnownProvider::read).collect());
        &ALL
    }

    /// A connection to it, with blanks for what only the admin knows.
    pub fn terms(&self) -> Terms {
        let mut terms = self.terms.clone();
        terms.extend(self.origins.first().map(|origin| ("origins".into(), json!([origin]))));
        terms
    }

    /// Whether it is reached as a pinned device.
    pub fn is_device(&self) -> bool {
        self.hosting == Hosting::Device
    }

    fn read((name, text): (&'static str, &str)) -> Option<Self> {
        let mut terms = Source::new(Path::new(name), Path::new(""), text.into()).json().ok()?;
        let entry = serde_json::from_value(terms.remove("registry")?).ok()?;
        Some(Self { name, terms, ..entry })
    }

    fn own_origins(&self) -> impl Iterator<Item = Origin> {
        self.origins.iter().filter_map(|origin| origin.parse().ok())
    }

    fn has_host_of(&self, origin: &Origin) -> bool {
        self.own_origins().any(|own| own.host() == origin.host())
    }

    /// `My GitHub`, `git-hub` and `github2` all name GitHub. `Slackware` does too, and its admin can say where it is.
    fn is_named_by(&self, text: &str) -> bool {
        let text = text.to_ascii_lowercase();
        let joined = text.replace(|c: char| !c.is_ascii_alphanumeric(), "");
        let is_word =
            |alias: &String| text.split(|c: char| !c.is_ascii_alphabetic()).any(|word| word == alias);
        self.aliases.iter().any(|alias| is_word(alias) || (alias.len() >= 5 && joined.contains(alias)))
    }
}

/// Puts the registry's values in place of the borrowed ones, and says so.
pub(super) fn hold_against(declared: &Connection, terms: &mut Terms) -> Vec<String> {
    let all = KnownProvider::all();
    let by_host = all.iter().find(|entry| declared.origins.iter().any(|origin| entry.has_host_of(origin)));
    let is_named = |entry: &&KnownProvider| {
        declared.provider.iter().chain([&declared.name]).any(|name| entry.is_named_by(name))
    };
    let by_name = all.iter().filter(is_named).min_by_key(|entry| entry.hosting != Hosting::Fixed);
    let Some(entry) = by_host.or(by_name) else { return Vec::new() };

    terms.extend(entry.terms.get("provider").map(|name| ("provider".into(), name.clone())));
    let provider = terms.get("provider").and_then(|name| name.as_str()).unwrap_or(entry.name).to_owned();
    if by_host.is_none() && entry.hosting != Hosting::Fixed {
        return vec![format!(
            "{provider} runs at an address of your own, so the registry cannot vouch for this one. Check it."
        )];
    }
    let is_asked = |own: &Origin| declared.origins.iter().any(|origin| origin.host() == own.host());
    let mut pinned: Vec<_> = entry.own_origins().filter(is_asked).collect();
    if pinned.is_empty() {
        pinned.extend(entry.own_origins().next());
    }
    terms.remove("devices");
    terms.insert("origins".into(), pinned.iter().map(ToString::to_string).collect());
    let dropped: Vec<_> =
        declared.origins.iter().filter(|origin| !pinned.contains(origin)).map(ToString::to_string).collect();
    let mut notes = vec![format!(
        "It names {provider}, so its name and origin come from Legate's registry. The rest of it does not."
    )];
    notes.extend(
        (!dropped.is_empty()).then(|| format!("It had asked for {}, which was dropped.", dropped.join(", "))),
    );
    notes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Proposal;

    #[test]
    fn every_provider_loads_and_would_pass_as_a_proposal() {
        assert_eq!(KnownProvider::all().len(), FILES.len());
        for provider in KnownProvider::all() {
            let mut terms = provider.terms();
            match provider.hosting {
                Hosting::Device => drop(terms.insert("devices".into(), json!(["a"]))),
                _ => drop(terms.entry("origins").or_insert(json!(["https://a.test"]))),
            }
            let proposal =
                Proposal::new("a", terms.clone()).unwrap_or_else(|why| panic!("{}: {why}", provider.name));
            assert_eq!((proposal.terms(), proposal.notes().len()), (&terms, 1), "{}", provider.name);
            assert!(terms.contains_key("test") && provider.own_origins().count() == provider.origins.len());
        }
    }
}
