//! The hours of the day during which a standing approval does not apply.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::Time;
use jiff::tz::TimeZone;

use crate::toml_reader::from_text;

from_text!(QuietHours);

/// A daily time range, such as `"22:00-07:00 Europe/Berlin"`.
#[derive(Debug, PartialEq, Eq)]
pub struct QuietHours {
    from: Time,
    until: Time,
    zone: TimeZone,
}

impl QuietHours {
    pub(super) fn cover(&self, moment: Timestamp) -> bool {
        let time = self.zone.to_datetime(moment).time();
        if self.from < self.until {
            self.from <= time && time < self.until
        } else {
            self.from <= time || time < self.until
        }
    }
}

impl FromStr for QuietHours {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (hours, zone) = text.rsplit_once(' ')?;
            let (from, until) = hours.split_once(['-', '–'])?;
            let time = |text: &str| Time::strptime("%H:%M", text.trim().replace("24:00", "00:00")).ok();
            Some(Self { from: time(from)?, until: time(until)?, zone: TimeZone::get(zone).ok()? })
        };
        let hours = parse().filter(|hours| hours.from != hours.until);
        hours.ok_or("write two different times and a time zone, such as \"22:00-07:00 Europe/Berlin\" or \"18:00-08:00 UTC\"")
    }
}

impl fmt::Display for QuietHours {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [from, until] = [self.from, self.until].map(|time| time.strftime("%H:%M"));
        write!(f, "{from}-{until} {}", self.zone.iana_name().unwrap_or("UTC"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_follow_the_zones_clock_across_midnight_and_summer_time() {
        let covers =
            |hours: &str, moment: &str| hours.parse::<QuietHours>().unwrap().cover(moment.parse().unwrap());
        let night = |moment| covers("22:00 - 7:00 Europe/Berlin", moment);
        assert_eq!(["2027-01-01T20:59:59Z", "2027-01-01T21:00:00Z"].map(night), [false, true]);
        assert_eq!(["2027-01-02T05:59:59Z", "2027-01-02T06:00:00Z"].map(night), [true, false]);
        assert_eq!(["2027-07-01T20:00:00Z", "2027-07-02T05:00:00Z"].map(night), [true, false]);
        assert!(
            covers("12:00-24:00 UTC", "2027-01-01T23:59:00Z")
                && !covers("12:00-13:00 UTC", "2027-01-01T13:00:00Z")
        );
        for wrong in ["22:00-07:00", "22:00-22:00 UTC", "10pm-7am UTC", "22:00-07:00 Mars/Olympus"] {
            assert!(wrong.parse::<QuietHours>().is_err(), "{wrong}");
        }
    }
}
