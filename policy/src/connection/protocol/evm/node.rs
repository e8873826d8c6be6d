//! One EVM node. An API key in the node's URL is a secret, and is sent to no other node.

use std::collections::BTreeMap;

use http::HeaderName;
use legate_allowlist::{Origin, PathPattern, RequestUrl, Scheme};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::connection::headers;
use crate::units::{NAME_RULE, is_name};
use crate::{Operand, Part, Template};

/// Replaces an API key wherever the URL is checked, logged or shown.
const KEY_PLACEHOLDER: &str = "REDACTED";
/// Providers' API keys are at least this long, and ordinary words in a path are shorter.
const MIN_KEY_LENGTH: usize = 24;

/// One node of the chain. A secret that a node names is sent to that node only.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NodeEntry {
    /// The name of the node in results: 1 to 40 lower-case letters, digits and dashes. The platform learns
    /// only this name, and never the node's address.
    name: String,
    /// The node's `https://` or `http://` URL. To put an API key in the path or query, write `{{field}}` with
    /// the name of a field under `[secrets]`. The API key may have only letters, digits and `-._~`. The agent
    /// puts the word `REDACTED` in place of the API key when it checks the URL against the allowlist, and in
    /// its log and audit log.
    url: String,
    /// Headers that are sent to this node only. Each value is a template that must use a field under
    /// `[secrets]`.
    #[serde(default)]
    headers: BTreeMap<String, Template>,
}

/// One node of a chain.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Node {
    /// The name of the node in results.
    pub name: String,
    /// The node's origin.
    pub origin: Origin,
    /// The whole URL, with a placeholder for each API key.
    pub url: String,
    /// The path and query to send. The template has only literal text and secret fields.
    pub target: Template,
    /// The headers that are sent to this node only.
    pub headers: Vec<(HeaderName, Template)>,
    pub(super) pattern: PathPattern,
}

impl NodeEntry {
    /// No error quotes the URL, which may hold a pasted key.
    pub(super) fn validate(self) -> Result<Node, String> {
        if !is_name(&self.name) {
            return Err(format!("a node's `name` is {NAME_RULE}"));
        }
        let error = |why: &dyn std::fmt::Display| format!("the node `{}`: {why}", self.name);
        let after_scheme = self.url.find("://").map_or(0, |at| at + 3);
        let (origin, target) = self.url.split_at(
            self.url[after_scheme..].find(['/', '?']).map_or(self.url.len(), |at| after_scheme + at),
        );
        let origin = origin.parse::<Origin>().ok().filter(|origin| origin.scheme() != Scheme::Tcp);
        let origin = origin.ok_or_else(|| {
            error(&"its `url` starts with https:// or http://, and a host with no {{field}} or password")
        })?;
        let target: Template =
            format!("/{}", target.strip_prefix('/').unwrap_or(target)).parse().map_err(|why| error(&why))?;

        let spell = |part: &Part| match part {
            Part::Plain(Operand::Literal(text)) if text.split(['/', '?', '&', '=']).any(looks_like_a_key) => {
                Err(error(
                    &"its `url` seems to hold a key; keep that in a store, and write {{field}} in its place",
                ))
            }
            Part::Plain(Operand::Literal(text)) => Ok(text.clone()),
            Part::Plain(Operand::Field(_)) => Ok(KEY_PLACEHOLDER.into()),
            _ => Err(error(&"only a plain {{field}} may stand in its `url`")),
        };
        let url = format!("{origin}{}", target.parts().iter().map(spell).collect::<Result<String, _>>()?);
        let pattern = PathPattern::only(RequestUrl::parse(&url).map_err(|why| error(&why))?.path())
            .ok_or_else(|| error(&"its path holds a wildcard"))?;
        let header = |(name, template): (String, Template)| match headers::injected(&name)
            .map_err(|why| error(&why))?
        {
            _ if template.fields().next().is_none() => {
                Err(error(&format!("its header `{name}` names no secret; put it under [headers]")))
            }
            name => Ok((name, template)),
        };
        let headers = self.headers.into_iter().map(header).collect::<Result<_, _>>()?;
        Ok(Node { name: self.name, origin, url, target, headers, pattern })
    }
}

fn looks_like_a_key(word: &str) -> bool {
    word.len() >= MIN_KEY_LENGTH
        && word.contains(|c: char| c.is_ascii_digit())
        && word.matches('-').count() < 5
}

impl Node {
    /// Returns whether the node's URL or one of its headers uses `field`.
    pub fn names(&self, field: &str) -> bool {
        self.templates().any(|(_, template)| template.fields().any(|named| named == field))
    }

    pub(super) fn templates(&self) -> impl Iterator<Item = (Origin, Template)> {
        self.headers
            .iter()
            .map(|(_, template)| template)
            .chain([&self.target])
            .map(|template| (self.origin.clone(), template.clone()))
    }
}
