//! The content of `allowlist.toml`, and its verdict on a request without any DNS lookup.

use std::net::IpAddr;

use legate_allowlist::{Allowlist, Origin, Request, Verdict};

use crate::{Device, Devices};

/// The validated content of `allowlist.toml`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Rules {
    /// `[[allow]]` and `[[deny]]`.
    pub allowlist: Allowlist,
    /// `[[device]]`.
    pub devices: Devices,
}

impl Rules {
    /// The device that has this address and port.
    pub fn device_at(&self, origin: &Origin) -> Option<&Device> {
        origin.host().address()?;
        self.devices.iter().find(|device| device.origin == *origin)
    }
}

/// The allowlist's verdict on a request, with an explanation for the admin.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Judgement {
    /// Whether the request may go ahead.
    pub allowed: bool,
    /// The rule or device that decided, if one did.
    pub rule: Option<String>,
    /// The line of that rule or device.
    pub line: Option<usize>,
    /// The reason for the verdict, as text.
    pub reason: String,
    /// Whether the request is denied in a way that no allow rule can change.
    pub is_final: bool,
    /// Whether the request is denied only because its address is not known.
    pub needs_address: bool,
}

impl Judgement {
    /// Judges a request for `device`, or else as if the request's host resolved to `addresses`.
    ///
    /// If `addresses` is empty, a rule that has only `hosts` assumes that the name is public.
    pub fn offline(
        allowlist: &Allowlist,
        device: Option<&Device>,
        request: Request<'_>,
        addresses: &[IpAddr],
    ) -> Self {
        if let Some(device) = device {
            return allowlist
                .admit_device(request, &device.name)
                .map_or_else(Self::from, |_| Self::by_device(device));
        }
        if addresses.is_empty() && request.origin.host().address().is_none() {
            let verdict = allowlist.verdict(request, None);
            let needs_address = !verdict.is_allowed() && allowlist.refusal_before_lookup(request).is_none();
            return Self { needs_address, ..verdict.into() };
        }
        match allowlist.admit(request, addresses) {
            Ok(admitted) => allowlist.verdict(request, admitted.addresses().first().map(|to| to.ip())).into(),
            Err(denial) => denial.into(),
        }
    }

    fn by_device(Device { name, line, .. }: &Device) -> Self {
        let reason = format!(
            "allowed as the device `{name}` (line {line}), which is reached only through a connection that names it"
        );
        Self { allowed: true, rule: Some(name.clone()), line: Some(*line), reason, ..Self::default() }
    }
}

impl From<Verdict<'_>> for Judgement {
    fn from(verdict: Verdict<'_>) -> Self {
        Self {
            allowed: verdict.is_allowed(),
            rule: verdict.rule().map(str::to_owned),
            line: verdict.line(),
            reason: verdict.to_string(),
            is_final: verdict.is_final(),
            needs_address: false,
        }
    }
}
