//! `{{…}}` templates, which place a connection's fields in a request or sign the request with them.
//!
//! The grammar has no nesting, and every unknown name is an error. A misspelt field must never be signed as
//! literal text, and quoted text must never be read as a field.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::toml_reader::{did_you_mean, from_text};

from_text!(Template);

const QUOTES: [char; 2] = ['\'', '"'];
const FACTS: [(&str, Fact); 5] = [
    ("request.method", Fact::Method),
    ("request.url", Fact::Url),
    ("request.pathAndQuery", Fact::PathAndQuery),
    ("request.body", Fact::Body),
    ("request.timestamp", Fact::Timestamp),
];
const HELPERS: [(&str, Helper, RangeInclusive<usize>); 5] = [
    ("timestamp", Helper::Timestamp, 0..=0),
    ("base64", Helper::Base64, 1..=1),
    ("hmac_sha256", Helper::HmacSha256, 2..=2),
    ("hmac_sha256_b64", Helper::HmacSha256B64, 2..=6),
    ("cdp_jwt", Helper::CdpJwt, 2..=2),
];

/// One piece of a [`Template`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    /// An operand that is inserted unchanged.
    Plain(Operand),
    /// The result of calling a helper with these arguments.
    Call(Helper, Vec<Operand>),
    /// `username:password` in base64, for `basic_auth`.
    BasicCredentials,
}

/// A value in a template.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Operand {
    /// Literal text.
    Literal(String),
    /// The value of a field.
    Field(String),
    /// A part of the request.
    Request(Fact),
}

/// A part of the request that a template can name, such as `request.method`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "named as in a template")]
pub enum Fact {
    Method,
    Url,
    PathAndQuery,
    Body,
    Timestamp,
}

/// A function that a template can call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "named as in a template")]
pub enum Helper {
    Timestamp,
    Base64,
    HmacSha256,
    HmacSha256B64,
    CdpJwt,
}

/// Text with fields in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template(pub(crate) Vec<Part>);

impl Template {
    /// Returns the template that consists of `prefix` followed by `field`.
    pub(crate) fn of_field(prefix: &str, field: &str) -> Self {
        Self(vec![Part::Plain(Operand::Literal(prefix.into())), Part::Plain(Operand::Field(field.into()))])
    }

    /// The pieces, in order.
    pub fn parts(&self) -> &[Part] {
        &self.0
    }

    /// Whether the template names `request.body`, as a signature does.
    pub fn uses_body(&self) -> bool {
        let body = Operand::Request(Fact::Body);
        self.0.iter().any(|part| match part {
            Part::Plain(operand) => *operand == body,
            Part::Call(_, operands) => operands.contains(&body),
            Part::BasicCredentials => false,
        })
    }

    /// Whether the filled template depends only on the fields, and so is the same in every request.
    pub fn is_fixed(&self) -> bool {
        let is_fixed = |operand: &Operand| !matches!(operand, Operand::Request(_));
        self.0.iter().all(|part| match part {
            Part::Plain(operand) => is_fixed(operand),
            Part::Call(helper, operands) => *helper == Helper::Base64 && operands.iter().all(is_fixed),
            Part::BasicCredentials => true,
        })
    }

    /// Returns the name of each field that the template uses.
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flat_map(|part| match part {
            Part::Plain(operand) => Vec::from_iter(operand.field()),
            Part::Call(_, arguments) => arguments.iter().filter_map(Operand::field).collect(),
            Part::BasicCredentials => vec!["username", "password"],
        })
    }

    /// Checks the signing helpers. The caller must not control all of the signed bytes, or the caller could
    /// get a signature for anything.
    pub(crate) fn check_signing(
        &self,
        is_secret: impl Fn(&str) -> bool,
        is_empty: impl Fn(&str) -> bool,
    ) -> Result<(), String> {
        let is_key = |operand: &Operand| operand.field().is_some_and(&is_secret);
        let is_fixed = |operand: &Operand| match operand {
            Operand::Literal(text) => !text.is_empty(),
            Operand::Field(name) => !is_empty(name),
            Operand::Request(fact) => matches!(fact, Fact::Url | Fact::Timestamp),
        };
        for part in &self.0 {
            let Part::Call(helper, arguments) = part else { continue };
            let reason = match (helper, &arguments[..]) {
                (Helper::HmacSha256 | Helper::HmacSha256B64, [key, ..]) if !is_key(key) => {
                    "takes its key first; name a field of [secrets] there"
                }
                (Helper::HmacSha256 | Helper::HmacSha256B64, [_, message @ ..])
                    if !message.iter().any(is_fixed) =>
                {
                    "would sign only what the caller chooses; let it cover `request.timestamp`, `request.url` or a text of yours"
                }
                (Helper::CdpJwt, [name, key]) if name.field().is_none() || !is_key(key) => {
                    "takes two fields: the key's name, and then the key from [secrets]"
                }
                _ => continue,
            };
            return Err(format!("`{helper}` {reason}"));
        }
        Ok(())
    }
}

impl Part {
    pub(crate) fn literal(&self) -> Option<&str> {
        if let Self::Plain(Operand::Literal(text)) = self { Some(text) } else { None }
    }
}

impl Operand {
    fn field(&self) -> Option<&str> {
        if let Self::Field(name) = self { Some(name) } else { None }
    }
}

impl FromStr for Template {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.chars().any(char::is_control) {
            return Err("a template is one line of text; take out the line break or control character".into());
        }
        let literal = |text: &str| (!text.is_empty()).then(|| Part::Plain(Operand::Literal(text.into())));
        let (mut parts, mut rest) = (Vec::new(), text);
        while let Some((before, after)) = rest.split_once("{{") {
            rest = after;
            parts.extend(literal(before));
            parts.push(placeholder(&mut rest)?);
            if !take(&mut rest, "}}") {
                return Err("a `{{` is never closed; end it with `}}` after one field, text or helper".into());
            }
        }
        parts.extend(literal(rest));
        Ok(Self(parts))
    }
}

fn take(rest: &mut &str, mark: &str) -> bool {
    rest.trim_start().strip_prefix(mark).map(|after| *rest = after).is_some()
}

fn word<'a>(rest: &mut &'a str) -> &'a str {
    let text = rest.trim_start();
    let word;
    (word, *rest) = text
        .split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && !"_.".contains(c)).unwrap_or(text.len()));
    word
}

fn placeholder(rest: &mut &str) -> Result<Part, String> {
    let mut ahead = *rest;
    let name = word(&mut ahead);
    if !take(&mut ahead, "(") {
        return operand(rest).map(Part::Plain);
    }
    *rest = ahead;
    let Some((_, helper, arity)) = HELPERS.iter().find(|(known, ..)| *known == name) else {
        return Err(format!(
            "there is no such helper; {}",
            did_you_mean(name, HELPERS.iter().map(|entry| entry.0))
        ));
    };
    let mut arguments = Vec::new();
    while !take(rest, ")") {
        if !arguments.is_empty() && !take(rest, ",") {
            return Err(match rest.trim_start().starts_with('(') {
                true => "a helper cannot be an argument; for the time, write `request.timestamp`".into(),
                false => format!("put commas between the arguments of `{name}`, and end them with `)`"),
            });
        }
        arguments.push(operand(rest)?);
    }
    if !arity.contains(&arguments.len()) {
        let more = if arity.start() == arity.end() { String::new() } else { format!(" to {}", arity.end()) };
        return Err(format!("`{name}` takes {}{more} arguments", arity.start()));
    }
    Ok(Part::Call(*helper, arguments))
}

/// What was written is not quoted in an error: it may be a secret that was pasted in a field's place.
fn operand(rest: &mut &str) -> Result<Operand, String> {
    let start = rest.trim_start();
    if let Some(quote) = start.chars().next().filter(|first| QUOTES.contains(first)) {
        let text;
        (text, *rest) = start[1..]
            .split_once(quote)
            .ok_or("a quote is never closed; end the text with the same kind of quote")?;
        return Ok(Operand::Literal(text.into()));
    }
    match word(rest) {
        name if is_field_name(name) => Ok(Operand::Field(name.into())),
        name if name.starts_with("request.") => {
            let fact = FACTS.iter().find(|(known, _)| *known == name).map(|(_, fact)| Operand::Request(*fact));
            fact.ok_or_else(|| format!("a request has no such part; {}", did_you_mean(name, FACTS.map(|entry| entry.0))))
        }
        _ => Err("between `{{` and `}}` write the name of a field from [secrets] or [values], as in {{token}}, or a 'quoted text'".into()),
    }
}

impl fmt::Display for Helper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        HELPERS.iter().filter(|(_, helper, _)| helper == self).try_for_each(|(name, ..)| f.write_str(name))
    }
}

/// Displays the operand as it is written between the braces.
impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Literal(text) if text.contains('\'') => write!(f, "\"{text}\""),
            Self::Literal(text) => write!(f, "'{text}'"),
            Self::Field(name) => f.write_str(name),
            Self::Request(fact) => {
                FACTS.iter().filter(|entry| entry.1 == *fact).try_for_each(|(name, _)| f.write_str(name))
            }
        }
    }
}

pub(crate) fn is_field_name(name: &str) -> bool {
    let plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
    (1..=40).contains(&name.len()) && name.bytes().all(plain)
}
