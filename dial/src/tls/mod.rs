//! TLS sessions, and the trust roots that verify them. No setting turns verification off (LEGATE-SEC-010).

mod explain;
mod identity;
mod listed;
mod pem;
mod pin;
mod pinned;
mod raw_key;
mod session;
mod trust;

use std::sync::Arc;

pub use identity::{Identity, IdentityFiles};
pub use pin::Pin;
pub use pinned::{PeerCertificate, PendingPinCheck};
use rustls::ClientConfig;
use rustls::client::Resumption;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::ServerName;
use rustls::sign::SingleCertAndKey;
pub use session::SessionError;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
pub use trust::{Bundle, Trust, TrustError};

use crate::step::with_step_timeout;
use crate::{DialError, Stream};

/// Starts TLS sessions. Clones share their settings and resumption tickets.
#[derive(Clone)]
pub struct TlsClient(TlsConnector);

impl TlsClient {
    fn new(mut config: ClientConfig) -> Self {
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Self(Arc::new(config).into())
    }

    /// Returns a client for protocols other than HTTP. The client offers only `protocols` in ALPN. It never
    /// resumes a session, so the peer always presents its certificate.
    pub fn with_alpn(&self, protocols: &[&[u8]]) -> Self {
        let mut config = ClientConfig::clone(self.0.config());
        (config.alpn_protocols, config.resumption) =
            (protocols.iter().map(|name| name.to_vec()).collect(), Resumption::disabled());
        Self(Arc::new(config).into())
    }

    /// Runs the handshake over `stream`. The peer's certificate must be valid for `name`, which is a host
    /// name or an address.
    pub async fn handshake(&self, name: &str, stream: Stream) -> Result<Stream, DialError> {
        self.connect(name, stream).await.map(session::into_stream)
    }

    /// Runs the same handshake as [`TlsClient::handshake`], but returns only the peer's certificate.
    pub async fn inspect(&self, name: &str, stream: Stream) -> Result<PeerCertificate, DialError> {
        let session = self.connect(name, stream).await?;
        let shown =
            session.get_ref().1.peer_certificates().and_then(|chain| pinned::describe(chain.first()?).ok());
        shown.ok_or_else(|| DialError::Tls {
            name: name.to_owned(),
            explanation: "its certificate cannot be read".into(),
        })
    }

    async fn connect(&self, name: &str, stream: Stream) -> Result<TlsStream<Stream>, DialError> {
        let failed = |explanation| DialError::Tls { name: name.to_owned(), explanation };
        let server_name = ServerName::try_from(name.to_owned())
            .map_err(|_| failed("the name is not valid in a certificate".into()))?;
        with_step_timeout(self.0.connect(server_name, stream))
            .await
            .map_err(|error| failed(explain::handshake_failure(&error)))
    }
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

fn config(
    verifier: Arc<dyn ServerCertVerifier>,
    identity: Option<&Identity>,
) -> Result<ClientConfig, rustls::Error> {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let builder = builder.dangerous().with_custom_certificate_verifier(verifier);
    Ok(match identity {
        Some(identity) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.0.clone())))
        }
        None => builder.with_no_client_auth(),
    })
}
