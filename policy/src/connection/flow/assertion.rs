//! `[oauth.jwt]`: the JWT that the agent signs in place of sending a shared secret (RFC 7523).

use schemars::JsonSchema;
use serde::Deserialize;

/// The JWT that the agent signs with `private_key`. It is for the kind `oauth2_jwt_bearer`, and for
/// `client_auth = "private_key_jwt"`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct AssertionTable {
    /// The claim `iss`, such as a Google service account's email address or a Salesforce consumer key. The kind
    /// `oauth2_jwt_bearer` requires this key, and no other kind may have it.
    issuer: Option<String>,
    /// The claim `sub`, which is the user that the agent acts as. The default is the value of `issuer`. This
    /// key is only for `oauth2_jwt_bearer`.
    subject: Option<String>,
    /// The claim `aud`. The default is the value of `token_url`.
    audience: Option<String>,
    /// The header `kid`, by which the provider finds the key.
    key_id: Option<String>,
    /// The SHA-1 or SHA-256 thumbprint of the key's certificate, in hex. Entra ID uses the thumbprint to find
    /// the key.
    certificate_thumbprint: Option<String>,
}

/// The settings of a signed JWT.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Assertion {
    /// The issuer and the subject, if the JWT is the grant itself.
    pub grant: Option<(String, String)>,
    /// The audience, if it is not the token URL.
    pub audience: Option<String>,
    /// The id of the key.
    pub key_id: Option<String>,
    /// The thumbprint of the key's certificate.
    pub thumbprint: Option<Thumbprint>,
}

/// The hash of a certificate.
#[derive(Debug, PartialEq, Eq)]
pub enum Thumbprint {
    /// The JWT header `x5t`.
    Sha1([u8; 20]),
    /// The JWT header `x5t#S256`.
    Sha256([u8; 32]),
}

impl AssertionTable {
    pub(super) fn validate(self, is_grant: bool) -> Result<Assertion, &'static str> {
        let grant = match (self.issuer, self.subject) {
            (Some(issuer), subject) if is_grant => Some((issuer.clone(), subject.unwrap_or(issuer))),
            (None, _) if is_grant => return Err("this kind needs `issuer`; add it under [oauth.jwt]"),
            (None, None) => None,
            _ => return Err("`issuer` and `subject` are for the kind `oauth2_jwt_bearer`; remove them"),
        };
        let thumbprint = self.certificate_thumbprint.map(|text| {
            // OpenSSL prints a thumbprint with colons, and Windows with spaces.
            let bytes = hex::decode(text.replace([':', ' '], "")).unwrap_or_default();
            let sha1 = bytes.as_slice().try_into().map(Thumbprint::Sha1);
            sha1.or_else(|_| bytes.as_slice().try_into().map(Thumbprint::Sha256))
                .map_err(|_| "write `certificate_thumbprint` as 40 or 64 hex digits")
        });
        Ok(Assertion {
            grant,
            audience: self.audience,
            key_id: self.key_id,
            thumbprint: thumbprint.transpose()?,
        })
    }
}
