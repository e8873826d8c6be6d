//! A device's pin, which identifies the only certificate or public key that the device may present.

use std::fmt;
use std::str::FromStr;

/// A SHA-256 fingerprint, written `sha256:HEX` or `spki-sha256:HEX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pin {
    /// The fingerprint of the whole leaf certificate.
    Certificate([u8; 32]),
    /// The fingerprint of the certificate's public key. A renewed certificate may keep the same key.
    PublicKey([u8; 32]),
}

impl FromStr for Pin {
    type Err = &'static str;

    /// Also accepts a fingerprint as openssl and browsers print it: with a label, in upper case, or with
    /// colons or spaces between the bytes.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_lowercase();
        let (is_key, text) = text.strip_prefix("spki-").map_or((false, text.as_str()), |rest| (true, rest));
        let unlabelled = ["sha256", "sha-256", "fingerprint"]
            .iter()
            .fold(text, |text, label| text.trim_start().trim_start_matches(label));
        let digits: String = unlabelled
            .chars()
            .filter(|character| !character.is_whitespace() && !":=".contains(*character))
            .collect();
        let mut hash = [0; 32];
        match hex::decode_to_slice(&digits, &mut hash) {
            Ok(()) => Ok(if is_key { Self::PublicKey(hash) } else { Self::Certificate(hash) }),
            Err(_) if digits.len() == 40 || text.starts_with("sha1") => Err(
                "this is a SHA-1 fingerprint; use the SHA-256 one, which `openssl x509 -fingerprint -sha256` prints",
            ),
            Err(_) => Err("a fingerprint is `sha256:` or `spki-sha256:`, then 64 hex digits"),
        }
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Certificate(hash) => write!(f, "sha256:{}", hex::encode(hash)),
            Self::PublicKey(hash) => write!(f, "spki-sha256:{}", hex::encode(hash)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fingerprints_are_read_as_tools_print_them() {
        let (plain, colons, spaces) = ("fa".repeat(32), ["FA"; 32].join(":"), ["FA"; 32].join(" "));
        let spellings = [
            format!("sha256:{plain}"),
            format!("sha256 Fingerprint={colons}"),
            format!("SHA-256 {spaces}\n"),
            colons,
            plain.clone(),
        ];
        for text in spellings {
            assert_eq!(text.parse(), Ok(Pin::Certificate([0xfa; 32])), "{text}");
        }
        assert_eq!(Pin::PublicKey([0xfa; 32]).to_string().parse(), Ok(Pin::PublicKey([0xfa; 32])));
        assert!(
            plain[..40].parse::<Pin>().unwrap_err().contains("SHA-1") && plain[1..].parse::<Pin>().is_err()
        );
    }
}
