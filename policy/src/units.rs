//! Sizes, periods, rates, dates and names as they are written in the files.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::toml_reader::from_text;

from_text!(ByteRate, ByteSize, Period, LongPeriod, Rate, Moment);

/// Serializes each named type as it is written in a file. The schemas get their defaults this way.
macro_rules! to_text {
    ($($type:ty),*) => {$(
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    )*};
}

to_text!(ByteSize, Period, LongPeriod);

/// Parses a whole number above zero, and multiplies it by the scale of its unit.
fn scaled(text: &str, units: &[(&str, u64)]) -> Option<u64> {
    let digits = text.find(|character: char| !character.is_ascii_digit()).unwrap_or(text.len());
    let (number, unit) = text.split_at(digits);
    let (_, scale) = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()))?;
    number.parse::<u64>().ok()?.checked_mul(*scale).filter(|&total| total > 0)
}

/// Writes `total` in the first of `units` that divides it evenly.
fn write_scaled<'a>(
    f: &mut fmt::Formatter<'_>,
    total: u128,
    units: impl IntoIterator<Item = (&'a str, u64)>,
) -> fmt::Result {
    let (unit, scale) =
        units.into_iter().find(|&(_, scale)| total.is_multiple_of(scale.into())).unwrap_or(("", 1));
    write!(f, "{}{unit}", total / u128::from(scale))
}

/// A number of bytes: `65536`, `"256KiB"` or `"8MiB"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteSize(pub usize);

impl ByteSize {
    const UNITS: [(&str, u64); 5] = [("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10), ("B", 1), ("", 1)];
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_scaled(f, self.0 as u128, Self::UNITS)
    }
}

impl FromStr for ByteSize {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = scaled(text, &Self::UNITS).and_then(|bytes| bytes.try_into().ok());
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
        write_scaled(f, self.0.as_millis(), Self::UNITS)
    }
}

/// A length of time that may be many years, such as `"400d"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LongPeriod(pub Duration);

impl LongPeriod {
    /// Minutes are left out. An admin could mean "6m" as six months, and would then lose evidence too early.
    fn units() -> impl Iterator<Item = (&'static str, u64)> {
        Period::UNITS.into_iter().filter(|(unit, _)| *unit != "m")
    }
}

impl fmt::Display for LongPeriod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_scaled(f, self.0.as_millis(), Self::units())
    }
}

impl FromStr for LongPeriod {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let units = Vec::from_iter(Self::units());
        let millis = scaled(text, &units).ok_or("write a number of days, such as \"400d\"")?;
        Ok(Self(Duration::from_millis(millis)))
    }
}

/// A rate limit, such as `"60/1m"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rate {
    /// The most calls that one window may hold.
    pub calls: u32,
    /// The length of the rolling window.
    pub window: Period,
}

impl FromStr for Rate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (calls, window) = text.split_once('/')?;
            let calls = calls.trim().parse().ok().filter(|calls| (1..=100_000).contains(calls))?;
            Some(Self { calls, window: parse_window(window)? })
        };
        parse().ok_or("write 1 to 100000 calls, a slash and a time, such as \"60/1m\"")
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.calls, self.window)
    }
}

/// Parses the window of a rate. A bare unit, as in `"60/m"`, stands for one of that unit.
fn parse_window(window: &str) -> Option<Period> {
    let window = window.trim();
    let bare_unit = || format!("1{window}").parse().ok().filter(|_| window.starts_with(char::is_alphabetic));
    window.parse().ok().or_else(bare_unit)
}

/// A limit on bytes, such as `"1GiB/1d"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ByteRate {
    /// The most bytes that one window may hold.
    pub bytes: ByteSize,
    /// The length of the rolling window.
    pub window: Period,
}

impl FromStr for ByteRate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (bytes, window) = text.split_once('/')?;
            Some(Self { bytes: bytes.trim().parse().ok()?, window: parse_window(window)? })
        };
        parse().ok_or("write a whole number of B, KiB, MiB or GiB, a slash and a time, such as \"1GiB/1d\"")
    }
}

impl fmt::Display for ByteRate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.bytes, self.window)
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

/// Describes the names that [`is_name`] accepts, for error messages.
pub const NAME_RULE: &str = "1 to 40 lower-case letters, digits and dashes, not starting with a dash";
