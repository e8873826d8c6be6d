//! Where each property of an action's input goes in the request (LEGATE-SEC-004).

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use http::HeaderName;
use legate_allowlist::Method;
use serde_json::{Map, Value};

use super::body::{self, Encoding, Field};
use super::path::{PathTemplate, Slashes};
use super::{Filled, append_pairs, scalar};
use crate::connection::input::InputSchema;

pub(super) const JSON: &str = "application/json";
/// The gates refuse a longer URL anyway. The limit stops a list from growing to many megabytes first, since
/// each item repeats its query key.
const MAX_URL_BYTES: usize = 64 << 10;

/// How an action turns its input into a request. Its text lists whatever the action's `path` does not show.
#[derive(Debug, PartialEq, Eq)]
pub struct Placement {
    pub(super) path: PathTemplate,
    pub(super) query: Vec<String>,
    /// `None` means every property that goes nowhere else.
    pub(super) body: Option<Vec<String>>,
    pub(super) whole_body: Option<String>,
    pub(super) files: Vec<String>,
    pub(super) headers: BTreeMap<String, HeaderName>,
    pub(super) rename: BTreeMap<String, String>,
    pub(super) content_type: String,
    pub(super) accept: String,
}

impl Placement {
    pub(super) fn keeps_names(&self) -> bool {
        self.rename.is_empty() && self.headers.is_empty()
    }

    pub(super) fn at(path: PathTemplate) -> Self {
        let (query, files, headers, rename) = Default::default();
        Self {
            path,
            query,
            body: None,
            whole_body: None,
            files,
            headers,
            rename,
            content_type: JSON.into(),
            accept: JSON.into(),
        }
    }

    /// The headers that the input can set.
    pub(in crate::connection) fn header_names(&self) -> impl Iterator<Item = &HeaderName> {
        self.headers.values()
    }

    /// Returns a request to `url` whose body is JSON, or empty.
    pub(super) fn json_request(url: String, body: Vec<u8>) -> Filled {
        let content_type = (!body.is_empty()).then(|| ("content-type".into(), JSON.into()));
        Filled {
            url,
            headers: [("accept".into(), JSON.into())].into_iter().chain(content_type).collect(),
            body,
        }
    }

    pub(super) fn fill(&self, method: Method, input: &Map<String, Value>) -> Result<Filled, String> {
        let mut url = self.path.fill(|name| scalar(input.get(name)?))?;
        let mut query = String::new();
        for (property, value) in self.query.iter().filter_map(|name| input.get_key_value(name)) {
            append_pairs(&mut query, property, self.sent_name(property), value, MAX_URL_BYTES)?;
        }
        url.extend((!query.is_empty()).then(|| format!("?{query}")));

        let mut headers = vec![("accept".to_owned(), self.accept.clone())];
        for (property, name) in &self.headers {
            let Some(value) = input.get(property).filter(|value| !value.is_null()) else { continue };
            let text = scalar(value).filter(|text| !text.contains(char::is_control));
            headers.push((
                name.to_string(),
                text.ok_or(format!("`{property}` must be one line of text, a number or a flag"))?,
            ));
        }
        let body = self.body_of(method, input)?;
        headers.extend(body.iter().map(|(content_type, _)| ("content-type".into(), content_type.clone())));
        Ok(Filled { url, headers, body: body.map(|(_, body)| body).unwrap_or_default() })
    }

    /// Returns the content type and the body, if there is one.
    fn body_of(
        &self,
        method: Method,
        input: &Map<String, Value>,
    ) -> Result<Option<(String, Vec<u8>)>, String> {
        let (content_type, encoding) = (self.content_type.clone(), Encoding::of(&self.content_type));
        if let Some(property) = &self.whole_body {
            let encode = |value: &Value| {
                if encoding == Encoding::Json {
                    Ok(value.to_string().into())
                } else {
                    body::file(property, value)
                }
            };
            return Ok(input.get(property).map(encode).transpose()?.map(|body| (content_type, body)));
        }
        let in_body = input.iter().filter(|(property, _)| self.goes_in_body(property));
        let fields = Vec::from_iter(in_body.map(|(property, value)| Field {
            property,
            name: self.sent_name(property),
            value,
            is_file: self.files.contains(property),
        }));
        if fields.is_empty() && !matches!(method, Method::Post | Method::Put | Method::Patch) {
            return Ok(None);
        }
        Ok(Some(match encoding {
            Encoding::Json | Encoding::Raw => (content_type, body::json(&fields)),
            Encoding::Form => (content_type, body::form(&fields)?),
            Encoding::Multipart => body::multipart(&fields)
                .map(|(boundary, body)| (format!("{content_type}; boundary={boundary}"), body))?,
        }))
    }

    fn sent_name<'a>(&'a self, property: &'a str) -> &'a str {
        self.rename.get(property).map_or(property, String::as_str)
    }

    fn is_outside_body(&self, name: &str) -> bool {
        self.path.parameters().any(|(placed, _)| placed == name)
            || self.query.iter().any(|placed| placed == name)
            || self.headers.contains_key(name)
    }

    fn goes_in_body(&self, name: &str) -> bool {
        match (&self.whole_body, &self.body) {
            (Some(whole), _) => whole == name,
            (None, Some(listed)) => listed.iter().any(|listed| listed == name),
            (None, None) => !self.is_outside_body(name),
        }
    }

    /// Checks that each property of `input` has a place, and that each place has a property.
    pub(super) fn check(&self, method: Method, input: &InputSchema) -> Result<(), String> {
        for (name, _) in self.path.parameters() {
            let schema = input.property(name).unwrap_or_default();
            let kinds =
                schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
            let is_given = input.requires(name) || schema.get("default").is_some();
            if !is_given || !kinds.iter().all(|kind| kind == "string" || kind == "integer") {
                return Err(format!("declare `{name}` in `input`, as a required string or integer"));
            }
        }
        let listed =
            self.query.iter().chain(self.body.iter().flatten()).chain(&self.whole_body).chain(&self.files);
        if let Some(name) = listed
            .chain(self.headers.keys())
            .chain(self.rename.keys())
            .find(|name| input.property(name).is_none())
        {
            return Err(format!("declare `{name}` among the `properties` of `input`"));
        }
        let takes_body = !matches!(method, Method::Get | Method::Head);
        let is_misplaced =
            |name: &&String| if self.goes_in_body(name) { !takes_body } else { !self.is_outside_body(name) };
        if let Some(name) = input.properties().find(is_misplaced) {
            return Err(format!(
                "`{name}` goes nowhere in the request; put it in `path` or `query`, or remove it from `input`"
            ));
        }
        if input.is_open() && (!takes_body || self.body.is_some() || self.whole_body.is_some()) {
            return Err("undeclared properties would go nowhere in the request; remove `additionalProperties` from `input`".into());
        }
        self.check_names(input).and_then(|()| self.check_body()).map_err(Into::into)
    }

    /// Two properties with one name would let the looser of their schemas stand in for the stricter one.
    fn check_names(&self, input: &InputSchema) -> Result<(), &'static str> {
        let in_body = Vec::from_iter(input.properties().filter(|name| self.goes_in_body(name)));
        let is_sent_by_name =
            |name| self.query.contains(name) || self.whole_body.is_none() && in_body.contains(&name);
        let are_distinct = |properties: Vec<&String>| {
            let properties = BTreeSet::from_iter(properties);
            BTreeSet::from_iter(properties.iter().map(|name| self.sent_name(name))).len() == properties.len()
        };
        let headers = BTreeSet::from_iter(self.headers.values().map(HeaderName::as_str));
        if !self.rename.keys().all(is_sent_by_name) || self.rename.values().any(String::is_empty) {
            Err("`rename` gives a name to a property of the query or the body; remove its other entries")
        } else if !are_distinct(self.query.iter().collect())
            || !are_distinct(in_body.clone())
            || headers.len() < self.headers.len()
        {
            Err("two properties would be sent under one name; change `rename` or `headers`")
        } else if input.is_open() && !self.rename.is_empty() {
            Err(
                "an undeclared property could take the place of a renamed one; remove `additionalProperties` from `input`",
            )
        } else if headers.contains("accept") || headers.contains("content-type") {
            Err("the input cannot choose those two headers; set `accept` or `content_type` instead")
        } else {
            Ok(())
        }
    }

    fn check_body(&self) -> Result<(), &'static str> {
        let is_media_type = |text: &str| {
            let is_name = |name: &str| {
                !name.is_empty()
                    && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-._*".contains(&byte))
            };
            text.split_once('/').is_some_and(|(kind, subtype)| is_name(kind) && is_name(subtype))
        };
        match (Encoding::of(&self.content_type), &self.whole_body) {
            _ if !is_media_type(&self.content_type) || !is_media_type(&self.accept) => Err(
                "write `content_type` and `accept` as one type with no parameters, such as \"text/plain\"",
            ),
            (_, Some(_)) if self.body.is_some() => Err("use either `body` or `whole_body`"),
            (Encoding::Raw, None) => {
                Err("this `content_type` has no fields; name the property that is the body in `whole_body`")
            }
            (Encoding::Form | Encoding::Multipart, Some(_)) => {
                Err("a form has fields; replace `whole_body` with `body`")
            }
            (encoding, _)
                if self
                    .files
                    .iter()
                    .any(|name| encoding != Encoding::Multipart || !self.goes_in_body(name)) =>
            {
                Err(
                    "`files` lists fields of a body whose `content_type` is \"multipart/form-data\"; correct one of them",
                )
            }
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let with = |wanted| {
            Vec::from_iter(
                self.path.parameters().filter(|(_, slashes)| *slashes == wanted).map(|(name, _)| name),
            )
        };
        let (kept, encoded) = (with(Slashes::Kept), with(Slashes::Encoded));
        let parts = [
            (!kept.is_empty()).then(|| format!("slashes in {kept:?}")),
            (!encoded.is_empty()).then(|| format!("encoded slashes in {encoded:?}")),
            (!self.query.is_empty()).then(|| format!("{:?} in the query", self.query)),
            (!self.headers.is_empty()).then(|| format!("{:?} as headers", self.headers)),
            self.body.as_ref().map(|body| format!("{body:?} in the body")),
            self.whole_body.as_ref().map(|whole| format!("{whole:?} as the body")),
            (!self.files.is_empty()).then(|| format!("{:?} as files", self.files)),
            (!self.rename.is_empty()).then(|| format!("renamed as {:?}", self.rename)),
            (self.content_type != JSON).then(|| format!("sent as {}", self.content_type)),
            (self.accept != JSON).then(|| format!("accepting {}", self.accept)),
        ];
        parts.iter().flatten().try_for_each(|part| write!(f, ", {part}"))
    }
}
