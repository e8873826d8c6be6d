//! The label that replaces a masked value.
//!
//! A label is a keyed hash, so equal values get equal labels. There are few enough card numbers and phone numbers to
//! try them all, so the platform must never have the key.

use std::hash::Hasher;

use siphasher::sip::SipHasher24;

use super::{Mask, Pattern};

/// The key for labels.
#[derive(Clone, Copy)]
pub struct LabelKey([u8; 16]);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    BuiltIn(Mask),
    /// This holds an index into the masker's patterns.
    Pattern(u32),
    Address,
}

#[derive(Clone, Copy)]
pub(super) struct Label {
    pub(super) kind: Kind,
    pub(super) hash: u32,
}

impl LabelKey {
    /// Derives a key from a secret of any length.
    pub fn derive(secret: &[u8]) -> Self {
        let salt = aws_lc_rs::hmac::Key::new(aws_lc_rs::hmac::HMAC_SHA256, b"legate label key");
        let tag = aws_lc_rs::hmac::sign(&salt, secret);
        Self(std::array::from_fn(|index| tag.as_ref()[index]))
    }

    /// Different ways to write one value get the same label, such as a card number with and without spaces.
    pub(super) fn label(&self, kind: Kind, value: &[u8]) -> Label {
        let mut hasher = SipHasher24::new_with_key(&self.0);
        // Otherwise the label of a password that the platform chose would reveal a number with the same digits.
        hasher.write_u8(match kind {
            Kind::BuiltIn(mask) => mask as u8,
            Kind::Pattern(_) => b'p',
            Kind::Address => b'a',
        });
        match kind {
            Kind::Pattern(_) | Kind::BuiltIn(Mask::Credential) => hasher.write(value),
            Kind::Address | Kind::BuiltIn(Mask::Email) if !value.iter().any(u8::is_ascii_uppercase) => {
                hasher.write(value);
            }
            Kind::Address | Kind::BuiltIn(Mask::Email) => hasher.write(&value.to_ascii_lowercase()),
            Kind::BuiltIn(mask) => {
                // An IBAN is the longest of these values, and has at most 34 characters.
                let (mut plain, mut length) = ([0; 34], 0);
                for (slot, byte) in
                    plain.iter_mut().zip(value.iter().filter(|byte| byte.is_ascii_alphanumeric()))
                {
                    (*slot, length) = (byte.to_ascii_uppercase(), length + 1);
                }
                // A North American number is the same number with or without its country code.
                let has_country_code = mask == Mask::Phone && length == 11 && plain[0] == b'1';
                hasher.write(&plain[usize::from(has_country_code)..length]);
            }
        }
        Label { kind, hash: hasher.finish() as u32 }
    }
}

impl Label {
    /// Appends the label to `output`, and returns its name.
    pub(super) fn write<'p>(self, patterns: &[&'p Pattern], output: &mut Vec<u8>) -> &'p str {
        let name = match self.kind {
            Kind::BuiltIn(Mask::Email) => "EMAIL",
            Kind::BuiltIn(Mask::Card) => "CARD",
            Kind::BuiltIn(Mask::Iban) => "IBAN",
            Kind::BuiltIn(Mask::Phone) => "PHONE",
            Kind::BuiltIn(Mask::UsSsn) => "US_SSN",
            Kind::BuiltIn(Mask::Credential) => "CREDENTIAL",
            Kind::Pattern(index) => patterns[index as usize].name(),
            Kind::Address => "IP",
        };
        // A model must tell thousands of hosts apart, so an address gets two more digits.
        let digits = if self.kind == Kind::Address { 8 } else { 6 };
        output.push(b'[');
        output.extend_from_slice(name.as_bytes());
        output.push(b':');
        output.extend((0..digits).map(|digit| b"0123456789abcdef"[(self.hash >> (4 * digit)) as usize & 15]));
        output.push(b']');
        name
    }
}
