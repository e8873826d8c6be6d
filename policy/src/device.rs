//! `[[device]]`: a machine on the local network that is trusted by a pinned certificate (LEGATE-SEC-014).

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::str::FromStr;

use legate_allowlist::{AddressClass, Origin};
use legate_dial::Pin;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::toml_reader::{ParseError, Text, WithLine, from_text};

from_text!(DevicePattern, DeviceAddress, PinSource);

/// Embedded servers often fail under more than a few calls at once.
const DEFAULT_CONCURRENCY: u32 = 2;
const DEFAULT_PORT: u32 = 443;
const MAX_DEVICES: usize = 10_000;

/// A device on the local network, which the agent trusts by a pinned certificate. A device needs no allow
/// rule, but deny rules still apply. Only a connection that names the device can reach it. An allowlist holds
/// at most 10,000 devices.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct DeviceEntry {
    /// The device's unique name: up to 63 letters, digits, `-`, `.` and `_`. The pin belongs to the name, so
    /// a device that moves to another address keeps its pin.
    name: Text<DeviceName>,
    /// The device's IP address, which must not be a public address.
    address: DeviceAddress,
    /// The device's port. The agent always uses TLS.
    #[schemars(extend("default" = DEFAULT_PORT))]
    port: Option<u32>,
    /// The certificate that the device must present. Write `"sha256:HEX"` for the fingerprint of the
    /// certificate, or `"spki-sha256:HEX"` for the fingerprint of its public key. With `"first-use"`, the
    /// agent trusts the certificate that it sees at the first contact.
    pin: PinSource,
    /// How many calls the agent sends to the device at the same time. Further calls to this device wait, but
    /// do not delay calls to other targets.
    #[schemars(extend("default" = DEFAULT_CONCURRENCY))]
    concurrency: Option<NonZeroU32>,
}

/// Where a device's pin comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PinSource {
    /// The agent records the pin at the first contact, and keeps it in the state directory.
    FirstUse,
    /// The allowlist states the pin.
    Explicit(Pin),
}

impl FromStr for PinSource {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("first-use") {
            return Ok(Self::FirstUse);
        }
        text.parse().map(Self::Explicit).map_err(|why| format!("{why}; or write \"first-use\""))
    }
}

impl std::fmt::Display for PinSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::FirstUse => f.write_str("first-use"),
            Self::Explicit(pin) => write!(f, "{pin}"),
        }
    }
}

/// One entry of `[[device]]`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Device {
    /// The name that connections and jobs use. The pin belongs to the name, not to the address.
    pub name: String,
    /// Where the entry starts in its file.
    pub line: usize,
    /// The `https://` origin with the device's address and port.
    pub origin: Origin,
    /// Where the pin comes from.
    pub pin: PinSource,
    /// How many calls the device gets at the same time.
    pub concurrency: u32,
}

/// The devices of an allowlist, by name.
#[derive(Clone, Debug, Default)]
pub struct Devices(BTreeMap<String, Device>);

impl Devices {
    pub(crate) fn new(entries: Vec<WithLine<DeviceEntry>>) -> Result<Self, ParseError> {
        let (mut devices, mut lines_by_origin) = (BTreeMap::new(), HashMap::new());
        for WithLine { line, value: entry } in entries {
            let refuse = |message: String| ParseError::at(line, message);
            if devices.len() == MAX_DEVICES {
                return Err(refuse(format!(
                    "an allowlist holds at most {MAX_DEVICES} devices; give the rest to another agent"
                )));
            }
            let port = u16::try_from(entry.port.unwrap_or(DEFAULT_PORT)).unwrap_or(0);
            let origin = entry.address.origin(port).map_err(|why| refuse(why.into()))?;
            if let Some(earlier) = lines_by_origin.insert(origin.clone(), line) {
                return Err(refuse(format!(
                    "the device on line {earlier} has the same address and port; correct one of them"
                )));
            }
            let (name, concurrency) =
                (entry.name.0.0, entry.concurrency.map_or(DEFAULT_CONCURRENCY, NonZeroU32::get));
            if let Some(earlier) =
                devices.insert(name.clone(), Device { name, line, origin, pin: entry.pin, concurrency })
            {
                return Err(refuse(format!(
                    "the device on line {} is also named `{}`; rename one",
                    earlier.line, earlier.name
                )));
            }
        }
        Ok(Self(devices))
    }

    /// Returns the device with this name.
    pub fn get(&self, name: &str) -> Option<&Device> {
        self.0.get(name)
    }

    /// Returns every device, in order of name.
    pub fn iter(&self) -> impl Iterator<Item = &Device> {
        self.0.values()
    }
}

/// An IP address that is not public, and that some rule could open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceAddress(IpAddr);

impl DeviceAddress {
    /// Returns the origin of a device at this address and `port`.
    pub fn origin(self, port: u16) -> Result<Origin, &'static str> {
        format!("https://{}", SocketAddr::new(self.0, port))
            .parse()
            .map_err(|_| "a port is a number from 1 to 65535")
    }
}

impl FromStr for DeviceAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let address: IpAddr = text.parse().map_err(
            |_| "write one IP address, such as 192.168.50.2, with no name, port, prefix or leading zero",
        )?;
        match AddressClass::of(address) {
            AddressClass::Private | AddressClass::Loopback => Ok(Self(address.to_canonical())),
            AddressClass::Public => Err(
                "a device has an address that is not public; for a public address, write an [[allow]] rule",
            ),
            AddressClass::Forbidden => Err(
                "no rule can open a link-local, metadata, multicast or unspecified address; give the device another address",
            ),
        }
    }
}

/// 1 to 63 lower-case letters, digits, dashes, dots and underscores.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceName(String);

impl DeviceName {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for DeviceName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
        let valid = text.len() <= 63
            && text.starts_with(|first: char| first.is_ascii_alphanumeric())
            && text.bytes().all(plain);
        valid
            .then(|| Self(text.to_lowercase()))
            .ok_or("a device's name is 1 to 63 letters, digits, dashes, dots and underscores")
    }
}

/// An entry of a connection's `devices`: a device's name, or a prefix followed by `*`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DevicePattern(String);

impl DevicePattern {
    pub(crate) fn matches(&self, name: &str) -> bool {
        self.0.strip_suffix('*').map_or(self.0 == name, |start| name.starts_with(start))
    }

    /// Returns whether this pattern matches every name that `other` matches.
    pub fn covers(&self, other: &Self) -> bool {
        // A final `*` in the other is matched only by a final `*` here.
        self.matches(&other.0)
    }
}

impl std::fmt::Display for DevicePattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl FromStr for DevicePattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_valid = text == "*" || text.strip_suffix('*').unwrap_or(text).parse::<DeviceName>().is_ok();
        is_valid
            .then(|| Self(text.to_lowercase()))
            .ok_or("write a device's name, or the start of several and a final `*`, as in \"idrac-*\"")
    }
}
