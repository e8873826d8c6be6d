//! Explains a TLS failure in words that an admin can act on.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{AlertDescription, CertificateError, Error, OtherError};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::GeneralName;

use super::listed::common_name;
use super::raw_key::parse;
use crate::error::CA_SETTING;

const MAX_NAMES_SHOWN: usize = 8;
const LIST_IT: &str = "or list this very certificate in";

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Explained(String);

/// Replaces a refusal of `leaf` with its explanation. The issuer of the chain's top certificate shows whether the cause is a
/// TLS-inspecting proxy or a missing root.
pub(super) fn refused_certificate(
    error: Error,
    leaf: &CertificateDer<'_>,
    top_of_chain: &CertificateDer<'_>,
    name: &ServerName<'_>,
) -> Error {
    use CertificateError as Cause;
    let Error::InvalidCertificate(cause) = error else { return error };
    let explained = |text| CertificateError::Other(OtherError(Arc::new(Explained(text)))).into();
    let (Ok(leaf), Ok(top)) = (parse(leaf), parse(top_of_chain)) else {
        return explained("its certificate cannot be read; give the server a new one".into());
    };
    let (issuer, validity) = (format!("{:?}", top.issuer().to_string()), leaf.validity());
    let detailed =
        if let Cause::Other(other) = &cause { other.0.downcast_ref::<webpki::Error>() } else { None };
    let refused = |why: String| format!("its certificate, from {issuer}, was refused: {why}");
    explained(match (&cause, detailed) {
        // The last two mean that a trusted CA has the issuer's name, but another key.
        (
            Cause::UnknownIssuer
            | Cause::BadSignature
            | Cause::UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
            _,
        ) => format!(
            "its certificate comes from {issuer}, which is not trusted; if it should be, add that CA to {CA_SETTING}"
        ),
        (_, Some(webpki::Error::CaUsedAsEndEntity)) => refused(format!(
            "it is marked as a CA, as a self-signed certificate often is, and is not trusted; give the server a certificate from a trusted CA, {LIST_IT} {CA_SETTING}"
        )),
        (Cause::NotValidForName | Cause::NotValidForNameContext { .. }, _)
        | (_, Some(webpki::Error::UnsupportedCertVersion)) => refused(wrong_name(&leaf, &name.to_str())),
        (Cause::Expired | Cause::ExpiredContext { .. }, _) => refused(format!(
            "it has expired, or a certificate in its chain has. Its own end is {}; renew it, or correct this machine's clock",
            validity.not_after
        )),
        (Cause::NotValidYet | Cause::NotValidYetContext { .. }, _) => refused(format!(
            "it is not valid yet, or a certificate in its chain is not. Its own start is {}; check this machine's clock",
            validity.not_before
        )),
        (Cause::InvalidPurpose | Cause::InvalidPurposeContext { .. }, _) => refused(
            "it is not meant for a server; issue it again with the extended key usage serverAuth".into(),
        ),
        (Cause::UnsupportedSignatureAlgorithmContext { .. }, _) => refused(format!(
            "it is signed with SHA-1 or another algorithm that is not supported; issue it again with SHA-256, {LIST_IT} {CA_SETTING}"
        )),
        (_, Some(detailed)) => refused(format!("{}; issue it again", in_words(detailed))),
        (cause, None) => refused(format!("{}; issue it again", in_words(cause))),
    })
}

fn wrong_name(leaf: &X509Certificate<'_>, wanted: &str) -> String {
    let Ok(Some(alternative)) = leaf.subject_alternative_name() else {
        let own = common_name(leaf).unwrap_or_default();
        let other_way = if own.eq_ignore_ascii_case(wanted) {
            format!(", {LIST_IT} {CA_SETTING}")
        } else {
            String::new()
        };
        return format!(
            "it has only the common name {own:?}, and no subject alternative name (SAN); issue it again with {wanted} as a SAN{other_way}"
        );
    };
    let names = alternative.value.general_names.iter().filter_map(|name| match *name {
        GeneralName::DNSName(name) => Some(format!("the name {:.100}", name.escape_debug().to_string())),
        GeneralName::IPAddress(bytes) => {
            let address = <[u8; 4]>::try_from(bytes)
                .map(IpAddr::from)
                .or(<[u8; 16]>::try_from(bytes).map(IpAddr::from));
            address.ok().map(|address| format!("the address {address}"))
        }
        _ => None,
    });
    let names =
        Some(Vec::from_iter(names.take(MAX_NAMES_SHOWN)).join(", ")).filter(|names| !names.is_empty());
    format!(
        "it is not valid for {wanted}, but only for {}; connect to one of those, or issue it again with {wanted} as a subject alternative name",
        names.as_deref().unwrap_or("names that are not hosts")
    )
}

pub(super) fn handshake_failure(error: &io::Error) -> String {
    use AlertDescription::{HandshakeFailure, InsufficientSecurity, ProtocolVersion};
    match error.get_ref().and_then(|inner| inner.downcast_ref::<Error>()) {
        Some(Error::AlertReceived(HandshakeFailure | InsufficientSecurity | ProtocolVersion) | Error::PeerIncompatible(_)) => {
            "it wants a client certificate, or it shares no protocol or cipher with the agent, which does not support TLS 1.0 or \
             1.1, RSA key exchange, CBC ciphers or RSA-1024; set the client certificate, or turn on TLS 1.2 with ECDHE and \
             AES-GCM on the server"
                .into()
        }
        None if matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset) => {
            "it closed the connection during the handshake, which can mean that it offers only TLS 1.0 or 1.1, RSA key exchange or CBC ciphers".into()
        }
        Some(Error::InvalidMessage(_)) => "it does not respond with TLS; check the port, and whether the server uses plain HTTP".into(),
        Some(error) => failure(error),
        None => error.to_string(),
    }
}

/// Explains an error that can come during the handshake or after it.
pub(super) fn failure(error: &Error) -> String {
    use AlertDescription::{
        AccessDenied, BadCertificate, CertificateExpired, CertificateRequired, CertificateRevoked,
        CertificateUnknown, UnknownCA, UnrecognisedName, UnsupportedCertificate,
    };
    match error {
        Error::InvalidCertificate(CertificateError::Other(other)) if other.0.is::<Explained>() => other.to_string(),
        Error::InvalidCertificate(_) => {
            "it did not prove that it holds its certificate's key, or that key is RSA under 2048 bits; give it a new certificate".into()
        }
        Error::AlertReceived(CertificateRequired) => "it requires a client certificate; set one for this server".into(),
        Error::AlertReceived(
            alert @ (AccessDenied | BadCertificate | CertificateExpired | CertificateRevoked | CertificateUnknown | UnknownCA | UnsupportedCertificate),
        ) => format!(
            "it refused the client certificate ({}); check that one is set, that it has not expired, and that the server trusts its CA",
            in_words(alert)
        ),
        Error::AlertReceived(UnrecognisedName) => "it does not serve that host name; check the name".into(),
        Error::AlertReceived(alert) => format!("it ended the session with the alert \"{}\"; see the server's log", in_words(alert)),
        Error::PeerMisbehaved(why) => format!("it broke the TLS protocol ({}); update the server", in_words(why)),
        other => format!("the session failed ({}); see the server's log", in_words(other)),
    }
}

/// Turns the name of one of the library's many variants, such as `UnknownCA`, into "unknown ca".
fn in_words(variant: &impl std::fmt::Debug) -> String {
    let text = format!("{variant:?}");
    heck::AsSnakeCase(text.split(['(', ' ']).next().unwrap_or_default()).to_string().replace('_', " ")
}
