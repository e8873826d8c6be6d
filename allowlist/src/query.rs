//! A request's query, and the keys that a server might find in it.
//!
//! LEGATE-SEC-004: the query is never re-encoded, and cannot change the method that was checked.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use crate::error::UrlError;
use crate::escapes::{check_characters, decode_fully, escape};

/// Keys that override the HTTP method. Most frameworks use `_method`. The other keys belong to Salesforce,
/// Google's APIs, ASP.NET MVC and Plack.
const OVERRIDE_KEYS: [&str; 5] =
    ["_method", "_httpmethod", "$httpmethod", "x-http-method-override", "x-tunneled-method"];

/// The text after the `?`, exactly as it will be sent. `Debug` hides the text, because it may be sensitive.
#[derive(Clone, PartialEq, Eq)]
pub struct Query(Box<str>);

impl Query {
    /// The text for the request line, without the `?`.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Every key that some server might see, decoded. Some servers split at `;` as well as at `&`, so
    /// `a=1;b=2` has the keys `a` and `b`.
    pub fn keys(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.0.split('&').flat_map(keys_of_pair)
    }

    /// Removes each `&`-separated pair that contains an unwanted key. The other pairs are kept byte for byte.
    pub fn without(&self, unwanted: impl Fn(&str) -> bool) -> String {
        let kept = self.0.split('&').filter(|pair| !keys_of_pair(pair).any(|key| unwanted(&key)));
        kept.collect::<Vec<_>>().join("&")
    }

    /// A shorthand for [`QueryKey::may_read_as`], for a key that is compared only once.
    pub fn may_read_as(key: &str, name: &str) -> bool {
        QueryKey::new(key).may_read_as(name)
    }

    pub(crate) fn new(written: &str) -> Result<Self, UrlError> {
        let query = Self(escape(written));
        if query.keys().any(|key| QueryKey::new(&key).overrides_method()) {
            Err(UrlError::MethodOverride)
        } else {
            Ok(query)
        }
    }
}

/// The key of a query or form field, decoded once for all the names that it is compared with.
pub struct QueryKey<'a> {
    /// `None` if the key has too many layers of escapes to decode. The key is then assumed to match every
    /// name.
    decoded: Option<Cow<'a, str>>,
}

impl<'a> QueryKey<'a> {
    /// Decodes every layer of percent escapes.
    pub fn new(key: &'a str) -> Self {
        if !key.contains('%') {
            return Self { decoded: Some(key.into()) };
        }
        let decoded = decode_fully(key.as_bytes());
        Self { decoded: decoded.map(|bytes| String::from_utf8_lossy(&bytes).into_owned().into()) }
    }

    /// Whether some server would treat this key as `name`, or as a part of `name`:
    ///
    /// - Many servers ignore case.
    /// - PHP skips leading spaces, stops at NUL, and reads `.` and a space as `_`.
    /// - Rack and qs unwrap brackets, so `name[]` adds to `name`.
    pub fn may_read_as(&self, name: &str) -> bool {
        let Some(key) = &self.decoded else { return true };
        let mut words_of_key = words(key).peekable();
        words_of_key.peek().is_some()
            && words_of_key.zip(words(name)).all(|(one, other)| fold(one).eq(fold(other)))
    }

    /// Whether some framework would take the method from a field with this key.
    pub fn overrides_method(&self) -> bool {
        let Some(key) = &self.decoded else { return true };
        // A body can have millions of keys, so lengths are compared first. This is safe because no override
        // key is shorter than `_method`, and no non-ASCII character folds to a letter of an override key.
        key.len() >= "_method".len()
            && words(key).next().is_some_and(|word| {
                OVERRIDE_KEYS.iter().any(|name| name.len() == word.len() && fold(word).eq(name.chars()))
            })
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

fn words(key: &str) -> impl Iterator<Item = &str> {
    let pieces = key.split('\0').next().unwrap_or_default().split(['[', ']']);
    pieces.map(str::trim).filter(|word| !word.is_empty())
}

fn fold(word: &str) -> impl Iterator<Item = char> {
    word.chars().flat_map(char::to_lowercase).map(|c| if matches!(c, '.' | ' ') { '_' } else { c })
}

impl FromStr for Query {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        check_characters(text)?;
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
