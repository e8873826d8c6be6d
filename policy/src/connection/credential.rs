//! A connection's fields, and where they go in a request.

use std::collections::BTreeMap;

use http::HeaderName;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use legate_allowlist::Query;
use schemars::JsonSchema;
use serde::Deserialize;

use super::headers;
use crate::reading::{At, Fault, did_you_mean};
use crate::template::is_field_name;
use crate::{AgentConfig, Part, SecretRef, Template};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    None,
    ApiKey,
    BearerToken,
    BasicAuth,
}

impl Kind {
    fn default_placement(self) -> Option<(HeaderName, Template)> {
        let field = |name: &str| Part::Field(name.to_owned());
        let literal = |text: &str| Part::Literal(text.to_owned());
        let (name, parts) = match self {
            Self::None => return None,
            Self::ApiKey => (HeaderName::from_static("x-api-key"), vec![field("api_key")]),
            Self::BearerToken => (AUTHORIZATION, vec![literal("Bearer "), field("token")]),
            Self::BasicAuth => (AUTHORIZATION, vec![literal("Basic "), Part::BasicCredentials]),
        };
        Some((name, Template(parts)))
    }
}

/// The credential's part of a connection file, as written.
pub(super) struct Written {
    pub(super) kind: At<Kind>,
    pub(super) secrets: BTreeMap<String, At<SecretRef>>,
    pub(super) values: BTreeMap<String, At<String>>,
    pub(super) headers: BTreeMap<String, At<Template>>,
    pub(super) query: BTreeMap<String, At<Template>>,
}

/// What a connection adds to each request. Every field that a template names is defined, and every
/// field is used.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Credential {
    /// The fields that are read from a store, and scrubbed. Those of `[tls]` are among them.
    pub secrets: BTreeMap<String, SecretRef>,
    /// The fields that are plain text.
    pub values: BTreeMap<String, String>,
    /// The headers to add, the kind's own included.
    pub headers: Vec<(HeaderName, Template)>,
    /// The query values to add.
    pub query: Vec<(String, Template)>,
}

impl Credential {
    /// `template` with its plain values filled in, and its secrets still by name.
    pub(crate) fn spell(&self, template: &Template) -> String {
        let field = |name: &str| self.values.get(name).cloned().unwrap_or_else(|| format!("{{{{{name}}}}}"));
        let parts = template.parts().iter().map(|part| match part {
            Part::Literal(text) => text.clone(),
            Part::Field(name) => field(name),
            Part::BasicCredentials => format!("{}:{} in base64", field("username"), field("password")),
        });
        parts.collect()
    }

    /// Each header and query key that it adds, in words that hold no secret, with its template.
    pub fn additions(&self) -> impl Iterator<Item = (String, &Template)> {
        let headers = self.headers.iter().map(|(name, template)| (format!("the header {name}: "), template));
        let query = self.query.iter().map(|(key, template)| (format!("the query key {key}="), template));
        headers.chain(query).map(|(place, template)| (format!("{place}{:?}", self.spell(template)), template))
    }

    /// The content type that it gives every request, if it sets one.
    pub fn content_type(&self) -> Option<String> {
        self.headers.iter().find(|(name, _)| name == CONTENT_TYPE).map(|(_, template)| self.spell(template))
    }
}

impl Written {
    pub(super) fn validate(self, agent: Option<&AgentConfig>) -> Result<Credential, Fault> {
        self.check_fields(agent)?;
        self.check_templates()?;
        let headers = self.place_headers()?;
        let query: Vec<_> =
            self.query.iter().map(|(key, template)| (key.clone(), template.value.clone())).collect();

        let templates =
            || headers.iter().map(|(_, template)| template).chain(query.iter().map(|(_, template)| template));
        let is_used = |name: &str| templates().flat_map(Template::fields).any(|field| field == name);
        if let Some((name, line)) = self.field_lines().find(|(name, _)| !is_used(name)) {
            return Err(Fault::at(
                line,
                format!(
                    "the field `{name}` is never used; place it with {{{{{name}}}}} under [headers] or [query], or take it out"
                ),
            ));
        }
        Ok(Credential {
            secrets: self.secrets.into_iter().map(|(name, reference)| (name, reference.value)).collect(),
            values: self.values.into_iter().map(|(name, text)| (name, text.value)).collect(),
            headers,
            query,
        })
    }

    /// Every field, secret or plain, with the line that defines it.
    fn field_lines(&self) -> impl Iterator<Item = (&String, usize)> {
        let secrets = self.secrets.iter().map(|(name, at)| (name, at.line));
        secrets.chain(self.values.iter().map(|(name, at)| (name, at.line)))
    }

    fn is_defined(&self, field: &str) -> bool {
        self.secrets.contains_key(field) || self.values.contains_key(field)
    }

    fn check_fields(&self, agent: Option<&AgentConfig>) -> Result<(), Fault> {
        if let Some((name, line)) = self.field_lines().find(|(name, _)| !is_field_name(name)) {
            return Err(Fault::at(
                line,
                format!(
                    "`{name}` cannot name a field; use 1 to 40 lower-case letters, digits and underscores"
                ),
            ));
        }
        for (name, reference) in &self.secrets {
            if self.kind.value == Kind::None {
                return Err(
                    reference.fault("kind `none` has no secrets; choose another kind, or take this out")
                );
            }
            agent
                .map_or(Ok(()), |agent| agent.check_reference(&reference.value))
                .map_err(|why| reference.fault(format!("`{name}`: {why}")))?;
        }
        for (name, value) in &self.values {
            if self.secrets.contains_key(name) {
                return Err(value.fault(format!("`{name}` is under both [secrets] and [values]; keep one")));
            }
            // Some APIs take a key as the user name, with a fixed password.
            let is_fixed_password = name == "password" && self.secrets.contains_key("username");
            if matches!(name.as_str(), "token" | "api_key" | "password") && !is_fixed_password {
                return Err(value.fault(format!(
                    "`{name}` is a secret; keep it in a store, and refer to it under [secrets]"
                )));
            }
            if value.value.chars().any(char::is_control) {
                return Err(
                    value.fault(format!("`{name}` holds a line break or control character; take it out"))
                );
            }
        }
        Ok(())
    }

    fn check_templates(&self) -> Result<(), Fault> {
        for template in self.headers.values().chain(self.query.values()) {
            if let Some(field) = template.value.fields().find(|field| !self.is_defined(field)) {
                let choice =
                    did_you_mean(field, self.secrets.keys().chain(self.values.keys()).map(String::as_str));
                return Err(template.fault(format!("`{field}` is not under [secrets] or [values]; {choice}")));
            }
        }
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_.[]-".contains(&byte);
        match self
            .query
            .iter()
            .find(|(key, _)| key.is_empty() || !key.bytes().all(plain) || Query::may_read_as(key, "_method"))
        {
            Some((key, template)) => Err(template
                .fault(format!("`{key}` cannot be a query key here; use letters, digits and _ . [ ] -, and no spelling of `_method`"))),
            None => Ok(()),
        }
    }

    fn place_headers(&self) -> Result<Vec<(HeaderName, Template)>, Fault> {
        let mut placed = Vec::from_iter(self.default_placement()?);
        for (name, template) in &self.headers {
            let name = headers::injected(name).map_err(|why| template.fault(why))?;
            if placed.iter().any(|(earlier, _)| *earlier == name) {
                return Err(
                    template.fault(format!("`{name}` is already set, by the kind or another line; keep one"))
                );
            }
            let names_a_secret = template.value.fields().any(|field| self.secrets.contains_key(field));
            if matches!(name.as_str(), "authorization" | "x-api-key") && !names_a_secret {
                return Err(template.fault(format!("`{name}` carries a credential; keep that in a store, and name it here as a {{{{field}}}} of [secrets]")));
            }
            placed.push((name, template.value.clone()));
        }
        Ok(placed)
    }

    /// The kind's own header, unless a template places a secret instead.
    fn default_placement(&self) -> Result<Option<(HeaderName, Template)>, Fault> {
        let mut placed_fields =
            self.headers.values().chain(self.query.values()).flat_map(|template| template.value.fields());
        if placed_fields.any(|field| self.secrets.contains_key(field)) {
            return Ok(None);
        }
        let placement = self.kind.value.default_placement();
        match placement
            .iter()
            .flat_map(|(_, template)| template.fields())
            .find(|field| !self.is_defined(field))
        {
            Some("username") => {
                Err(self.kind.fault("this kind needs `username`; add it under [values] or [secrets]"))
            }
            Some(field) => Err(self
                .kind
                .fault(format!("this kind needs `{field}`; add {field} = \"STORE:PATH\" under [secrets]"))),
            None => Ok(placement.clone()),
        }
    }
}
