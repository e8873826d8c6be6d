//! Trust roots, and TLS sessions checked against them. Nothing turns the check off (LEGATE-SEC-010).

mod explain;
mod identity;
mod trust;

use std::sync::Arc;

pub use identity::{Identity, IdentityFiles};
use rustls::ClientConfig;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;
pub use trust::{Bundle, Trust, TrustError};

use crate::tcp::within_step;
use crate::{DialError, Stream};

/// Starts TLS sessions. Clones share their settings and resumption tickets.
#[derive(Clone)]
pub struct TlsClient(TlsConnector);

impl TlsClient {
    fn new(mut config: ClientConfig) -> Self {
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Self(Arc::new(config).into())
    }

    /// Runs the handshake over `stream` with a peer that must prove to be `name`, a host or an address.
    pub async fn handshake(&self, name: &str, stream: Stream) -> Result<Stream, DialError> {
        let failed = |explanation| DialError::Tls { name: name.to_owned(), explanation };
        let server_name = ServerName::try_from(name.to_owned())
            .map_err(|_| failed("no certificate can have this name".into()))?;
        let session = within_step(self.0.connect(server_name, stream)).await;
        session.map(Stream::new).map_err(|error| failed(explain::handshake_failure(&error)))
    }
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}
