//! From an origin and its verdict to a socket, with the connection's own TLS settings.

use std::net::{IpAddr, SocketAddr};

use legate_allowlist::{Admitted, Allowlist, Origin, Request, Scheme};
use legate_dial::{DialError, Dialer, Identity, Stream};
use legate_policy::Tls;
use legate_protocol::Code;
use legate_resolvers::Secret;

use crate::refusal::Refusal;

/// Where a socket leads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hop {
    Address(SocketAddr),
    /// Only the proxy knows the address.
    Proxy,
}

impl Hop {
    /// The rule that admitted this hop, if one did.
    pub(crate) fn rule_in(self, admitted: &Admitted) -> Option<&str> {
        match self {
            Self::Address(address) => admitted.rule_for(address),
            Self::Proxy => admitted.proxy_rule(),
        }
    }

    pub(crate) fn address(self) -> Option<IpAddr> {
        if let Self::Address(address) = self { Some(address.ip()) } else { None }
    }
}

/// A client certificate and its key, in PEM, as they were read for this job.
pub(crate) struct ClientPem {
    pub(crate) certificate: Secret,
    pub(crate) key: Secret,
}

impl ClientPem {
    /// Takes them out of the connection's `secrets`, since they go into no request.
    pub(crate) async fn take(secrets: &mut Vec<(&str, Secret)>, tls: &Tls) -> Result<Option<Self>, Refusal> {
        let mut take =
            |field| secrets.extract_if(.., |(name, _)| *name == field).next().map(|(_, secret)| secret);
        let certificate = match tls.client_cert_file() {
            Some(file) => {
                let read = legate_dial::read_small_file(file).await;
                Some(Secret::new(
                    &read.map_err(|error| Refusal::new(Code::AuthFailed, "certificate", error))?[..],
                ))
            }
            None => take(Tls::CERTIFICATE_FIELD),
        };
        Ok(certificate.zip(take(Tls::KEY_FIELD)).map(|(certificate, key)| Self { certificate, key }))
    }
}

/// The addresses to judge: none where the proxy resolves the name.
pub(crate) async fn addresses(allowlist: &Allowlist, request: Request<'_>) -> Result<Vec<IpAddr>, Refusal> {
    match request.origin.host().address() {
        Some(address) => Ok(vec![address]),
        None if allowlist.goes_via_proxy(request) => Ok(Vec::new()),
        None => legate_dial::resolve(&request.origin.host().to_string()).await.map_err(refusal),
    }
}

pub(crate) async fn open(
    dialer: &Dialer,
    origin: &Origin,
    admitted: &Admitted,
    tls: &Tls,
    client: Option<&ClientPem>,
) -> Result<(Stream, Hop), Refusal> {
    let unusable = |error| Refusal::new(Code::AuthFailed, "certificate", error);
    let identity = client
        .map(|pem| Identity::from_pem(pem.certificate.expose(), pem.key.expose()))
        .transpose()
        .map_err(unusable)?;
    let tls = dialer.tls(&tls.ca_files, identity.as_ref()).map_err(unusable)?;

    let host = origin.host().to_string();
    let (stream, hop) = match admitted.proxy_rule() {
        Some(_) => (dialer.tunnel(&host, origin.port()).await.map_err(refusal)?, Hop::Proxy),
        None => legate_dial::connect(admitted.addresses())
            .await
            .map(|(stream, address)| (stream, Hop::Address(address)))
            .map_err(refusal)?,
    };
    match origin.scheme() {
        Scheme::Https => Ok((tls.handshake(&host, stream).await.map_err(refusal)?, hop)),
        Scheme::Http => Ok((stream, hop)),
    }
}

fn refusal(error: DialError) -> Refusal {
    match error {
        DialError::Tls { .. } => Refusal::plain(Code::TlsFailed, error),
        DialError::Dns { .. } => Refusal::new(Code::FetchFailed, "dns", error),
        DialError::Proxy { .. } | DialError::NoProxy => Refusal::new(Code::FetchFailed, "proxy", error),
        DialError::Connect { .. } | DialError::PlainText { .. } => {
            Refusal::new(Code::FetchFailed, "connect", error)
        }
    }
}
