//! The files that `legate connections import` reads: an export, or connection requirements in camelCase.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{Objection, Proposal, Terms, credentials};
use legate_policy::Oauth;
use legate_policy::parse::{ALWAYS_SECRET, is_name};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Export {
    version: u32,
    connections: BTreeMap<String, Terms>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[allow(dead_code, reason = "keys that are only for display must be known, to be told from mistakes")]
struct Requirement {
    slot: String,
    provider: Provider,
    kind: String,
    #[serde(default)]
    fields: Vec<Field>,
    registration: Option<Registration>,
    endpoints: Option<Endpoints>,
    #[serde(default)]
    scopes: Vec<String>,
    /// The value is ignored, because the agent always uses PKCE.
    pkce: Option<IgnoredAny>,
    #[serde(default)]
    authorize_params: Terms,
    #[serde(default)]
    request: Templates,
    lan_host: Option<LanHost>,
    #[serde(default)]
    declared_api_hosts: Vec<String>,
    test_request: Option<TestRequest>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[allow(dead_code, reason = "as above")]
struct Provider {
    name: String,
    homepage_url: Option<IgnoredAny>,
    docs_url: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(dead_code, reason = "as above")]
struct Field {
    key: String,
    r#type: FieldType,
    label: Option<IgnoredAny>,
    description: Option<IgnoredAny>,
    placeholder: Option<IgnoredAny>,
    required: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum FieldType {
    #[default]
    Text,
    Url,
    Secret,
    Password,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[allow(dead_code, reason = "as above")]
struct Registration {
    console_url: Option<IgnoredAny>,
    instructions: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[allow(dead_code, reason = "as above")]
struct Endpoints {
    authorize_url: Option<String>,
    token_url: String,
    refresh_url: Option<String>,
    revoke_url: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Templates {
    header_template: Terms,
    query_template: Terms,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(dead_code, reason = "as above")]
struct LanHost {
    class: String,
    label: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct TestRequest {
    method: String,
    path_and_query: String,
}

/// The name of an imported connection, and its proposal or the reason why it was refused.
type Entry = (String, Result<Proposal, Objection>);

/// Returns the entries of an import file. It fails only if the file as a whole cannot be read.
pub fn read_import(bytes: &[u8]) -> Result<Vec<Entry>, String> {
    let text = legate_files::decode(bytes).map_err(|error| format!("line {}: {error}", error.line))?;
    serde_json::from_str::<IgnoredAny>(&text).map_err(|error| match text.contains('\0') {
        true => {
            "it holds NUL bytes, as UTF-32 and UTF-16 without a byte-order mark do; save it as UTF-8".into()
        }
        false => format!("it is not JSON ({error})"),
    })?;
    let whole = legate_protocol::parse_unambiguous(text.as_bytes())
        .ok_or("it repeats a key; remove one of the two")?;
    let entries = match whole {
        Value::Array(entries) => entries,
        export if export.get("connections").is_some() => return read_export(export),
        alone => vec![alone],
    };
    let read = |(number, entry): (usize, Value)| {
        let is_directive = entry["kind"] == "connection_requirement";
        let entry = if is_directive { entry["requirement"].clone() } else { entry };
        let name = entry["slot"].as_str().filter(|slot| is_name(slot));
        (name.map_or_else(|| format!("entry {}", number + 1), str::to_owned), read_requirement(entry))
    };
    Ok(entries.into_iter().enumerate().map(read).collect())
}

fn read_export(export: Value) -> Result<Vec<Entry>, String> {
    let shape = "an export is {\"version\": 1, \"connections\": {NAME: {…}}}";
    match serde_json::from_value(export).map_err(|_| shape)? {
        Export { version: 1, connections } => Ok(connections
            .into_iter()
            .map(|(name, terms)| (name.clone(), Proposal::new(&name, terms)))
            .collect()),
        _ => Err("a newer release exported it; upgrade legate".into()),
    }
}

fn read_requirement(mut entry: Value) -> Result<Proposal, Objection> {
    // A placeholder shows what a token looks like. It is dropped, so that it is not mistaken for a
    // credential.
    let fields = entry.get_mut("fields").and_then(Value::as_array_mut).into_iter().flatten();
    fields.filter_map(Value::as_object_mut).for_each(|field| drop(field.remove("placeholder")));
    if credentials::find(&entry).is_some() {
        return Err(Objection::invalid("credential", "a value looks like a credential; remove it"));
    }
    let requirement: Requirement = serde_json::from_value(entry).map_err(Objection::unsupported)?;
    Proposal::new(
        &requirement.slot.clone(),
        requirement.into_terms().map_err(|why| Objection::invalid("value", why))?,
    )
}

impl Requirement {
    fn into_terms(mut self) -> Result<Terms, &'static str> {
        let place = match (&self.lan_host, &self.declared_api_hosts[..]) {
            (Some(lan), [] | [_]) if lan.class == "rfc1918-ipv4-literal" => ("devices", json!([self.slot])),
            (Some(_), _) => return Err("`lanHost` has the class rfc1918-ipv4-literal, and at most one host"),
            (None, hosts) => ("origins", hosts.iter().map(|host| format!("https://{host}")).collect()),
        };
        let is_private =
            |host: &String| host.parse::<std::net::Ipv4Addr>().is_ok_and(|address| address.is_private());
        if self.lan_host.is_some() && !self.declared_api_hosts.iter().all(is_private) {
            return Err("beside `lanHost`, the host must be a private IPv4 address");
        }
        if self.test_request.as_ref().is_some_and(|test| test.method != "GET") {
            return Err("`testRequest` must be a GET");
        }
        self.rename_fields_for_kind();
        let oauth = self.take_oauth()?;
        let (secrets, values): (Vec<_>, Vec<_>) = self.fields.iter().partition(|field| field.is_secret());
        let blanks =
            |fields: Vec<&Field>| fields.into_iter().map(|field| (field.key.clone(), json!(""))).collect();
        // A header or query key that has the name of a top-level key must be written with `=` before it.
        let own = |table: Terms| {
            table
                .into_iter()
                .map(|(key, value)| {
                    (if super::PROPOSABLE.contains(&key.as_str()) { format!("={key}") } else { key }, value)
                })
                .collect()
        };
        let tables: [(_, Terms); 5] = [
            ("oauth", oauth),
            ("secrets", blanks(secrets)),
            ("values", blanks(values)),
            ("headers", own(self.request.header_template)),
            ("query", own(self.request.query_template)),
        ];
        let tables =
            tables.into_iter().filter(|(_, table)| !table.is_empty()).map(|(key, table)| (key, table.into()));
        let test = self.test_request.map(|test| ("test", test.path_and_query.into()));
        let plain = [("provider", self.provider.name.into()), ("kind", self.kind.into()), place];
        Ok(plain.into_iter().chain(test).chain(tables).map(|(key, value)| (key.into(), value)).collect())
    }

    fn take_oauth(&mut self) -> Result<Terms, &'static str> {
        let Some(Endpoints { authorize_url, token_url, refresh_url, .. }) = self.endpoints.take() else {
            return self.scopes.is_empty().then(Terms::new).ok_or("`scopes` needs `endpoints`");
        };
        if refresh_url.is_some_and(|url| url != token_url) {
            return Err(
                "tokens are refreshed at `tokenUrl`; take `refreshUrl` out, or make the two the same",
            );
        }
        let last = if authorize_url.is_some() { Oauth::REFRESH_TOKEN } else { Oauth::CLIENT_SECRET };
        for key in [Oauth::CLIENT_ID, last] {
            if self.fields.iter().all(|field| field.key != key) {
                self.fields.push(Field { key: key.into(), ..Field::default() });
            }
        }
        let given = [
            Some(("token_url", json!(token_url))),
            authorize_url.map(|url| ("authorize_url", url.into())),
            (!self.scopes.is_empty()).then(|| ("scopes", json!(self.scopes))),
            (!self.authorize_params.is_empty()).then(|| ("params", json!(self.authorize_params))),
        ];
        Ok(given.into_iter().flatten().map(|(key, value)| (key.into(), value)).collect())
    }

    /// Renames the fields to the names that the `kind` expects. This is needed only if no template places
    /// them.
    fn rename_fields_for_kind(&mut self) {
        let names: &[&str] = match self.kind.as_str() {
            "api_key" => &["api_key"],
            "bearer_token" => &["token"],
            "basic_auth" => &["username", "password"],
            _ => &[],
        };
        let has_templates =
            !self.request.header_template.is_empty() || !self.request.query_template.is_empty();
        let has_own_names = self.fields.iter().all(|field| names.contains(&field.key.as_str()));
        if !has_templates && !has_own_names && names.len() == self.fields.len() {
            self.fields.sort_by_key(Field::is_secret);
            self.fields.iter_mut().zip(names).for_each(|(field, name)| field.key = (*name).into());
        }
    }
}

impl Field {
    fn is_secret(&self) -> bool {
        matches!(self.r#type, FieldType::Secret | FieldType::Password)
            || ALWAYS_SECRET.contains(&self.key.as_str())
    }
}
