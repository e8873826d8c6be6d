//! `[login]`: the request that opens a session, and the fields to capture from its response (LEGATE-SEC-020).

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use http::header::{AUTHORIZATION, COOKIE};
use http::{HeaderName, StatusCode};
use legate_allowlist::{Method, RequestUrl};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::connection::failure::{FailureEntry, FailureRule};
use crate::connection::headers;
use crate::connection::section::Section;
use crate::template::is_field_name;
use crate::toml_reader::{Json, List, Text};
use crate::{Period, Template};

const DEFAULT_METHOD: Method = Method::Post;
/// Some BMCs end a session after five idle minutes, and most after thirty.
const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(240);

/// The request that exchanges a password for a session. Each origin or device has one session, which all jobs
/// share. The allowlist must admit the login and the logout, but the connection's `methods` and `paths` need
/// not.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::connection) struct LoginFile {
    /// The HTTP method of the login request.
    #[schemars(extend("default" = DEFAULT_METHOD.to_string()))]
    method: Option<Text<Method>>,
    /// The path of the login request, on the target's own origin. It starts with a slash and is not a
    /// template.
    path: String,
    /// The body of the login request as JSON, in which each string is a template. The agent escapes the
    /// values for JSON. A login cannot have both `json` and `form`.
    #[schemars(with = "Option<Map<String, Value>>")]
    json: Option<Json>,
    /// The body of the login request as a form, in which each value is a template. The agent escapes the
    /// values for the form.
    form: Option<Section<Template>>,
    /// Headers for the login request only. Each value is a template.
    #[serde(default)]
    headers: Section<Template>,
    /// The values that the agent takes from the login's response and sends with later requests, as in
    /// `{ session = "cookie:TOKEN" }`. With `header:NAME` or `cookie:NAME`, the agent sends that header or
    /// cookie back under the same name. With `json:a.b`, it sends that field of the JSON body as a bearer
    /// token. To send a value in another way, use it in a template under the connection's `[headers]` or
    /// `[query]`, as in `{{session}}`.
    #[schemars(with = "BTreeMap<String, String>")]
    capture: BTreeMap<String, Text<Capture>>,
    /// The request that closes the session. Without it, the agent does not log out.
    logout: Option<LogoutFile>,
    /// What a response looks like when the session has ended, such as
    /// `{ status = 302, header.Location = "/login" }`. An entry takes the same conditions as a `[[failure]]`
    /// entry. By default, the agent treats three responses as the end of the session: a 401, a 403, and a
    /// redirect to a login page. If you set `ended`, a 403 no longer counts, unless one of your entries
    /// matches it. The 401 and the redirect still count.
    ended: Option<List<FailureEntry>>,
    /// How long a session lasts, such as `"8h"`. The agent logs in again shortly before the session ends. By
    /// default, a session lasts until its cookie expires, or until the target rejects it.
    lifetime: Option<Period>,
    /// If the session has been idle for longer than this, the agent logs in again before it sends a write.
    /// This is a precaution, because the target may have ended the idle session. The write would then fail,
    /// and the agent never resends a failed write. Idle time is measured from the last login or the last
    /// successful write, whichever is later.
    #[schemars(extend("default" = Period(DEFAULT_IDLE_TIMEOUT)))]
    idle_timeout: Option<Period>,
}

/// The request that closes the session. The agent sends it when the agent stops, when the connection or its
/// password changes, and after `legate call`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct LogoutFile {
    /// The HTTP method of the logout request.
    method: Text<Method>,
    /// The path of the logout request. By default, the agent uses the `Location` header of the login's
    /// response.
    path: Option<String>,
}

/// How a session is opened and closed.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Login {
    /// The login's method.
    pub method: Method,
    /// The login's path and query.
    pub url: RequestUrl,
    /// The headers of the login request.
    pub headers: Vec<(HeaderName, Template)>,
    /// The body of the login request.
    pub body: Option<LoginBody>,
    /// The fields to take from the response.
    pub capture: BTreeMap<String, Capture>,
    /// The logout's method and path. Without a path, the logout goes to the login's `Location`.
    pub logout: Option<(Method, Option<RequestUrl>)>,
    /// The responses, besides a 401, that mean that the session has ended.
    pub ended: Vec<FailureRule>,
    /// The longest that a session lasts.
    pub lifetime: Option<Duration>,
    /// How long a session may be idle and still be used for a write.
    pub idle_timeout: Duration,
}

/// The body of a login request. Field values are escaped for its format.
#[derive(Debug, PartialEq, Eq)]
pub enum LoginBody {
    /// `application/json`.
    Json(JsonTemplate),
    /// `application/x-www-form-urlencoded`.
    Form(Vec<(String, Template)>),
}

/// JSON in which each string is a template.
#[derive(Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the shapes of JSON")]
pub enum JsonTemplate {
    Text(Template),
    List(Vec<Self>),
    Object(Vec<(String, Self)>),
    Other(Value),
}

/// Where a field is found in the login's response.
#[derive(Debug, PartialEq, Eq)]
pub enum Capture {
    /// The field is in this header.
    Header(HeaderName),
    /// The field is in the cookie of this name.
    Cookie(String),
    /// The field is in the body, at this JSON Pointer.
    Json(String),
}

impl LoginFile {
    pub(super) fn validate(self) -> Result<Login, String> {
        let templates = |section: Section<Template>| section.0.into_iter().map(|(name, at)| (name, at.value));
        let method = self.method.map_or(DEFAULT_METHOD, |method| method.0);
        let body = match (self.json, self.form) {
            (Some(_), Some(_)) => return Err("a login has `json` or `form`, never both; keep one".into()),
            (Some(json), None) => Some(LoginBody::Json(JsonTemplate::read(json.0)?)),
            (None, form) => form.map(|form| LoginBody::Form(templates(form).collect())),
        };
        if body.is_some() && matches!(method, Method::Get | Method::Head) {
            return Err("GET and HEAD take no body; use `headers`, or another `method`".into());
        }
        if self.capture.is_empty() || !self.capture.keys().all(|name| is_field_name(name)) {
            return Err(
                "`capture` needs at least one field with a lower-case name, as in capture = { session = \"cookie:TOKEN\" }"
                    .into(),
            );
        }
        let logout = |logout: LogoutFile| {
            Ok::<_, String>((logout.method.0, logout.path.as_deref().map(parse_local_path).transpose()?))
        };
        let header = |(name, template): (String, _)| Ok((headers::injected(&name)?, template));
        let ended = match self.ended {
            Some(entries) => entries
                .into_iter()
                .map(FailureEntry::validate)
                .collect::<Result<Vec<_>, _>>()
                .map_err(|why| format!("`ended`: {why}"))?,
            None => vec![FailureRule::of_status(StatusCode::FORBIDDEN)],
        };
        if ended.iter().any(|rule| rule.report_as.is_some()) {
            return Err("`ended` takes no `report_as`; move that entry to [[failure]]".into());
        }
        Ok(Login {
            method,
            ended,
            lifetime: self.lifetime.map(|period| period.0),
            idle_timeout: self.idle_timeout.map_or(DEFAULT_IDLE_TIMEOUT, |period| period.0),
            url: parse_local_path(&self.path)?,
            headers: templates(self.headers).map(header).collect::<Result<_, String>>()?,
            body,
            capture: self.capture.into_iter().map(|(name, place)| (name, place.0)).collect(),
            logout: self.logout.map(logout).transpose()?,
        })
    }
}

fn parse_local_path(text: &str) -> Result<RequestUrl, String> {
    if !text.trim().starts_with('/') || text.contains("{{") {
        return Err(
            "a login's `path` is plain text that starts with a slash; it is on the target's own origin"
                .into(),
        );
    }
    RequestUrl::parse(text.trim()).map_err(|error| format!("`path`: {error}"))
}

impl Login {
    pub(in crate::connection) fn templates(&self) -> Vec<&Template> {
        let mut templates: Vec<_> = self.headers.iter().map(|(_, template)| template).collect();
        match &self.body {
            Some(LoginBody::Json(json)) => json.gather(&mut templates),
            Some(LoginBody::Form(form)) => templates.extend(form.iter().map(|(_, template)| template)),
            None => {}
        }
        templates
    }

    pub(super) fn placements(&self) -> Vec<(&str, HeaderName, Template)> {
        let placements = self.capture.iter().map(|(field, capture)| {
            let (header, prefix) = match capture {
                Capture::Header(name) => (name.clone(), String::new()),
                Capture::Cookie(name) => (COOKIE, format!("{name}=")),
                Capture::Json(_) => (AUTHORIZATION, "Bearer ".into()),
            };
            (field.as_str(), header, Template::of_field(&prefix, field))
        });
        placements.collect()
    }
}

impl JsonTemplate {
    fn read(json: Value) -> Result<Self, String> {
        Ok(match json {
            Value::String(text) => Self::Text(text.parse()?),
            Value::Array(items) => Self::List(items.into_iter().map(Self::read).collect::<Result<_, _>>()?),
            Value::Object(object) => Self::Object(Self::read_fields(object)?),
            other => Self::Other(other),
        })
    }

    fn read_fields(object: Map<String, Value>) -> Result<Vec<(String, Self)>, String> {
        object.into_iter().map(|(name, inner)| Ok((name, Self::read(inner)?))).collect()
    }

    fn gather<'a>(&'a self, templates: &mut Vec<&'a Template>) {
        match self {
            Self::Text(template) => templates.push(template),
            Self::List(items) => items.iter().for_each(|item| item.gather(templates)),
            Self::Object(fields) => fields.iter().for_each(|(_, inner)| inner.gather(templates)),
            Self::Other(_) => {}
        }
    }
}

impl FromStr for Capture {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_token = |name: &str| HeaderName::from_str(name).is_ok();
        match text.split_once(':').map(|(place, name)| (place.trim(), name.trim())) {
            Some(("header", name)) => headers::injected(name).map(Self::Header),
            Some(("cookie", name)) if is_token(name) => Ok(Self::Cookie(name.into())),
            Some(("json", name)) if !name.is_empty() => {
                Ok(Self::Json(format!("/{}", name.replace('~', "~0").replace('/', "~1").replace('.', "/"))))
            }
            _ => Err("write \"header:NAME\", \"cookie:NAME\" or \"json:FIELD\"".into()),
        }
    }
}
