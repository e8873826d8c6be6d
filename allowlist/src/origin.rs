//! An origin is the scheme, host and port that a request goes to.
//!
//! LEGATE-SEC-003: one function splits the authority of a URL, both for jobs and for the admin's files.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;

use crate::error::{ParseError, UrlError, parse_error};
use crate::host::Host;
use crate::port::parse_port;

/// `http`, `https` or `tcp`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scheme {
    /// HTTP without TLS.
    Http,
    /// HTTP over TLS.
    Https,
    /// A protocol other than HTTP, whose requests have no method and no path. No secret is sent on it without
    /// TLS.
    Tcp,
}

impl Scheme {
    fn read(text: &str) -> Option<Self> {
        [Self::Https, Self::Http, Self::Tcp]
            .into_iter()
            .find(|scheme| scheme.as_str().eq_ignore_ascii_case(text))
    }

    fn as_str(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Https => "https",
            Self::Tcp => "tcp",
        }
    }

    fn default_port(self) -> Option<u16> {
        match self {
            Self::Http => Some(80),
            Self::Https => Some(443),
            Self::Tcp => None,
        }
    }
}

impl FromStr for Scheme {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        Self::read(text)
            .ok_or_else(|| parse_error!("`{text}` is not a supported scheme; write `https` or `http`"))
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// `https://host[:port]`. An origin is normalised, so two variants of the same origin are equal. It is cheap
/// to clone.
#[derive(Clone, PartialEq, Eq)]
pub struct Origin(Arc<Parts>);

#[derive(PartialEq, Eq)]
struct Parts {
    scheme: Scheme,
    host: Host,
    port: u16,
    /// The whole origin. Every job needs this text, for its `Host` header and its audit line.
    text: Box<str>,
}

impl Hash for Origin {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.text.hash(hasher);
    }
}

impl Origin {
    fn new(scheme: Scheme, host: Host, port: u16) -> Self {
        let (open, close) = if matches!(host, Host::Address(IpAddr::V6(_))) { ("[", "]") } else { ("", "") };
        let text = match Some(port) == scheme.default_port() {
            true => format!("{scheme}://{open}{host}{close}"),
            false => format!("{scheme}://{open}{host}{close}:{port}"),
        };
        Self(Parts { scheme, host, port, text: text.into() }.into())
    }

    /// The scheme.
    pub fn scheme(&self) -> Scheme {
        self.0.scheme
    }

    /// The host.
    pub fn host(&self) -> &Host {
        &self.0.host
    }

    /// The port that was written, or else the scheme's default port.
    pub fn port(&self) -> u16 {
        self.0.port
    }

    /// The whole origin, such as `https://api.corp.example:8443`.
    pub fn as_str(&self) -> &str {
        &self.0.text
    }

    /// The value of the `Host` header. An IPv6 address is in brackets, and a default port is left out.
    pub fn authority(&self) -> String {
        self.0.text[self.scheme().as_str().len() + "://".len()..].into()
    }

    /// Returns the same host and port with the `tcp` scheme.
    pub fn as_tcp(&self) -> Self {
        Self::new(Scheme::Tcp, self.host().clone(), self.port())
    }

    /// Splits an absolute URL into its origin and the rest. The rest is returned unchanged.
    pub(crate) fn split_from(url: &str) -> Result<(Self, &str), UrlError> {
        let (scheme, rest) = url.split_once("://").ok_or(UrlError::Form)?;
        let scheme = Scheme::read(scheme).ok_or(UrlError::Form)?;
        let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        if authority.contains('\\') {
            return Err(UrlError::Backslash);
        }
        if authority.contains('@') {
            return Err(UrlError::Userinfo);
        }
        let (host, port) = match authority.rsplit_once(':') {
            Some(parts) if !authority.ends_with(']') => parts,
            _ => (authority, ""),
        };
        let host = Host::from_url(host).ok_or(UrlError::Host)?;
        let port =
            if port.is_empty() { scheme.default_port() } else { parse_port(port) }.ok_or(UrlError::Port)?;
        Ok((Self::new(scheme, host, port), rest))
    }
}

impl FromStr for Origin {
    type Err = ParseError;

    /// Errors never quote the text, because a pasted URL may contain a password or a token.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        const EXAMPLE: &str = "`https://api.corp.example:8443`";
        let text = text.trim();
        Err(match Self::split_from(text) {
            Ok((origin, "" | "/")) => return Ok(origin),
            Ok((origin, _)) => parse_error!(
                "an origin has no path, query or fragment; write `{origin}`, and limit paths with `paths`"
            ),
            Err(UrlError::Form) => match Self::split_from(&format!("https://{text}")) {
                Ok((origin, _)) if !text.contains(":/") => {
                    parse_error!("an origin starts with its scheme; write `{origin}`")
                }
                _ => parse_error!(
                    "an origin starts with `https://`, `http://` or, for what is not HTTP, `tcp://`, as in {EXAMPLE}"
                ),
            },
            Err(UrlError::Host | UrlError::Port) if text.contains('*') => {
                parse_error!("an origin is exact and takes no wildcard; list each one, as in {EXAMPLE}")
            }
            Err(error) => parse_error!("{error}. An origin looks like {EXAMPLE}"),
        })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.text)
    }
}

impl fmt::Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Origin({self})")
    }
}
