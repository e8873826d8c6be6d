//! `[checks.NAME]`: a check that a job can name as an action.

use legate_allowlist::{Method, Origin, PathPattern, RequestUrl, Scheme};
use legate_protocol::{Check, CheckKind};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::action::check_naming;
use super::input::InputSchema;
use super::{Action, Class};
use crate::Period;
use crate::toml_reader::{Json, List};

/// A check asks whether a target is healthy. Its result is a verdict and timings, and never the body. A check
/// is a read, and a job calls it by name like an action that takes no input.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CheckEntry {
    /// The kind of check. `http` sends one GET with the connection's credential. `tls` makes a verified TLS
    /// handshake. `tcp` opens a socket and closes it.
    #[serde(rename = "type")]
    kind: CheckKind,
    /// What the check tests, for people and for models. It has 1 to 500 characters. By default, the agent
    /// writes a description from the check's type and name.
    description: Option<String>,
    /// A path, or a full URL at one of the connection's `origins`. A connection with several origins needs a
    /// full URL.
    #[schemars(extend("default" = "/"))]
    url: Option<String>,
    /// For an `http` check, the statuses that pass, from 200 to 599. By default, any 2xx status passes.
    status: Option<List<u32>>,
    /// For an `http` check, text of 1 to 1,024 bytes that the body must contain. The body is redacted before
    /// it is searched.
    contains: Option<String>,
    /// For an `http` check, a field that the JSON body must have. Write it as a JSON Pointer, such as
    /// `/database/state`.
    json_pointer: Option<String>,
    /// The value that the field at `json_pointer` must have. It requires `json_pointer`.
    #[schemars(with = "Option<Value>")]
    json_equals: Option<Json>,
    /// The longest time that the check may take and still pass, such as `"500ms"`. Whatever you set here, the
    /// agent gives up on a check after 10 seconds.
    max_time: Option<Period>,
    /// For a `tls` check, the number of whole days for which the server's certificate must remain valid.
    min_days: Option<u32>,
}

impl CheckEntry {
    pub(super) fn validate(self, name: &str, origins: &[Origin]) -> Result<Action, String> {
        let (kind, word) = (self.kind, format!("{:?}", self.kind).to_uppercase());
        // The control plane sees the description, so the default names no address.
        let description = self
            .description
            .unwrap_or_else(|| format!("Runs the {word} check {name}, and returns its verdict and timings."));
        check_naming(name, &description)?;
        let check = Check {
            kind,
            url: self.url,
            status: self
                .status
                .iter()
                .flat_map(|list| list.iter())
                .map(|&status| status.try_into().unwrap_or(0))
                .collect(),
            contains: self.contains,
            json_pointer: self.json_pointer,
            json_equals: self.json_equals.map(|json| json.0),
            max_ms: self.max_time.map(|time| time.0.as_millis().try_into().unwrap_or(u32::MAX)),
            min_days: self.min_days,
        };
        check.validate()?;
        let url = RequestUrl::parse(check.url()).map_err(|why| format!("`url`: {why}"))?;
        let origin = match (url.origin(), origins) {
            (Some(origin), _) if !origins.contains(origin) => {
                return Err("its `url` is at none of the connection's `origins`".into());
            }
            (None, [_, _, ..]) => {
                return Err("the connection has several origins, so give a whole `url`".into());
            }
            (own, _) => own.or(origins.first()),
        };
        match (kind, origin.map(Origin::scheme)) {
            (CheckKind::Http, Some(Scheme::Tcp)) => {
                return Err("an `http` check needs an https:// or http:// origin".into());
            }
            (CheckKind::Tls, Some(Scheme::Http)) => {
                return Err("a `tls` check needs an https:// or tcp:// origin".into());
            }
            _ => {}
        }
        let pattern = PathPattern::only(url.path()).ok_or("its `url` holds a wildcard")?;
        let operation = format!("the {word} check of {}, which returns only a verdict", check.url());
        let mut action = Action::of_protocol(
            Method::Get,
            &pattern,
            Class::Read,
            &description,
            operation,
            InputSchema::new(None)?,
        );
        (action.path, action.check) = (check.url().into(), Some(check));
        Ok(action)
    }
}
