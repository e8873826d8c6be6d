//! The URL that a job wrote, and the facts about a request that rules judge.
//!
//! LEGATE-SEC-004: the URL is split once, here, and the parts that are checked are the parts that are sent.
//! A general URL parser would resolve dot segments, turn backslashes and drop tabs on the way.

use std::fmt;
use std::str::FromStr;

use crate::error::UrlError;
use crate::method::Method;
use crate::origin::{Origin, Scheme};
use crate::path::Path;
use crate::query::Query;

const MAX_URL_BYTES: usize = 16 * 1024;

/// What rules judge, besides the address. `None` is an unknown fact: an allow rule that needs it does not
/// match, and a deny rule does.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// Where it goes.
    pub origin: &'a Origin,
    /// Its method, if it is HTTP.
    pub method: Option<Method>,
    /// Its path, if it is HTTP.
    pub path: Option<&'a Path>,
}

impl<'a> Request<'a> {
    /// For a `tcp` origin, the method and the path are left out.
    pub fn new(origin: &'a Origin, method: Method, path: &'a Path) -> Self {
        let is_http = origin.scheme() != Scheme::Tcp;
        Self { origin, method: is_http.then_some(method), path: is_http.then_some(path) }
    }
}

/// A job's URL: absolute, or starting with exactly one slash. `Display` shows the query; `Debug` does not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestUrl {
    origin: Option<Origin>,
    path: Path,
    query: Option<Query>,
}

impl RequestUrl {
    /// Reads a URL, refusing any that two servers could take to mean different places or methods.
    pub fn parse(text: &str) -> Result<Self, UrlError> {
        Self::check_characters(text)?;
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

    /// The path, which is `/` where none was written.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The query, if there is a `?`.
    pub fn query(&self) -> Option<&Query> {
        self.query.as_ref()
    }

    /// The checks that hold for a URL and for each of its parts.
    pub(crate) fn check_characters(text: &str) -> Result<(), UrlError> {
        if text.len() > MAX_URL_BYTES {
            Err(UrlError::TooLong)
        } else if text.contains(char::is_control) {
            Err(UrlError::ControlCharacter)
        } else if text.contains('#') {
            Err(UrlError::Fragment)
        } else {
            Ok(())
        }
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
