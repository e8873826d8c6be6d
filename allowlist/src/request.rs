//! The URL that a job wrote, and the parts of a request that rules check.
//!
//! LEGATE-SEC-004: this module splits the URL once, and the parts that are checked are the parts that are
//! sent. A general URL parser would change the URL: it resolves dot segments, turns backslashes into slashes,
//! and drops tabs.

use std::fmt;
use std::str::FromStr;

use crate::error::UrlError;
use crate::escapes::check_characters;
use crate::method::Method;
use crate::origin::{Origin, Scheme};
use crate::path::Path;
use crate::query::Query;

/// The parts of a request that rules check, besides the address. `None` means that the part is unknown. An
/// allow rule that depends on an unknown part does not match, but a deny rule does.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// The origin that the request goes to.
    pub origin: &'a Origin,
    /// The method, if the request is HTTP.
    pub method: Option<Method>,
    /// The path, if the request is HTTP.
    pub path: Option<&'a Path>,
}

impl<'a> Request<'a> {
    /// For a `tcp` origin, the method and the path are left out.
    pub fn new(origin: &'a Origin, method: Method, path: &'a Path) -> Self {
        let is_http = origin.scheme() != Scheme::Tcp;
        Self { origin, method: is_http.then_some(method), path: is_http.then_some(path) }
    }
}

/// A job's URL, which is either absolute or starts with exactly one slash. `Display` shows the query, and
/// `Debug` hides it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestUrl {
    origin: Option<Origin>,
    path: Path,
    query: Option<Query>,
}

impl RequestUrl {
    /// Parses a URL. The URL is refused if two servers could disagree on its location or its method.
    pub fn parse(text: &str) -> Result<Self, UrlError> {
        check_characters(text)?;
        let (origin, target) = if text.starts_with('/') && !text.starts_with("//") {
            (None, text)
        } else {
            Origin::split_from(text).map(|(origin, target)| (Some(origin), target))?
        };
        let (path, query) =
            target.split_once('?').map_or((target, None), |(path, query)| (path, Some(query)));
        let path = Path::new(if path.is_empty() { "/" } else { path })?;
        let query = query.map(Query::new).transpose()?;
        Ok(Self { origin, path, query })
    }

    /// The origin, if the URL is absolute.
    pub fn origin(&self) -> Option<&Origin> {
        self.origin.as_ref()
    }

    /// The path. It is `/` if the URL has no path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The query, if there is a `?`.
    pub fn query(&self) -> Option<&Query> {
        self.query.as_ref()
    }
}

impl FromStr for RequestUrl {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        Self::parse(text)
    }
}

impl fmt::Display for RequestUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(origin) = &self.origin {
            write!(f, "{origin}")?;
        }
        write!(f, "{}", self.path)?;
        self.query.as_ref().map_or(Ok(()), |query| write!(f, "?{query}"))
    }
}
