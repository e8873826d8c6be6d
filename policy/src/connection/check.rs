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
use crate::reading::{Json, List};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CheckEntry {
    #[serde(rename = "type")]
    kind: CheckKind,
    /// What it shows, for people and models.
    description: Option<String>,
    /// A path, or a whole URL at one of the connection's origins.
    url: Option<String>,
    /// The statuses that pass; any 2xx unless given.
    status: Option<List<u32>>,
    contains: Option<String>,
    json_pointer: Option<String>,
    #[schemars(with = "Option<Value>")]
    json_equals: Option<Json>,
    /// The longest that it may take and still pass.
    max_time: Option<Period>,
    min_days: Option<u32>,
}

impl CheckEntry {
    pub(super) fn validate(self, name: &str, origins: &[Origin]) -> Result<Action, String> {
        let (kind, word) = (self.kind, format!("{:?}", self.kind).to_uppercase());
        // The platform is told this, so it names no address.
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
        let does = format!("the {word} check of {}, which returns only a verdict", check.url());
        let mut action = Action::of_protocol(
            Method::Get,
            &pattern,
            Class::Read,
            &description,
            does,
            InputSchema::new(None)?,
        );
        (action.path, action.check) = (check.url().into(), Some(check));
        Ok(action)
    }
}
