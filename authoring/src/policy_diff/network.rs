//! Compares the rules and the devices of two allowlists.

use std::collections::HashMap;
use std::fmt::Display;

use jiff::Timestamp;
use legate_allowlist::RuleSpec;
use legate_policy::Policy;

use super::{Ability, Area, Found};
use crate::connection_review::list;

pub(super) fn compare(new: &Policy, old: &Policy, abilities: &mut Vec<Ability>) {
    let (old_rules, _) = old.allowlist().specs();
    let old_expiries: HashMap<_, _> =
        old_rules.iter().filter_map(|rule| Some((&rule.name, expiry_of(rule)?))).collect();
    for rule in new.allowlist().allows_beyond(old.allowlist()) {
        let mut detail = describe_rule(&rule);
        // Without the other date, an earlier expiry would read as if the whole rule had been removed.
        if let Some(&end) = old_expiries.get(&rule.name).filter(|&&end| Some(end) != expiry_of(&rule)) {
            detail += &format!("; the other policy has this rule until {end}");
        }
        Found { source: format!("allow rule {}", rule.name), abilities }.add(
            Area::Reach,
            "connect to",
            detail,
        );
    }
    for rule in old.allowlist().denies_beyond(new.allowlist()) {
        let found = &mut Found { source: format!("deny rule {}", rule.name), abilities };
        found.add(Area::Reach, "reach, where an allow rule covers it", describe_rule(&rule));
    }
    for device in new.devices().iter() {
        let found = &mut Found { source: format!("device {}", device.name), abilities };
        match old.devices().get(&device.name).filter(|before| before.origin == device.origin) {
            None => found.add(Area::Reach, "reach the device at", &device.origin),
            Some(before) if before.pin != device.pin => {
                found.add(Area::Reach, "reach whichever device has the pin", device.pin);
            }
            Some(before) => {
                let limits = [device, before].map(|device| Some(device.concurrency));
                found.add_raised((Area::Reach, "make more calls"), "concurrency", limits, PartialOrd::gt);
            }
        }
    }
    // While an origin is a device, only its pin can vouch for it.
    for connection in new.connections() {
        let token_url = connection.credential.flow.token_url().map(|url| &url.origin);
        let origins = connection.origins.iter().chain(token_url);
        let unpinned = origins.filter(|origin| {
            old.rules().device_at(origin).is_some() && new.rules().device_at(origin).is_none()
        });
        Found { source: format!("connection {}", connection.name), abilities }.add_each(
            Area::Reach,
            "reach, without a pin",
            unpinned,
        );
    }
}

pub(crate) fn expiry_of(rule: &RuleSpec) -> Option<Timestamp> {
    rule.expires.and_then(|time| Timestamp::try_from(time).ok())
}

/// Describes what a rule matches, on one line.
pub(crate) fn describe_rule(rule: &RuleSpec) -> String {
    fn or<T: Display>(entries: Option<&Vec<T>>, otherwise: &str) -> String {
        entries.map_or_else(|| otherwise.into(), list)
    }
    let targets = match (&rule.hosts, &rule.networks) {
        (Some(hosts), Some(networks)) => format!("{} within {}", list(hosts), list(networks)),
        (hosts, networks) => or(hosts.as_ref(), &or(networks.as_ref(), "")),
    };
    let ports = format!("port {}", or(rule.ports.as_ref(), "")).replace("port 1-65535", "every port");
    let requests =
        format!("{} on {}", or(rule.methods.as_ref(), "every method"), or(rule.paths.as_ref(), "every path"));
    let expires = expiry_of(rule).map(|time| format!("until {time}"));
    let flags = [(rule.plain_http, "plain HTTP too"), (rule.via_proxy, "through the proxy")];
    let flags = flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, text)| text.to_owned());
    Vec::from_iter([targets, ports, requests].into_iter().chain(flags).chain(expires)).join("; ")
}
