//! Sizes, periods, rates, dates and names as they are written in the files.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::reading::from_text;

from_text!(ByteSize, Period, LongPeriod, Rate, Moment);

/// A whole number above zero, times one of `units`.
fn scaled(text: &str, units: &[(&str, u64)]) -> Option<u64> {
    let digits = text.find(|character: char| !character.is_ascii_digit()).unwrap_or(text.len());
    let (number, unit) = text.split_at(digits);
    let (_, scale) = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()))?;
    number.parse::<u64>().ok()?.checked_mul(*scale).filter(|&total| total > 0)
}

/// A number of bytes: `65536`, `"256KiB"` or `"8MiB"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteSize(pub usize);

impl FromStr for ByteSize {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let units = [("", 1), ("B", 1), ("KiB", 1 << 10), ("MiB", 1 << 20), ("GiB", 1 << 30)];
        let bytes = scaled(text, &units).and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or("write a size above zero, such as 65536, \"256KiB\" or \"8MiB\"")
    }
}

/// A length of time: `"500ms"`, `"30s"`, `"5m"`, `"12h"` or `"7d"`, up to a year.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Period(pub Duration);

impl Period {
    const DAY_MS: u64 = 86_400_000;
    const UNITS: [(&str, u64); 5] =
        [("d", Self::DAY_MS), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];
}

impl FromStr for Period {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let millis = scaled(text, &Self::UNITS).filter(|&millis| millis <= 366 * Self::DAY_MS);
        millis
            .map(Duration::from_millis)
            .map(Self)
            .ok_or("write a time with its unit, such as \"30s\", \"5m\" or \"12h\", up to a year")
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let millis = self.0.as_millis();
        let whole = Self::UNITS.into_iter().find(|&(_, scale)| millis.is_multiple_of(scale.into()));
        let (unit, scale) = whole.unwrap_or(("ms", 1));
        write!(f, "{}{unit}", millis / u128::from(scale))
    }
}

/// A length of time that may be many years, such as `"400d"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LongPeriod(pub Duration);

impl FromStr for LongPeriod {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // "6m" could be meant as six months, and would then delete what should be kept.
        let units: Vec<_> = Period::UNITS.into_iter().filter(|(unit, _)| *unit != "m").collect();
        let millis = scaled(text, &units).ok_or("write a number of days, such as \"400d\"")?;
        Ok(Self(Duration::from_millis(millis)))
    }
}

/// At most so many calls in any window of a given length: `"60/1m"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rate {
    /// How many.
    pub calls: u32,
    /// In how long.
    pub window: Period,
}

impl FromStr for Rate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (calls, window) = text.split_once('/')?;
            let calls = calls.trim().parse().ok().filter(|calls| (1..=100_000).contains(calls))?;
            let window = window.trim();
            let bare_unit =
                || format!("1{window}").parse().ok().filter(|_| window.starts_with(char::is_alphabetic));
            Some(Self { calls, window: window.parse().ok().or_else(bare_unit)? })
        };
        parse().ok_or("write 1 to 100000 calls, a slash and a time, such as \"60/1m\"")
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.calls, self.window)
    }
}

/// A point in time: a date, which means the start of that day in UTC, or a time with its offset.
#[derive(Clone, Copy, Debug)]
pub struct Moment(pub Timestamp);

impl FromStr for Moment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let start_of_day =
            || Some(Date::strptime("%Y-%m-%d", text).ok()?.to_zoned(TimeZone::UTC).ok()?.timestamp());
        let moment = text.parse().ok().or_else(|| start_of_day().filter(|_| text.len() == 10));
        moment.map(Self).ok_or(
            "write a date, such as 2027-01-31, or a time with its offset, such as 2027-01-31T18:00:00Z",
        )
    }
}

/// Whether `name` may name a connection or a store.
pub fn is_name(name: &str) -> bool {
    let plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    (1..=40).contains(&name.len()) && !name.starts_with('-') && name.bytes().all(plain)
}

pub const NAME_RULE: &str = "1 to 40 lower-case letters, digits and dashes, not starting with a dash";
