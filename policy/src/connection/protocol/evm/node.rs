//! One node. A key in its URL is a secret, and goes to no other node.

use std::collections::BTreeMap;

use http::HeaderName;
use legate_allowlist::{Origin, PathPattern, RequestUrl, Scheme};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::connection::headers;
use crate::units::{NAME_RULE, is_name};
use crate::{Operand, Part, Template};

/// Stands for a key wherever the URL is judged, logged or shown.
const STAND_IN: &str = "REDACTED";
/// Providers' keys are longer, and no word in a path is.
const SHORTEST_KEY: usize = 24;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NodeEntry {
    /// What answers call it. The platform never learns its address.
    name: String,
    /// A {{field}} of [secrets] may stand in its path or query.
    url: String,
    /// Added for this node only.
    #[serde(default)]
    headers: BTreeMap<String, Template>,
}

/// One node of a chain.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Node {
    /// What answers call it.
    pub name: String,
    /// Where it is.
    pub origin: Origin,
    /// The whole URL, with a stand-in for each key.
    pub url: String,
    /// The path and query that are sent: only text and secret fields.
    pub target: Template,
    /// Added for this node only.
    pub headers: Vec<(HeaderName, Template)>,
    pub(super) pattern: PathPattern,
}

impl NodeEntry {
    /// No error quotes the URL, which may hold a pasted key.
    pub(super) fn validate(self) -> Result<Node, String> {
        if !is_name(&self.name) {
            return Err(format!("a node's `name` is {NAME_RULE}"));
        }
        let fault = |why: &dyn std::fmt::Display| format!("the node `{}`: {why}", self.name);
        let after_scheme = self.url.find("://").map_or(0, |at| at + 3);
        let (origin, target) = self.url.split_at(
            self.url[after_scheme..].find(['/', '?']).map_or(self.url.len(), |at| after_scheme + at),
        );
        let origin = origin.parse::<Origin>().ok().filter(|origin| origin.scheme() != Scheme::Tcp);
        let origin = origin.ok_or_else(|| {
            fault(&"its `url` starts with https:// or http://, and a host with no {{field}} or password")
        })?;
        let target: Template =
            format!("/{}", target.strip_prefix('/').unwrap_or(target)).parse().map_err(|why| fault(&why))?;

        let spell = |part: &Part| match part {
            Part::Plain(Operand::Literal(text)) if text.split(['/', '?', '&', '=']).any(looks_like_a_key) => {
                Err(fault(
                    &"its `url` seems to hold a key; keep that in a store, and write {{field}} in its place",
                ))
            }
            Part::Plain(Operand::Literal(text)) => Ok(text.clone()),
            Part::Plain(Operand::Field(_)) => Ok(STAND_IN.into()),
            _ => Err(fault(&"only a plain {{field}} may stand in its `url`")),
        };
        let url = format!("{origin}{}", target.parts().iter().map(spell).collect::<Result<String, _>>()?);
        let pattern = PathPattern::only(RequestUrl::parse(&url).map_err(|why| fault(&why))?.path())
            .ok_or_else(|| fault(&"its path holds a wildcard"))?;
        let header = |(name, template): (String, Template)| match headers::injected(&name)
            .map_err(|why| fault(&why))?
        {
            _ if template.fields().next().is_none() => {
                Err(fault(&format!("its header `{name}` names no secret; put it under [headers]")))
            }
            name => Ok((name, template)),
        };
        let headers = self.headers.into_iter().map(header).collect::<Result<_, _>>()?;
        Ok(Node { name: self.name, origin, url, target, headers, pattern })
    }
}

fn looks_like_a_key(word: &str) -> bool {
    word.len() >= SHORTEST_KEY && word.contains(|c: char| c.is_ascii_digit()) && word.matches('-').count() < 5
}

impl Node {
    /// Whether its URL or one of its headers holds `field`.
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
