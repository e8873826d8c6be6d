//! Ports and port ranges.

use std::fmt;
use std::str::FromStr;

use crate::error::{ParseError, parse_error};

/// One port, `443`, or an inclusive range, `9090-9099`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PortRange {
    first: u16,
    last: u16,
}

impl PortRange {
    pub(crate) const HTTP: Self = Self { first: 80, last: 80 };
    pub(crate) const HTTPS: Self = Self { first: 443, last: 443 };
    pub(crate) const ALL: Self = Self { first: 1, last: u16::MAX };

    pub(crate) fn contains(self, port: u16) -> bool {
        (self.first..=self.last).contains(&port)
    }

    pub(crate) fn covers(self, other: Self) -> bool {
        self.first <= other.first && other.last <= self.last
    }

    pub(crate) fn bounds(self) -> (u16, u16) {
        (self.first, self.last)
    }
}

impl FromStr for PortRange {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match (parse_port(first.trim()), parse_port(last.trim())) {
            (Some(first), Some(last)) if first <= last => Ok(Self { first, last }),
            (Some(first), Some(last)) => Err(parse_error!(
                "the range `{text}` runs backwards; put the lower port first: `{last}-{first}`"
            )),
            _ => Err(parse_error!(
                "`{text}` is not a port; write one number from 1 to 65535, or one range such as `9090-9099`"
            )),
        }
    }
}

impl fmt::Display for PortRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { first, last } = self;
        if first == last { write!(f, "{first}") } else { write!(f, "{first}-{last}") }
    }
}

pub(crate) fn parse_port(text: &str) -> Option<u16> {
    parse_digits(text).filter(|&port| port != 0)
}

/// Parses a number. Unlike `str::parse`, this refuses a leading sign.
pub(crate) fn parse_digits<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok().filter(|_| !text.starts_with(['+', '-']))
}
