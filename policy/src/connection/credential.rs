//! A connection's fields, and where they go in a request.

use std::collections::{BTreeMap, BTreeSet};

use http::HeaderName;
use http::header::{AUTHORIZATION, CONTENT_TYPE, COOKIE};
use legate_allowlist::{Origin, Query};

use super::flow::{Flow, Kind, Oauth};
use super::headers;
use super::value::ValueEntry;
use crate::reading::{At, Fault, did_you_mean};
use crate::template::is_field_name;
use crate::{AgentConfig, Operand, Part, SecretRef, Template};

/// These are never plain text.
pub const ALWAYS_SECRET: [&str; 5] =
    ["token", "api_key", "password", Oauth::CLIENT_SECRET, Oauth::REFRESH_TOKEN];

/// The credential's part of a connection file, as written.
pub(super) struct Written {
    pub(super) kind: At<Kind>,
    pub(super) flow: Flow,
    pub(super) secrets: BTreeMap<String, At<SecretRef>>,
    pub(super) values: BTreeMap<String, At<ValueEntry>>,
    pub(super) headers: BTreeMap<String, At<Template>>,
    pub(super) query: BTreeMap<String, At<Template>>,
    pub(super) placed_aside: Vec<(Origin, Template)>,
}

/// What a connection adds to each request. Every field that a template names is defined, and every
/// field is used.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Credential {
    /// What is done with the fields before any is placed.
    pub flow: Flow,
    /// The fields that are read from a store. Those of `[tls]` and the `stored_values` are among them, so that
    /// a user name and its password come from one read.
    pub secrets: BTreeMap<String, SecretRef>,
    /// The fields of `[values]` that are read from a store. Unlike the rest of `secrets`, they are not scrubbed.
    pub stored_values: BTreeSet<String>,
    /// The fields that are plain text.
    pub values: BTreeMap<String, String>,
    /// The headers to add, the kind's own included.
    pub headers: Vec<(HeaderName, Template)>,
    /// The query values to add.
    pub query: Vec<(String, Template)>,
    /// What its protocol places, each for one origin only.
    pub placed_aside: Vec<(Origin, Template)>,
}

impl Credential {
    /// `template` with its plain values filled in, and its secrets still by name.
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

    /// Each header and query key that it adds, in words that hold no secret, with its template.
    pub fn additions(&self) -> impl Iterator<Item = (String, &Template)> {
        let headers = self.headers.iter().map(|(name, template)| (format!("the header {name}: "), template));
        let query = self.query.iter().map(|(key, template)| (format!("the query key {key}="), template));
        headers.chain(query).map(|(place, template)| (format!("{place}{:?}", self.spell(template)), template))
    }

    /// Whether `template` names a secret, or a field that the flow makes.
    pub fn has_secret(&self, template: &Template) -> bool {
        template.fields().any(|field| !self.values.contains_key(field) && !self.stored_values.contains(field))
    }

    /// The words that stand before a secret in a request, such as `Bearer`, and the names of the secrets.
    pub fn labels(&self) -> Vec<String> {
        let headers = self.headers.iter().map(|(name, template)| (name.as_str(), template));
        let query = self.query.iter().map(|(key, template)| (key.as_str(), template));
        let aside = self.placed_aside.iter().map(|(_, template)| ("", template));
        let mut labels =
            Vec::from_iter(self.secrets.keys().filter(|name| !self.stored_values.contains(*name)).cloned());
        for (name, template) in
            headers.chain(query).chain(aside).filter(|(_, template)| self.has_secret(template))
        {
            let parts = template.parts();
            let prefix = parts.first().and_then(Part::literal).unwrap_or_default();
            labels.push(format!("{name} {prefix}"));
            labels.extend(parts.iter().rev().skip(1).filter_map(Part::literal).map(str::to_owned));
        }
        labels
    }

    /// The names of a stored value and of the secret of `other` that it reads. `other` may be this very credential.
    pub fn value_showing_a_secret_of<'a>(&'a self, other: &'a Self) -> Option<(&'a str, &'a str)> {
        let mut values = self.stored_values.iter().filter_map(|name| self.secrets.get_key_value(name));
        values.find_map(|(name, value)| {
            let mut secrets = other.secrets.iter().filter(|(name, _)| !other.stored_values.contains(*name));
            Some((name.as_str(), secrets.find(|(_, secret)| value.overlaps(secret))?.0.as_str()))
        })
    }

    /// The content type that it gives every request, if it sets one.
    pub fn content_type(&self) -> Option<String> {
        self.headers.iter().find(|(name, _)| name == CONTENT_TYPE).map(|(_, template)| self.spell(template))
    }
}

impl Written {
    pub(super) fn validate(self, agent: Option<&AgentConfig>) -> Result<Credential, Fault> {
        self.check_fields(agent)?;
        self.check_flow(agent)?;
        self.check_templates()?;
        let headers = self.place_headers()?;
        let query: Vec<_> =
            self.query.iter().map(|(key, template)| (key.clone(), template.value.clone())).collect();

        self.check_placed_aside(
            headers.iter().map(|(_, template)| template).chain(query.iter().map(|(_, template)| template)),
        )?;
        let templates =
            || headers.iter().map(|(_, template)| template).chain(query.iter().map(|(_, template)| template));
        let is_used = |name: &str| {
            self.flow.withholds(name)
                || templates()
                    .flat_map(Template::fields)
                    .chain(self.flow.needs())
                    .chain(self.fields_aside())
                    .any(|field| field == name)
        };
        if let Some((name, line)) = self.field_lines().find(|(name, _)| !is_used(name)) {
            return Err(Fault::at(
                line,
                format!(
                    "the field `{name}` is never used; place it with {{{{{name}}}}} under [headers] or [query], or take it out"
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
            placed_aside: self.placed_aside,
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

    fn is_minted(&self, field: &str) -> bool {
        self.flow.mints().iter().any(|(minted, ..)| *minted == field)
    }

    fn is_secret(&self, field: &str) -> bool {
        self.secrets.contains_key(field) || self.is_minted(field)
    }

    fn placed_fields(&self) -> impl Iterator<Item = &str> {
        self.headers
            .values()
            .chain(self.query.values())
            .flat_map(|template| template.value.fields())
            .chain(self.fields_aside())
    }

    fn fields_aside(&self) -> impl Iterator<Item = &str> {
        self.placed_aside.iter().flat_map(|(_, template)| template.fields())
    }

    /// `shared` are the templates that go to every origin.
    fn check_placed_aside<'t>(&self, shared: impl Iterator<Item = &'t Template>) -> Result<(), Fault> {
        let has_several = self.placed_aside.windows(2).any(|pair| pair[0].0 != pair[1].0);
        match shared.flat_map(Template::fields).find(|field| has_several && self.secrets.contains_key(*field))
        {
            Some(field) => Err(self.kind.fault(format!(
                "`{field}` would go to every node; place it in the `url` or the `headers` of its own"
            ))),
            None => Ok(()),
        }
    }

    fn missing(&self, field: &str) -> Fault {
        self.kind.fault(match ALWAYS_SECRET.contains(&field) {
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

    fn check_flow(&self, agent: Option<&AgentConfig>) -> Result<(), Fault> {
        if let Some(field) = self.flow.needs().into_iter().find(|field| !self.is_defined(field)) {
            return Err(self.missing(field));
        }
        if let Some((name, line)) = self.field_lines().find(|(name, _)| self.is_minted(name)) {
            return Err(Fault::at(line, format!("this kind makes `{name}` itself; take it out")));
        }
        match (&self.flow, self.secrets.get(Oauth::REFRESH_TOKEN).zip(agent)) {
            (Flow::Oauth(oauth), Some((reference, agent))) if oauth.is_rotating => {
                Oauth::objection_to(&reference.value, agent).map_or(Ok(()), |why| {
                    Err(reference.fault(format!(
                        "`refresh_token`: {why}. If the provider does not rotate it, say `rotating = false` under [oauth]"
                    )))
                })
            }
            (Flow::Login(_), _) if !self.flow.needs().iter().any(|field| self.secrets.contains_key(*field)) => Err(self
                .kind
                .fault("the login names no secret; keep the password in a store, and name it there as a {{field}} of [secrets]")),
            (Flow::Login(login), _) => {
                login.templates().into_iter().try_for_each(|template| self.check_signing(template)).map_err(|why| self.kind.fault(why))
            }
            _ => Ok(()),
        }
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
            let is_fixed_password = name == "password"
                && self.secrets.contains_key("username")
                && matches!(value.value, ValueEntry::Text(_));
            if ALWAYS_SECRET.contains(&name.as_str()) && !is_fixed_password {
                return Err(value.fault(format!(
                    "`{name}` is a secret; keep it in a store, and refer to it under [secrets]"
                )));
            }
            match &value.value {
                ValueEntry::Text(text) if text.chars().any(char::is_control) => {
                    return Err(
                        value.fault(format!("`{name}` holds a line break or control character; take it out"))
                    );
                }
                ValueEntry::Text(_) => {}
                ValueEntry::Stored(reference) => agent
                    .map_or(Ok(()), |agent| agent.check_reference(reference))
                    .map_err(|why| value.fault(format!("`{name}`: {why}")))?,
            }
        }
        Ok(())
    }

    fn check_templates(&self) -> Result<(), Fault> {
        if let Some(field) = self.fields_aside().find(|field| !self.secrets.contains_key(*field)) {
            return Err(self
                .kind
                .fault(format!("a node names `{field}`, which is not under [secrets]; add it there")));
        }
        self.placed_aside
            .iter()
            .try_for_each(|(_, template)| self.check_signing(template))
            .map_err(|why| self.kind.fault(why))?;
        for template in self.headers.values().chain(self.query.values()) {
            if let Some(field) =
                template.value.fields().find(|field| !self.is_defined(field) && !self.is_minted(field))
            {
                let choice =
                    did_you_mean(field, self.secrets.keys().chain(self.values.keys()).map(String::as_str));
                return Err(template.fault(format!("`{field}` is not under [secrets] or [values]; {choice}")));
            }
            if let Some(field) = template.value.fields().find(|field| self.flow.withholds(field)) {
                return Err(template
                    .fault(format!("this kind never sends `{field}` to the target; take it out here")));
            }
            self.check_signing(&template.value).map_err(|why| template.fault(why))?;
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
        placed.extend(self.minted_placements()?);
        for (name, template) in &self.headers {
            let name = headers::injected(name).map_err(|why| template.fault(why))?;
            if placed.iter().any(|(earlier, _)| *earlier == name)
                || (self.flow == Flow::Digest && name == AUTHORIZATION)
            {
                return Err(
                    template.fault(format!("`{name}` is already set, by the kind or another line; keep one"))
                );
            }
            let names_a_secret = template.value.fields().any(|field| self.is_secret(field));
            if matches!(name.as_str(), "authorization" | "x-api-key") && !names_a_secret {
                return Err(template.fault(format!("`{name}` carries a credential; keep that in a store, and name it here as a {{{{field}}}} of [secrets]")));
            }
            placed.push((name, template.value.clone()));
        }
        Ok(placed)
    }

    /// The kind's own header, unless a template places a secret instead.
    fn default_placement(&self) -> Result<Option<(HeaderName, Template)>, Fault> {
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

    /// The usual header of each field that the flow makes and no template places.
    fn minted_placements(&self) -> Result<Vec<(HeaderName, Template)>, Fault> {
        let mut placed: Vec<(HeaderName, Template)> = Vec::new();
        for (field, name, template) in self.flow.mints() {
            match placed.iter_mut().find(|(earlier, _)| *earlier == name) {
                _ if self.placed_fields().any(|named| named == field) => {}
                Some((_, cookies)) if name == COOKIE => {
                    cookies
                        .0
                        .extend([Part::Plain(Operand::Literal("; ".into()))].into_iter().chain(template.0));
                }
                Some(_) => {
                    return Err(self.kind.fault(format!(
                        "`{name}` is taken; place {{{{{field}}}}} under [headers] or [query]"
                    )));
                }
                None => placed.push((name, template)),
            }
        }
        Ok(placed)
    }
}
