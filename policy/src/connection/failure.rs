//! `[[failure]]` and `ended` under `[login]`: responses that report a failure although their status does not say so.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use http::{HeaderMap, HeaderName, StatusCode};

use schemars::JsonSchema;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::toml_reader::{Json, List};

const ERROR_STATUSES: RangeInclusive<u16> = 400..=599;

/// Describes a response that is a failure, although its status does not say so. A response must meet every condition of
/// the entry. Without `report_as`, the entry means that the target has rejected the credential.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct FailureEntry {
    /// The statuses that the entry matches. By default, it matches every status below 400.
    status: Option<List<u16>>,
    /// Text that a header must contain, as in `{ Location = "/login" }`. The comparison ignores case. If you
    /// give a list, the header must contain at least one of the texts.
    #[serde(default)]
    header: BTreeMap<String, List<String>>,
    /// Values that top-level fields of a JSON body must have, as in `{ ok = false }`. If you give a list for
    /// a field, the field must have one of the listed values. Only the first 16 KiB of the body are read.
    #[schemars(with = "Option<Map<String, Value>>")]
    json: Option<Json>,
    /// A status from 400 to 599. By default, the agent takes a matching response to mean that the target has
    /// rejected the credential. With this key, the agent instead keeps using the credential, and changes the
    /// response's status to this value. An entry of `[[login.ended]]` cannot have this key.
    report_as: Option<u16>,
}

/// One way in which a target reports a failure.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct FailureRule {
    statuses: Option<Vec<u16>>,
    /// The texts are in lower case.
    headers: Vec<(HeaderName, Vec<String>)>,

    fields: Vec<(String, Vec<Value>)>,
    /// The status that the caller gets. `None` means that the target has rejected the credential.
    pub report_as: Option<StatusCode>,
}

impl FailureEntry {
    pub(super) fn validate(self) -> Result<FailureRule, String> {
        let header = |(name, texts): (String, List<String>)| {
            if texts.iter().any(|text| text.trim().is_empty()) {
                return Err(format!(
                    "the text for the header `{name}` is empty; say what the header contains"
                ));
            }
            let parsed = name.parse().map_err(|_| format!("`{name}` is not the name of a header"))?;
            Ok((parsed, texts.iter().map(|text| text.to_ascii_lowercase()).collect()))
        };
        let rule = FailureRule {
            statuses: self.status.map(|statuses| statuses.to_vec()),
            headers: self.header.into_iter().map(header).collect::<Result<_, _>>()?,
            fields: self.json.map(|json| fields_of(json.0)).transpose()?.unwrap_or_default(),
            report_as: self.report_as.and_then(|status| StatusCode::from_u16(status).ok()),
        };
        let mut statuses = rule.statuses.iter().flatten();
        let has_only_statuses = rule.headers.is_empty() && rule.fields.is_empty();
        if self.report_as.is_some_and(|status| !ERROR_STATUSES.contains(&status)) {
            Err("`report_as` must be a status from 400 to 599".into())
        } else if statuses.clone().any(|status| !(200..=599).contains(status)) {
            Err("`status` must list statuses from 200 to 599".into())
        } else if has_only_statuses && (rule.statuses.is_none() || statuses.any(|&status| status == 200)) {
            Err("this would make every success a failure; add `header` or `json`, or give another `status`"
                .into())
        } else {
            Ok(rule)
        }
    }
}

fn fields_of(json: Value) -> Result<Vec<(String, Vec<Value>)>, String> {
    const FORM: &str = "in `json`, give each field a text, a number, `true`, `false` or a list of those, as in { ok = false }";
    let Value::Object(fields) = json else { return Err(FORM.into()) };
    let field = |(name, value): (String, Value)| {
        let values = if let Value::Array(values) = value { values } else { vec![value] };
        let is_valid =
            !values.is_empty() && !values.iter().any(|value| value.is_object() || value.is_array());
        is_valid.then_some((name, values)).ok_or(FORM.into())
    };
    fields.into_iter().map(field).collect()
}

impl FailureRule {
    pub(super) fn of_status(status: StatusCode) -> Self {
        Self { statuses: Some(vec![status.as_u16()]), ..Self::default() }
    }

    /// The rules for a connection that names `provider` and has no `failure` key. They are here and not in the provider's
    /// file, so that they also hold for a connection that came from a proposal.
    pub(super) fn of_provider(provider: &str) -> Vec<Self> {
        let of_fields = |json| Self { fields: fields_of(json).unwrap_or_default(), ..Self::default() };
        match provider.to_ascii_lowercase().as_str() {
            "jira" => {
                let reasons = ["authenticated_failed", "authentication_denied"].map(String::from);
                let headers = vec![(HeaderName::from_static("x-seraph-loginreason"), reasons.into())];
                vec![Self { headers, ..Self::default() }]
            }
            "slack" => {
                let errors =
                    ["invalid_auth", "not_authed", "token_expired", "token_revoked", "account_inactive"];
                vec![
                    of_fields(json!({ "ok": false, "error": errors })),
                    Self {
                        report_as: Some(StatusCode::UNPROCESSABLE_ENTITY),
                        ..of_fields(json!({ "ok": false }))
                    },
                ]
            }
            _ => Vec::new(),
        }
    }

    /// Whether the status and the headers meet the rule's conditions.
    pub fn matches_head(&self, status: StatusCode, headers: &HeaderMap) -> bool {
        let has_header = |(name, texts): &(HeaderName, Vec<String>)| {
            let mut values = headers
                .get_all(name)
                .iter()
                .map(|value| String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase());
            values.any(|value| texts.iter().any(|text| value.contains(text)))
        };
        self.statuses.as_ref().map_or(status.as_u16() < 400, |statuses| statuses.contains(&status.as_u16()))
            && self.headers.iter().all(has_header)
    }

    /// Whether the rule has a condition on the body.
    pub fn needs_body(&self) -> bool {
        !self.fields.is_empty()
    }

    /// Whether `json` meets the rule's conditions on the body. It may be only the start of the body.
    pub fn matches_body(&self, json: &[u8]) -> bool {
        let (json, mut found) = (json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json), Map::new());
        // The error for a body that is cut comes after the fields before the cut have been read.
        serde_json::Deserializer::from_slice(json).deserialize_map(ScalarFields(&mut found)).ok();
        self.fields.iter().all(|(name, values)| found.get(name).is_some_and(|found| values.contains(found)))
    }
}

/// Collects the fields of an object that are neither objects nor lists.
struct ScalarFields<'a>(&'a mut Map<String, Value>);

impl<'de> Visitor<'de> for ScalarFields<'_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some((name, value)) = fields.next_entry::<String, &RawValue>()? {
            let scalar = Some(value.get()).filter(|json| !json.starts_with(['{', '[']));
            self.0.extend(scalar.and_then(|json| Some((name, serde_json::from_str(json).ok()?))));
        }
        Ok(())
    }
}
