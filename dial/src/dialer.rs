//! Sockets to the agent's own services: the control plane and the stores.

use std::net::SocketAddr;

use http::Uri;

use crate::{DialError, Stream, TlsClient, connect, resolve};

/// Reaches the addresses that `agent.toml` names. Targets never go through it: they need a verdict.
#[derive(Clone)]
pub struct Dialer {
    tls: TlsClient,
}

impl Dialer {
    /// A dialer that checks its peers with `tls`.
    pub fn new(tls: TlsClient) -> Self {
        Self { tls }
    }

    /// A socket to the host of `uri`, with TLS unless its scheme is `http` or `ws`.
    pub async fn open(&self, uri: &Uri) -> Result<Stream, DialError> {
        let plain = matches!(uri.scheme_str(), Some("http" | "ws"));
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let port = uri.port_u16().unwrap_or(if plain { 80 } else { 443 });
        let addresses: Vec<_> =
            resolve(host).await?.into_iter().map(|address| SocketAddr::new(address, port)).collect();
        let (stream, _) = connect(&addresses).await?;
        if plain { Ok(stream) } else { self.tls.handshake(host, stream).await }
    }
}
