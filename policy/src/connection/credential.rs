//! A connection's fields, and where they go in a request.

use std::collections::{BTreeMap, BTreeSet};

use http::HeaderName;
use http::header::{CONTENT_TYPE, COOKIE};
use legate_allowlist::{Origin, Query};

use super::flow::{Flow, Kind, Oauth};
use super::headers;
use super::value::ValueEntry;
use crate::template::is_field_name;
use crate::toml_reader::{ParseError, WithLine, did_you_mean};
use crate::{AgentConfig, Operand, Part, SecretRef, Template};

/// These fields may not be plain text in a file.
pub const ALWAYS_SECRET: [&str; 5] =
    ["token", "api_key", "password", Oauth::CLIENT_SECRET, Oauth::REFRESH_TOKEN];

/// The credential's part of a connection file, as written.
pub(super) struct CredentialFile {
    pub(super) kind: WithLine<Kind>,
    pub(super) flow: Flow,
    pub(super) secrets: BTreeMap<String, WithLine<SecretRef>>,
    pub(super) values: BTreeMap<String, WithLine<ValueEntry>>,
    pub(super) headers: BTreeMap<String, WithLine<Template>>,
    pub(super) query: BTreeMap<String, WithLine<Template>>,
    pub(super) per_origin_templates: Vec<(Origin, Template)>,
}

/// What a connection adds to each request. Validation ensures that every field in a template is defined, and
/// that every defined field is used.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Credential {
    /// How the fields become what the target accepts.
    pub flow: Flow,
    /// The fields that are read from a store. They include the fields of `[tls]` and the `stored_values`, so
    /// that a user name and its password come from one read.
    pub secrets: BTreeMap<String, SecretRef>,
    /// The fields of `[values]` that are read from a store. Unlike the rest of `secrets`, they are not
    /// redacted.
    pub stored_values: BTreeSet<String>,
    /// The fields that are plain text.
    pub values: BTreeMap<String, String>,
    /// The headers to add, including the default header of the `kind`.
    pub headers: Vec<(HeaderName, Template)>,
    /// The query values to add.
    pub query: Vec<(String, Template)>,
    /// The templates that a protocol sends to one origin only, such as the API key of one EVM node.
    pub per_origin_templates: Vec<(Origin, Template)>,
}

impl Credential {
    /// Returns `template` as text, with plain values filled in and secrets shown by name.
    pub fn spell(&self, template: &Template) -> String {
        let field = |name: &str| self.values.get(name).cloned().unwrap_or_else(|| format!("{{{{{name}}}}}"));
        let argument = |operand: &Operand| match operand {
            Operand::Field(name) if self.values.contains_key(name) => format!("{:?}", field(name)),
            other => other.to_string(),
        };
        let parts = template.parts().iter().map(|part| match part {
            Part::Plain(Operand::Literal(text)) => text.clone(),
            Part::Plain(Operand::Field(name)) => field(name),
            Part::Plain(fact) => format!("{{{{{fact}}}}}"),
            Part::Call(helper, arguments) => {
                format!("{{{{{helper}({})}}}}", Vec::from_iter(arguments.iter().map(argument)).join(", "))
            }
            Part::BasicCredentials => format!("{}:{} in base64", field("username"), field("password")),
        });
        parts.collect()
    }

    /// Returns a description and the template of each added header and query key. No description holds a
    /// secret.
    pub fn additions(&self) -> impl Iterator<Item = (String, &Template)> {
        let headers = self.headers.iter().map(|(name, template)| (format!("the header {name}: "), template));
        let query = self.query.iter().map(|(key, template)| (format!("the query key {key}="), template));
        headers.chain(query).map(|(place, template)| (format!("{place}{:?}", self.spell(template)), template))
    }

    /// Returns whether `template` names a secret, or a field that the flow obtains.
    pub fn has_secret(&self, template: &Template) -> bool {
        template.fields().any(|field| !self.values.contains_key(field) && !self.stored_values.contains(field))
    }

    /// Returns the names of the secrets, and the text that precedes a secret in a request, such as `Bearer`.
    pub(super) fn labels(&self) -> Vec<String> {
        let headers = self.headers.iter().map(|(name, template)| (name.as_str(), template));
        let query = self.query.iter().map(|(key, template)| (key.as_str(), template));
        let per_origin = self.per_origin_templates.iter().map(|(_, template)| ("", template));
        let mut labels =
            Vec::from_iter(self.secrets.keys().filter(|name| !self.stored_values.contains(*name)).cloned());
        for (name, template) in
            headers.chain(query).chain(per_origin).filter(|(_, template)| self.has_secret(template))
        {
            let parts = template.parts();
            let prefix = parts.first().and_then(Part::literal).unwrap_or_default();
            labels.push(format!("{name} {prefix}"));
            labels.extend(parts.iter().rev().skip(1).filter_map(Part::literal).map(str::to_owned));
        }
        labels
    }

    /// Finds a stored value that reads a secret of `other`, and returns the names of both. `other` may be
    /// `self`.
    pub fn value_exposing_secret_of<'a>(&'a self, other: &'a Self) -> Option<(&'a str, &'a str)> {
        let mut values = self.stored_values.iter().filter_map(|name| self.secrets.get_key_value(name));
        values.find_map(|(name, value)| {
            let mut secrets = other.secrets.iter().filter(|(name, _)| !other.stored_values.contains(*name));
            Some((name.as_str(), secrets.find(|(_, secret)| value.overlaps(secret))?.0.as_str()))
        })
    }

    /// Returns the content type that the credential sets on every request, if it sets one.
    pub fn content_type(&self) -> Option<String> {
        self.headers.iter().find(|(name, _)| name == CONTENT_TYPE).map(|(_, template)| self.spell(template))
    }
}

impl CredentialFile {
    pub(super) fn validate(self, agent: Option<&AgentConfig>) -> Result<Credential, ParseError> {
        self.check_fields(agent)?;
        self.check_flow(agent)?;
        self.check_templates()?;
        let headers = self.place_headers()?;
        let query: Vec<_> =
            self.query.iter().map(|(key, template)| (key.clone(), template.value.clone())).collect();

        self.check_per_origin_templates(
            headers.iter().map(|(_, template)| template).chain(query.iter().map(|(_, template)| template)),
        )?;
        let templates =
            || headers.iter().map(|(_, template)| template).chain(query.iter().map(|(_, template)| template));
        let is_used = |name: &str| {
            self.flow.is_private_to_flow(name)
                || self.flow.is_optional(name)
                || templates()
                    .flat_map(Template::fields)
                    .chain(self.flow.required_fields())
                    .chain(self.per_origin_fields())
                    .any(|field| field == name)
        };
        if let Some((name, line)) = self.field_lines().find(|(name, _)| !is_used(name)) {
            return Err(ParseError::at(
                line,
                format!(
                    "the field `{name}` is never used; place it with {{{{{name}}}}} under [headers] or [query], or remove it"
                ),
            ));
        }
        let mut secrets: BTreeMap<_, _> =
            self.secrets.into_iter().map(|(name, reference)| (name, reference.value)).collect();
        let (mut values, mut stored_values) = (BTreeMap::new(), BTreeSet::new());
        for (name, entry) in self.values {
            match entry.value {
                ValueEntry::Text(text) => drop(values.insert(name, text)),
                ValueEntry::Stored(reference) => {
                    stored_values.insert(name.clone());
                    secrets.insert(name, reference);
                }
            }
        }
        Ok(Credential {
            flow: self.flow,
            secrets,
            stored_values,
            values,
            headers,
            query,
            per_origin_templates: self.per_origin_templates,
        })
    }

    /// Returns every field, secret or plain, with the line that defines it.
    fn field_lines(&self) -> impl Iterator<Item = (&String, usize)> {
        let secrets = self.secrets.iter().map(|(name, at)| (name, at.line));
        secrets.chain(self.values.iter().map(|(name, at)| (name, at.line)))
    }

    fn is_defined(&self, field: &str) -> bool {
        self.secrets.contains_key(field) || self.values.contains_key(field)
    }

    fn is_obtained(&self, field: &str) -> bool {
        self.flow.obtained_fields().iter().any(|(obtained, ..)| *obtained == field)
    }

    fn is_secret(&self, field: &str) -> bool {
        self.secrets.contains_key(field) || self.is_obtained(field)
    }

    fn placed_fields(&self) -> impl Iterator<Item = &str> {
        self.headers
            .values()
            .chain(self.query.values())
            .flat_map(|template| template.value.fields())
            .chain(self.per_origin_fields())
    }

    fn per_origin_fields(&self) -> impl Iterator<Item = &str> {
        self.per_origin_templates.iter().flat_map(|(_, template)| template.fields())
    }

    /// `shared` are the templates that go to every origin.
    fn check_per_origin_templates<'t>(
        &self,
        shared: impl Iterator<Item = &'t Template>,
    ) -> Result<(), ParseError> {
        let has_several = self.per_origin_templates.windows(2).any(|pair| pair[0].0 != pair[1].0);
        match shared.flat_map(Template::fields).find(|field| has_several && self.secrets.contains_key(*field))
        {
            Some(field) => Err(self.kind.error(format!(
                "`{field}` would go to every node; place it in the `url` or the `headers` of the node that it belongs to"
            ))),
            None => Ok(()),
        }
    }

    fn missing(&self, field: &str) -> ParseError {
        if field == Oauth::CLIENT_SECRET && self.is_defined(Oauth::PRIVATE_KEY) {
            return self.kind.error(
                "to log in with `private_key`, add `client_auth = \"private_key_jwt\"` under [oauth]",
            );
        }
        self.kind.error(match ALWAYS_SECRET.contains(&field) || self.flow.is_private_to_flow(field) {
            true => format!("this kind needs `{field}`; add {field} = \"STORE:PATH\" under [secrets]"),
            false => format!("this kind needs `{field}`; add it under [values] or [secrets]"),
        })
    }

    fn check_signing(&self, template: &Template) -> Result<(), String> {
        let is_empty = |field: &str| {
            self.values
                .get(field)
                .is_some_and(|entry| matches!(&entry.value, ValueEntry::Text(text) if text.is_empty()))
        };
        template.check_signing(|field| self.is_secret(field), is_empty)
    }

    fn check_flow(&self, agent: Option<&AgentConfig>) -> Result<(), ParseError> {
        if let Some(field) = self.flow.required_fields().into_iter().find(|field| !self.is_defined(field)) {
            return Err(self.missing(field));
        }
        if let Some((name, line)) = self.field_lines().find(|(name, _)| self.is_obtained(name)) {
            return Err(ParseError::at(line, format!("this kind obtains `{name}` itself; remove it")));
        }
        match (&self.flow, self.secrets.get(Oauth::REFRESH_TOKEN).zip(agent)) {
            (Flow::Oauth(oauth), Some((reference, agent))) if oauth.is_rotating => {
                Oauth::rotation_error(&reference.value, agent).map_or(Ok(()), |why| {
                    Err(reference.error(format!(
                        "`refresh_token`: {why}. If the provider does not rotate it, say `rotating = false` under [oauth]"
                    )))
                })
            }
            (Flow::Negotiate(_), _) if agent.is_some_and(|agent| agent.kerberos.is_none()) => {
                Err(self.kind.error("this kind needs a keytab; add [kerberos] to agent.toml, with `keytab_file`, and restart the agent"))
            }
            (Flow::Oauth(_), _) if self.is_defined(Oauth::CLIENT_SECRET) && !self.is_defined(Oauth::CLIENT_ID) => {
                Err(self.missing(Oauth::CLIENT_ID))
            }
            (Flow::Login(_), _) if !self.flow.required_fields().iter().any(|field| self.secrets.contains_key(*field)) => Err(self
                .kind
                .error("the login names no secret; keep the password in a store, and name it there as a {{field}} of [secrets]")),
            (Flow::Login(login), _) => {
                login.templates().into_iter().try_for_each(|template| self.check_signing(template)).map_err(|why| self.kind.error(why))
            }
            _ => Ok(()),
        }
    }

    fn check_fields(&self, agent: Option<&AgentConfig>) -> Result<(), ParseError> {
        if let Some((name, line)) = self.field_lines().find(|(name, _)| !is_field_name(name)) {
            return Err(ParseError::at(
                line,
                format!(
                    "`{name}` cannot name a field; use 1 to 40 lower-case letters, digits and underscores"
                ),
            ));
        }
        for (name, reference) in &self.secrets {
            if self.kind.value == Kind::None {
                return Err(
                    reference.error("kind `none` has no secrets; choose another kind, or remove this secret")
                );
            }
            agent
                .map_or(Ok(()), |agent| agent.check_reference(&reference.value))
                .map_err(|why| reference.error(format!("`{name}`: {why}")))?;
        }
        for (name, value) in &self.values {
            if self.secrets.contains_key(name) {
                return Err(value.error(format!("`{name}` is under both [secrets] and [values]; keep one")));
            }
            // Some APIs take a key as the user name, with a fixed password.
            let is_fixed_password = name == "password"
                && self.secrets.contains_key("username")
                && matches!(value.value, ValueEntry::Text(_));
            let is_secret = ALWAYS_SECRET.contains(&name.as_str()) || self.flow.is_private_to_flow(name);
            if is_secret && !is_fixed_password {
                return Err(value.error(format!(
                    "`{name}` is a secret; keep it in a store, and refer to it under [secrets]"
                )));
            }
            match &value.value {
                ValueEntry::Text(text) if text.chars().any(char::is_control) => {
                    return Err(
                        value.error(format!("`{name}` holds a line break or control character; remove it"))
                    );
                }
                ValueEntry::Text(_) => {}
                ValueEntry::Stored(reference) => agent
                    .map_or(Ok(()), |agent| agent.check_reference(reference))
                    .map_err(|why| value.error(format!("`{name}`: {why}")))?,
            }
        }
        Ok(())
    }

    fn check_templates(&self) -> Result<(), ParseError> {
        if let Some(field) = self.per_origin_fields().find(|field| !self.secrets.contains_key(*field)) {
            return Err(self
                .kind
                .error(format!("a node names `{field}`, which is not under [secrets]; add it there")));
        }
        self.per_origin_templates
            .iter()
            .try_for_each(|(_, template)| self.check_signing(template))
            .map_err(|why| self.kind.error(why))?;
        for template in self.headers.values().chain(self.query.values()) {
            if let Some(field) =
                template.value.fields().find(|field| !self.is_defined(field) && !self.is_obtained(field))
            {
                let choice =
                    did_you_mean(field, self.secrets.keys().chain(self.values.keys()).map(String::as_str));
                return Err(template.error(format!("`{field}` is not under [secrets] or [values]; {choice}")));
            }
            if let Some(field) = template.value.fields().find(|field| self.flow.is_private_to_flow(field)) {
                return Err(template.error(format!(
                    "this kind never sends `{field}` to the target; remove it from this template"
                )));
            }
            self.check_signing(&template.value).map_err(|why| template.error(why))?;
        }
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_.[]-".contains(&byte);
        match self
            .query
            .iter()
            .find(|(key, _)| key.is_empty() || !key.bytes().all(plain) || Query::may_read_as(key, "_method"))
        {
            Some((key, template)) => Err(template
                .error(format!("`{key}` cannot be a query key here; use letters, digits and _ . [ ] -, and no variant of `_method`"))),
            None => Ok(()),
        }
    }

    fn place_headers(&self) -> Result<Vec<(HeaderName, Template)>, ParseError> {
        let mut placed = Vec::from_iter(self.default_placement()?);
        placed.extend(self.obtained_placements()?);
        for (name, template) in &self.headers {
            let name = headers::injected(name).map_err(|why| template.error(why))?;
            if placed.iter().any(|(earlier, _)| *earlier == name) || self.flow.sets_header(&name) {
                return Err(
                    template.error(format!("`{name}` is already set, by the kind or another line; keep one"))
                );
            }
            let names_a_secret = template.value.fields().any(|field| self.is_secret(field));
            if matches!(name.as_str(), "authorization" | "x-api-key") && !names_a_secret {
                return Err(template.error(format!("`{name}` carries a credential; keep that in a store, and name it here as a {{{{field}}}} of [secrets]")));
            }
            placed.push((name, template.value.clone()));
        }
        Ok(placed)
    }

    /// Returns the default header of the `kind`, unless a template already places a secret.
    fn default_placement(&self) -> Result<Option<(HeaderName, Template)>, ParseError> {
        if self.placed_fields().any(|field| self.secrets.contains_key(field)) {
            return Ok(None);
        }
        let placement = self.kind.value.default_placement();
        match placement
            .iter()
            .flat_map(|(_, template)| template.fields())
            .find(|field| !self.is_defined(field))
        {
            Some(field) => Err(self.missing(field)),
            None => Ok(placement.clone()),
        }
    }

    /// Returns the default header of each field that the flow obtains and that no template places.
    fn obtained_placements(&self) -> Result<Vec<(HeaderName, Template)>, ParseError> {
        let mut placed: Vec<(HeaderName, Template)> = Vec::new();
        for (field, name, template) in self.flow.obtained_fields() {
            match placed.iter_mut().find(|(earlier, _)| *earlier == name) {
                _ if self.placed_fields().any(|named| named == field) => {}
                Some((_, cookies)) if name == COOKIE => {
                    cookies
                        .0
                        .extend([Part::Plain(Operand::Literal("; ".into()))].into_iter().chain(template.0));
                }
                Some(_) => {
                    return Err(self.kind.error(format!(
                        "`{name}` is taken; place {{{{{field}}}}} under [headers] or [query]"
                    )));
                }
                None => placed.push((name, template)),
            }
        }
        Ok(placed)
    }
}
