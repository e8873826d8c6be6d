//! Explains a failed handshake in words that an admin can act on.

use std::io;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::{AlertDescription, CertificateError, Error, OtherError};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Explained(String);

/// Adds the issuer of the chain's top certificate to the error. The issuer shows whether the cause is a
/// TLS-inspecting proxy or a missing root.
pub(super) fn add_issuer(error: Error, top_of_chain: &CertificateDer<'_>) -> Error {
    let Error::InvalidCertificate(cause) = error else { return error };
    let issuer = x509_parser::parse_x509_certificate(top_of_chain).map_or_else(
        |_| "an unreadable name".into(),
        |(_, certificate)| format!("{:?}", certificate.issuer().to_string()),
    );
    let explanation = match cause {
        CertificateError::UnknownIssuer | CertificateError::BadSignature => format!(
            "its certificate comes from {issuer}, which is not trusted; if it should be, add that CA to `ca_files`"
        ),
        cause => format!("its certificate, from {issuer}, was refused: {cause}"),
    };
    CertificateError::Other(OtherError(Arc::new(Explained(explanation)))).into()
}

pub(super) fn handshake_failure(error: &io::Error) -> String {
    use AlertDescription::{HandshakeFailure, InsufficientSecurity, ProtocolVersion};
    match error.get_ref().and_then(|inner| inner.downcast_ref::<Error>()) {
        Some(Error::InvalidCertificate(CertificateError::Other(explained))) => explained.to_string(),
        Some(Error::AlertReceived(HandshakeFailure | InsufficientSecurity | ProtocolVersion) | Error::PeerIncompatible(_)) => {
            "it shares no protocol or cipher with the agent, which does not support TLS 1.0 or 1.1, RSA key exchange, \
             CBC ciphers or RSA-1024; turn on TLS 1.2 with ECDHE and AES-GCM on the server"
                .into()
        }
        Some(Error::InvalidCertificate(CertificateError::BadSignature)) => {
            "it did not prove that it holds its certificate's key, or that key is RSA under 2048 bits; give it a new certificate".into()
        }
        None if matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset) => {
            "it closed the connection during the handshake, which can mean that it offers only TLS 1.0 or 1.1, RSA key exchange or CBC ciphers".into()
        }
        Some(Error::InvalidMessage(_)) => "it does not respond with TLS; check the port, and whether the server uses plain HTTP".into(),
        _ => error.to_string(),
    }
}
