//! From an origin and its verdict to a socket, checked by the connection's roots or the device's pin
//! (LEGATE-SEC-010, LEGATE-SEC-014).

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use legate_allowlist::{Admitted, Allowlist, Origin, Request, Scheme, Verdict};
use legate_dial::{DialError, Dialer, Identity, Pin, Stream, TlsClient, Unpinned};
use legate_policy::{Connection, Device, Policy, Tls};
use legate_protocol::Code;
use legate_resolvers::{Secret, Stores};
use legate_state::Pins;

use crate::credentials::unavailable;
use crate::refusal::Refusal;

/// Where a socket leads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hop {
    Address(SocketAddr),
    /// Only the proxy knows the address.
    Proxy,
    /// A connection's Unix socket.
    Helper,
}

impl Hop {
    /// The rule that admitted this hop, if one did.
    pub(crate) fn rule_in(self, admitted: &Admitted) -> Option<&str> {
        match self {
            Self::Address(address) => admitted.rule_for(address),
            Self::Proxy => admitted.proxy_rule(),
            Self::Helper => None,
        }
    }

    pub(crate) fn address(self) -> Option<IpAddr> {
        if let Self::Address(address) = self { Some(address.ip()) } else { None }
    }
}

/// A device that has its pin.
#[derive(Clone, Copy)]
pub(crate) struct Pinned<'a> {
    pub(crate) device: &'a Device,
    pub(crate) pin: Pin,
}

impl<'a> Pinned<'a> {
    /// No job ever takes a pin, or the platform would choose the moment of the first contact.
    pub(crate) fn of(device: &'a Device, pins: &Pins) -> Result<Self, Refusal> {
        let detail = || {
            format!(
                "the device `{}` has no pin yet; the running agent takes it once the device answers",
                device.name
            )
        };
        Ok(Self {
            device,
            pin: pins.of(device).ok_or_else(|| Refusal::new(Code::NotApproved, "unpinned", detail()))?,
        })
    }

    pub(crate) fn accept(self, handshake: Unpinned) -> Result<Stream, Refusal> {
        let (name, pin) = (&self.device.name, self.pin);
        handshake.accept(pin).map_err(|shown| {
            let remedy = format!("if its certificate was replaced, run `legate devices repin {name}`");
            Refusal::plain(
                Code::PinMismatch,
                format!("the device `{name}` is pinned to {pin} but shows {shown}; {remedy}"),
            )
        })
    }
}

/// A client certificate and its key, in PEM, as they were read for this job.
pub(crate) struct ClientPem {
    pub(crate) certificate: Secret,
    pub(crate) key: Secret,
}

impl ClientPem {
    /// Reads them, and no other secret of the connection.
    pub(crate) async fn read(connection: &Connection, stores: &Stores) -> Result<Option<Self>, Refusal> {
        let mut fields = connection.credential.secrets.clone();
        fields.retain(|field, _| [Tls::KEY_FIELD, Tls::CERTIFICATE_FIELD].contains(&field.as_str()));
        let mut secrets = stores.resolve(&fields, Instant::now()).await.map_err(unavailable)?;
        Self::take(&mut secrets, &connection.tls).await
    }

    /// Takes them out of the connection's `secrets`, since they go into no request.
    pub(crate) async fn take(secrets: &mut Vec<(&str, Secret)>, tls: &Tls) -> Result<Option<Self>, Refusal> {
        let mut take =
            |field| secrets.extract_if(.., |(name, _)| *name == field).next().map(|(_, secret)| secret);
        let certificate = match tls.client_cert_file() {
            Some(file) => Some(Secret::new(
                &legate_dial::read_small_file(file).await.map_err(unusable_certificate)?[..],
            )),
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
        None => legate_dial::resolve(&request.origin.host().to_string()).await.map_err(Refusal::from),
    }
}

/// The allowlist's answer for a request to `device` or, with none, to one of `addresses`.
pub(crate) fn admit<'a>(
    allowlist: &'a Allowlist,
    request: Request<'_>,
    device: Option<&Device>,
    addresses: &[IpAddr],
) -> Result<Admitted, Verdict<'a>> {
    match device {
        Some(device) => allowlist.admit_device(request, &device.name),
        None => allowlist.admit(request, addresses),
    }
}

/// All that decides which socket is made.
pub(crate) struct Destination<'a> {
    pub(crate) origin: &'a Origin,
    pub(crate) admitted: &'a Admitted,
    pub(crate) tls: &'a Tls,
    pub(crate) client: Option<&'a ClientPem>,
    pub(crate) pinned: Option<Pinned<'a>>,
}

/// How long each step towards a target took.
#[derive(Default)]
pub(crate) struct Phases {
    pub(crate) dns: Option<Duration>,
    pub(crate) connect: Option<Duration>,
    pub(crate) tls: Option<Duration>,
}

/// Notes how long `step` took, also if it failed.
pub(crate) async fn timed<T>(phase: &mut Option<Duration>, step: impl Future<Output = T>) -> T {
    let start = Instant::now();
    let outcome = step.await;
    *phase = Some(start.elapsed());
    outcome
}

impl Destination<'_> {
    /// With TLS, if the origin is `https`.
    pub(crate) async fn open(
        &self,
        dialer: &Dialer,
        pins: &Pins,
        phases: &mut Phases,
    ) -> Result<(Stream, Hop), Refusal> {
        let tls = self.tls_client(dialer)?;
        let (stream, hop) = timed(&mut phases.connect, self.connect(dialer)).await?;
        let stream = match (self.pinned, self.origin.scheme()) {
            (Some(pinned), _) => {
                pinned.accept(timed(&mut phases.tls, self.meet_device(pinned, stream, pins)).await?)?
            }
            (None, Scheme::Https) => {
                timed(&mut phases.tls, tls.handshake(&self.origin.host().to_string(), stream)).await?
            }
            (None, Scheme::Http | Scheme::Tcp) => stream,
        };
        Ok((stream, hop))
    }

    /// A bare socket.
    pub(crate) async fn connect(&self, dialer: &Dialer) -> Result<(Stream, Hop), Refusal> {
        Ok(match self.admitted.proxy_rule() {
            Some(_) => {
                (dialer.tunnel(&self.origin.host().to_string(), self.origin.port()).await?, Hop::Proxy)
            }
            None => legate_dial::connect(self.admitted.addresses())
                .await
                .map(|(stream, address)| (stream, Hop::Address(address)))?,
        })
    }

    pub(crate) fn tls_client(&self, dialer: &Dialer) -> Result<TlsClient, Refusal> {
        let identity = self.pinned.map_or_else(|| self.identity(), |_| Ok(None))?;
        dialer.tls(&self.tls.ca_files, identity.as_ref()).map_err(unusable_certificate)
    }

    pub(crate) async fn meet_device(
        &self,
        pinned: Pinned<'_>,
        stream: Stream,
        pins: &Pins,
    ) -> Result<Unpinned, Refusal> {
        let address = self
            .origin
            .host()
            .address()
            .ok_or_else(|| Refusal::plain(Code::Internal, "a device has no address"))?;
        let handshake =
            Unpinned::handshake(stream, address, Some(pinned.pin), self.identity()?.as_ref()).await?;
        pins.note_shown(&pinned.device.name, pinned.pin, handshake.shown.like(pinned.pin));
        Ok(handshake)
    }

    fn identity(&self) -> Result<Option<Identity>, Refusal> {
        let identity = self.client.map(|pem| Identity::from_pem(pem.certificate.expose(), pem.key.expose()));
        identity.transpose().map_err(unusable_certificate)
    }
}

pub(crate) async fn helper(socket: &std::path::Path) -> Result<Stream, Refusal> {
    Stream::to_unix_socket(socket).await.map_err(|error| {
        let detail = format!(
            "cannot reach the helper at {} ({error}); start it, and let the agent's user open it",
            socket.display()
        );
        Refusal::new(Code::FetchFailed, "connect", detail)
    })
}

/// A TLS handshake with a device, and nothing more.
pub(crate) async fn shake_hands(
    admitted: &Admitted,
    expected: Option<Pin>,
    identity: Option<&Identity>,
) -> Result<(Unpinned, Hop), Refusal> {
    let (stream, address) = legate_dial::connect(admitted.addresses()).await?;
    Ok((Unpinned::handshake(stream, address.ip(), expected, identity).await?, Hop::Address(address)))
}

fn unusable_certificate(error: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::AuthFailed, "certificate", error)
}

impl From<DialError> for Refusal {
    fn from(error: DialError) -> Self {
        match error {
            DialError::Tls { .. } => Self::plain(Code::TlsFailed, error),
            DialError::Dns { .. } => Self::new(Code::FetchFailed, "dns", error),
            DialError::Proxy { .. } | DialError::NoProxy => Self::new(Code::FetchFailed, "proxy", error),
            DialError::Connect { .. } | DialError::PlainText { .. } => {
                Self::new(Code::FetchFailed, "connect", error)
            }
        }
    }
}

/// Whether the files that are in force `now` admit a request on a socket that was opened under earlier ones.
pub(crate) fn still_admits(
    now: &Policy,
    pins: &Pins,
    request: Request<'_>,
    pinned: Option<Pinned<'_>>,
    hop: Hop,
) -> bool {
    let is_same_device = pinned.is_none_or(|then| {
        let device = now.devices().get(&then.device.name);
        device.is_some_and(|device| device.origin == *request.origin && pins.of(device) == Some(then.pin))
    });
    let admitted =
        admit(now.allowlist(), request, pinned.map(|pinned| pinned.device), hop.address().as_slice());
    is_same_device && admitted.is_ok_and(|admitted| hop.rule_in(&admitted).is_some())
}
