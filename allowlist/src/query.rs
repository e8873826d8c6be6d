//! A request's query, and the keys that a server might find in it.
//!
//! LEGATE-SEC-004: the query is never re-encoded, and cannot change the method that was checked.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use crate::error::UrlError;
use crate::escapes::{decode_fully, escape};
use crate::request::RequestUrl;

/// What follows the `?`, exactly as it will be sent. `Debug` hides it, since it may be sensitive.
#[derive(Clone, PartialEq, Eq)]
pub struct Query(Box<str>);

impl Query {
    /// The text for the request line, without the `?`.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Every key that some server might see, decoded. Some split at `;` as well as at `&`, so `a=1;b=2`
    /// has the keys `a` and `b`.
    pub fn keys(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.0.split('&').flat_map(keys_of_pair)
    }

    /// The query without each `&`-separated pair that holds an unwanted key; the rest is byte for byte.
    pub fn without(&self, unwanted: impl Fn(&str) -> bool) -> String {
        let kept = self.0.split('&').filter(|pair| !keys_of_pair(pair).any(|key| unwanted(&key)));
        kept.collect::<Vec<_>>().join("&")
    }

    /// Whether some server would take `key` for `name`, or let it add to `name`. Many ignore case; PHP skips
    /// leading spaces, stops at NUL and reads `.` and a space as `_`; Rack and qs unwrap brackets.
    pub fn may_read_as(key: &str, name: &str) -> bool {
        // A key under too many layers to read is assumed to hide it.
        let Some(decoded) = decode_fully(key.as_bytes()) else { return true };
        let words = |text: &str| -> Vec<String> {
            let pieces = text.split('\0').next().unwrap_or_default().split(['[', ']']).map(str::trim);
            pieces
                .filter(|word| !word.is_empty())
                .map(|word| word.to_lowercase().replace(['.', ' '], "_"))
                .collect()
        };
        let (key, name) = (words(&String::from_utf8_lossy(&decoded)), words(name));
        !key.is_empty() && (key.starts_with(&name) || name.starts_with(&key))
    }

    pub(crate) fn new(written: &str) -> Result<Self, UrlError> {
        let query = Self(escape(written));
        if query.keys().any(|key| overrides_method(&key)) { Err(UrlError::MethodOverride) } else { Ok(query) }
    }
}

fn keys_of_pair(pair: &str) -> impl Iterator<Item = Cow<'_, str>> {
    let unsplit = Some(key_of(pair)).filter(|key| key.contains(';'));
    let split = pair.split(';').filter(|piece| !piece.is_empty()).map(key_of);
    unsplit.into_iter().chain(split).map(decode_key)
}

fn key_of(pair: &str) -> &str {
    pair.split_once('=').map_or(pair, |(key, _)| key)
}

fn decode_key(key: &str) -> Cow<'_, str> {
    if key.contains('+') {
        Cow::Owned(percent_decode_str(&key.replace('+', " ")).decode_utf8_lossy().into_owned())
    } else {
        percent_decode_str(key).decode_utf8_lossy()
    }
}

fn overrides_method(key: &str) -> bool {
    Query::may_read_as(key, "_method")
}

impl FromStr for Query {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        RequestUrl::check_characters(text)?;
        Self::new(text)
    }
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Query(..)")
    }
}
