//! The one file that dials a target. The peer is verified by the connection's CAs or by the device's pin
//! (LEGATE-SEC-010, LEGATE-SEC-014).

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use legate_allowlist::{Admitted, Allowlist, Method, Origin, Request, Scheme};
use legate_dial::{
    DialError, Dialer, Identity, KerberosError, PeerCertificate, PendingPinCheck, ServiceName, ServiceTicket,
    Stream, TlsClient,
};
use legate_policy::{Connection, NetworkRules};
use legate_state::Pins;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::admit::{self, Hop, PinnedDevice, Rechecked, Route, Target, Via};
use crate::client_certificate::ClientCertificate;
use crate::error::EgressError;
use crate::http_socket::HttpSocket;
use crate::timings::{Timings, timed};

/// Opens sockets to targets.
pub struct Egress {
    dialer: Dialer,
    pins: Arc<Pins>,
    own_listener: Option<SocketAddr>,
}

/// What a TLS handshake trusts and presents, besides the agent's shared CAs.
#[derive(Clone, Copy, Default)]
pub struct TlsOptions<'a> {
    /// The connection whose `[tls]` table may name more CAs.
    pub connection: Option<&'a Connection>,
    /// The certificate to present if the target asks for one.
    pub client: Option<&'a ClientCertificate>,
}

/// An open socket to a target. It can carry a request only in exchange for a [`Rechecked`].
pub struct Socket {
    stream: Stream,
    hop: Hop,
}

/// A TLS handshake that is ready to run. It is prepared first, so that an unusable certificate opens no socket.
pub struct TlsHandshake<'a> {
    route: &'a Route,
    pins: &'a Pins,
    client: TlsClient,
    identity: Option<Identity>,
}

impl Egress {
    /// `own_listener` is the agent's port for health and metrics, which no request may reach.
    pub fn new(dialer: Dialer, pins: Arc<Pins>, own_listener: Option<SocketAddr>) -> Self {
        Self { dialer, pins, own_listener }
    }

    /// The address of the proxy, if one is set.
    pub fn proxy(&self) -> Option<String> {
        self.dialer.proxy().map(ToString::to_string)
    }

    /// Asks the KDC for a new ticket to `service`.
    pub async fn kerberos_ticket(&self, service: &ServiceName) -> Result<ServiceTicket, KerberosError> {
        self.dialer.kerberos_ticket(service).await
    }

    /// Forgets the Kerberos tickets, and lets a refused proxy password or keytab be tried again at once.
    pub fn forget_logins(&self) {
        self.dialer.forget_logins();
    }

    /// Calls [`admit()`](crate::admit()) with this agent's pins and listener.
    pub async fn admit(&self, rules: NetworkRules<'_>, target: Target<'_>) -> Result<Route, EgressError> {
        admit::admit(rules, target, &self.pins, self.own_listener).await
    }

    /// Calls [`first_contact`] with this agent's listener.
    pub async fn first_contact(
        &self,
        allowlist: &Allowlist,
        origin: &Origin,
    ) -> Result<PeerCertificate, EgressError> {
        first_contact(allowlist, origin, self.own_listener).await
    }

    /// Opens a socket along `route`. It has TLS if the origin is `https` or a device.
    pub async fn connect(
        &self,
        route: &Route,
        tls: TlsOptions<'_>,
        timings: &mut Timings,
    ) -> Result<Socket, EgressError> {
        if route.first_hop() == Hop::Helper {
            return self.connect_without_tls(route, &mut Timings::default()).await;
        }
        let handshake = self.prepare_tls(route, tls)?;
        let socket = self.connect_without_tls(route, timings).await?;
        if route.device().is_some() || route.origin.scheme() == Scheme::Https {
            handshake.run(socket, timings).await
        } else {
            Ok(socket)
        }
    }

    /// Opens a bare socket along `route`, for a caller that starts TLS later or not at all.
    pub async fn connect_without_tls(
        &self,
        route: &Route,
        timings: &mut Timings,
    ) -> Result<Socket, EgressError> {
        let connect = async {
            match &route.via {
                Via::Network(admitted, _) if admitted.proxy_rule().is_some() => {
                    let (host, port) = (route.origin.host().to_string(), route.origin.port());
                    Ok(Socket { stream: self.dialer.tunnel(&host, port).await?, hop: Hop::Proxy })
                }
                Via::Network(admitted, _) => {
                    let (stream, address) = connect_directly(admitted).await?;
                    Ok(Socket { stream, hop: Hop::Address(address) })
                }
                Via::Helper(socket) => match Stream::to_unix_socket(socket).await {
                    Ok(stream) => Ok(Socket { stream, hop: Hop::Helper }),
                    Err(cause) => Err(EgressError::Helper { socket: socket.clone(), cause }),
                },
            }
        };
        timed(&mut timings.connect, connect).await
    }

    /// Prepares the TLS handshake for a socket along `route`.
    pub fn prepare_tls<'a>(
        &'a self,
        route: &'a Route,
        options: TlsOptions<'_>,
    ) -> Result<TlsHandshake<'a>, EgressError> {
        let identity = options.client.map(ClientCertificate::identity).transpose()?;
        let ca_files = options.connection.map_or(&[][..], |connection| &connection.tls.ca_files);
        // A device gets a handshake of its own, which presents the certificate only if the pin matches.
        let presented = identity.as_ref().filter(|_| route.device().is_none());
        let client = self.dialer.tls(ca_files, presented).map_err(EgressError::certificate)?;
        Ok(TlsHandshake { route, pins: &self.pins, client, identity })
    }

    /// Checks that `rules`, the ones in force now, still admit a request with `method` on a socket to `hop`.
    ///
    /// Time has passed since `route` was admitted: the request may have waited for a store, a person or a socket.
    pub fn recheck(
        &self,
        rules: NetworkRules<'_>,
        route: &Route,
        method: Option<Method>,
        hop: Hop,
    ) -> Result<Rechecked, EgressError> {
        route.recheck(rules, &self.pins, method, hop)
    }
}

/// Returns the certificate of the device at `origin`, which has no pin yet or is getting a new one.
///
/// Only a TLS handshake is sent. The agent does not connect to an address that a deny rule covers.
pub async fn first_contact(
    allowlist: &Allowlist,
    origin: &Origin,
    own_listener: Option<SocketAddr>,
) -> Result<PeerCertificate, EgressError> {
    let root = "/".parse().ok();
    let request = Request { origin, method: Some(Method::Get), path: root.as_ref() };
    let admitted = admit::admit_addresses(allowlist, request, Some(""), &[], own_listener).await?;
    let (stream, address) = connect_directly(&admitted).await?;
    Ok(PendingPinCheck::handshake(stream, address.ip(), None, None).await?.shown)
}

async fn connect_directly(admitted: &Admitted) -> Result<(Stream, SocketAddr), EgressError> {
    Ok(legate_dial::connect(admitted.addresses()).await?)
}

/// A target's CA belongs in its connection, where it cannot vouch for any other server.
fn advise_connection_ca(error: DialError) -> DialError {
    error.with_ca_setting("`ca_files` under the connection's [tls]")
}

impl TlsHandshake<'_> {
    /// Offers `protocols` by ALPN in place of HTTP. The session is never resumed, so a certificate is always shown.
    pub fn with_alpn(self, protocols: &[&[u8]]) -> Self {
        Self { client: self.client.with_alpn(protocols), ..self }
    }

    /// Runs the handshake, and returns the socket with TLS.
    pub async fn run(self, socket: Socket, timings: &mut Timings) -> Result<Socket, EgressError> {
        let (Socket { stream, hop }, host) = (socket, self.route.origin.host().to_string());
        let stream = match self.route.device() {
            Some(device) => timed(&mut timings.tls, self.with_device(device, stream)).await?.0,
            None => timed(&mut timings.tls, self.client.handshake(&host, stream))
                .await
                .map_err(advise_connection_ca)?,
        };
        Ok(Socket { stream, hop })
    }

    /// Runs the handshake, closes the socket, and returns when the certificate expires, in Unix seconds.
    pub async fn certificate_expiry(self, socket: Socket, timings: &mut Timings) -> Result<i64, EgressError> {
        let host = self.route.origin.host().to_string();
        Ok(match self.route.device() {
            Some(device) => timed(&mut timings.tls, self.with_device(device, socket.stream)).await?.1,
            None => {
                timed(&mut timings.tls, self.client.inspect(&host, socket.stream))
                    .await
                    .map_err(advise_connection_ca)?
                    .ends_at
            }
        })
    }

    /// Returns the stream, and when the device's certificate expires.
    async fn with_device(&self, device: &PinnedDevice, stream: Stream) -> Result<(Stream, i64), EgressError> {
        let &PinnedDevice { ref name, address, pin } = device;
        let handshake =
            PendingPinCheck::handshake(stream, address, Some(pin), self.identity.as_ref()).await?;
        self.pins.note_shown(name, pin, handshake.shown.fingerprint_like(pin));
        let expires_at = handshake.shown.ends_at;
        let mismatch = |presented| EgressError::PinMismatch { device: name.clone(), pinned: pin, presented };
        Ok((handshake.accept(pin).map_err(mismatch)?, expires_at))
    }
}

impl Socket {
    /// The other end of the socket.
    pub fn hop(&self) -> Hop {
        self.hop
    }

    /// Sends a protocol's fixed request to start TLS, and returns the first byte of the reply.
    ///
    /// Only one byte is read, because anything that came with it would later look as if TLS had protected it.
    pub async fn request_tls(&mut self, request: &'static [u8]) -> io::Result<u8> {
        self.stream.write_all(request).await?;
        self.stream.flush().await?;
        self.stream.read_u8().await
    }

    /// Starts HTTP/1.1 on the socket. Nothing is sent yet.
    pub async fn into_http(self) -> hyper::Result<HttpSocket> {
        HttpSocket::over(self.stream, self.hop).await
    }

    /// Hands over the byte stream, for a protocol that is not HTTP.
    pub fn into_stream(self, _: Rechecked) -> impl AsyncRead + AsyncWrite + Send + Sync + Unpin + use<> {
        self.stream
    }
}
