//! One proxy and trust policy for the link, the stores and the targets (LEGATE-SEC-010).

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use http::Uri;

use crate::error::CA_SETTING;
use crate::kerberos::Kerberos;
use crate::proxy::{Destination, ProxyClient};
use crate::tcp::{authority, connect_by_name};
use crate::{
    Bundle, DialError, Identity, IdentityFiles, KerberosError, Proxy, ProxyAuth, ProxyUrl, ServiceName,
    ServiceTicket, Stream, TlsClient, Trust, TrustError, connect, resolve,
};

/// Opens the agent's outbound connections. It is cheap to clone.
#[derive(Clone)]
pub struct Dialer {
    shared: Arc<Shared>,
    /// The roots that are trusted for this one service, besides the shared roots.
    extra_roots: Vec<Bundle>,
    identity: Option<IdentityFiles>,
    /// The setting to which a TLS error tells the reader to add a CA.
    ca_setting: &'static str,
}

struct Shared {
    trust: Trust,
    tls: TlsClient,
    proxy: Option<Arc<ProxyClient>>,
    kerberos: Option<Arc<Kerberos>>,
}

/// How the agent reaches one of its own services, such as the control plane or a store.
#[derive(Clone, Copy, Debug)]
pub enum Route<'a> {
    /// The agent connects without a proxy.
    Direct,
    /// The agent connects through this proxy, and never falls back to a direct connection.
    Via(&'a ProxyUrl),
}

impl fmt::Display for Route<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Direct => f.write_str("directly"),
            Self::Via(proxy) => write!(f, "through the proxy {proxy}"),
        }
    }
}

impl Dialer {
    /// Creates a dialer that trusts the roots in `trust`.
    pub fn new(trust: Trust, proxy: Option<Proxy>) -> Result<Self, TrustError> {
        Self::with_kerberos(trust, proxy, None)
    }

    /// Like [`Dialer::new`], for an agent that may have a Kerberos identity.
    pub fn with_kerberos(
        trust: Trust,
        proxy: Option<Proxy>,
        kerberos: Option<Kerberos>,
    ) -> Result<Self, TrustError> {
        let (tls, kerberos) = (trust.client(None)?, kerberos.map(Arc::new));
        let proxy = proxy.map(|proxy| ProxyClient::new(proxy, tls.clone(), kerberos.clone()).into());
        let shared = Shared { trust, tls, proxy, kerberos };
        Ok(Self { shared: shared.into(), extra_roots: Vec::new(), identity: None, ca_setting: CA_SETTING })
    }

    /// Returns a dialer with the same policy, for a service that has a private CA or requires a client
    /// certificate.
    pub fn for_service(&self, extra_roots: &[Bundle], identity: Option<IdentityFiles>) -> Self {
        Self {
            shared: self.shared.clone(),
            extra_roots: extra_roots.to_vec(),
            identity,
            ca_setting: CA_SETTING,
        }
    }

    /// Names the setting that holds this service's CAs. Errors then recommend that setting, so that nobody
    /// trusts a CA more widely than the service needs.
    pub fn with_ca_setting(self, ca_setting: &'static str) -> Self {
        Self { ca_setting, ..self }
    }

    /// The proxy, if one is set.
    pub fn proxy(&self) -> Option<&ProxyUrl> {
        self.shared.proxy.as_ref().map(|proxy| &proxy.config().url)
    }

    /// The scheme with which the agent has logged in to the proxy, if it has.
    pub fn proxy_login(&self) -> Option<ProxyAuth> {
        self.shared.proxy.as_ref()?.scheme()
    }

    /// Asks the KDC for a new ticket to `service`.
    pub async fn kerberos_ticket(&self, service: &ServiceName) -> Result<ServiceTicket, KerberosError> {
        let missing = || KerberosError("agent.toml had no [kerberos] when the agent started".into());
        self.shared.kerberos.as_ref().ok_or_else(missing)?.ticket(service).await
    }

    /// Forgets the Kerberos tickets, and lets a refused password or keytab be tried again at once.
    pub fn forget_logins(&self) {
        self.shared.proxy.iter().for_each(|proxy| proxy.forget());
        self.shared.kerberos.iter().for_each(|kerberos| kerberos.forget());
    }

    /// How [`Dialer::open`] would reach `uri`.
    pub fn route(&self, uri: &Uri) -> Route<'_> {
        let Endpoint { host, port, is_plain } = Endpoint::of(uri);
        // Unencrypted requests contain credentials, so they never go to a proxy on another machine.
        let stays_local =
            |proxy: &Proxy| proxy.url.is_on_this_machine() && !host.parse().is_ok_and(is_cloud_metadata);
        let applies =
            |proxy: &&Proxy| !proxy.no_proxy.covers(host, port) && (!is_plain || stays_local(proxy));
        let proxy = self.shared.proxy.as_ref().map(|proxy| proxy.config());
        proxy.filter(applies).map_or(Route::Direct, |proxy| Route::Via(&proxy.url))
    }

    /// Opens a socket to one of the agent's own services. It uses TLS unless the scheme is `http` or `ws`.
    /// Never use this for a target, because a target's addresses must pass the allowlist.
    pub async fn open(&self, uri: &Uri) -> Result<Stream, DialError> {
        let Endpoint { host, port, is_plain } = Endpoint::of(uri);
        let local = if is_plain { Some(local_addresses(host, port).await?) } else { None };
        let stream = match (self.route(uri), local) {
            (Route::Via(_), _) => self.tunnel_to(host, port, true).await?,
            (Route::Direct, Some(addresses)) => connect(&addresses).await?.0,
            (Route::Direct, None) => connect_by_name(host, port).await?,
        };
        if is_plain {
            return Ok(stream);
        }
        let tls = async {
            let identity =
                futures_util::future::OptionFuture::from(self.identity.as_ref().map(IdentityFiles::read))
                    .await;
            self.tls(&self.extra_roots, identity.transpose()?.as_ref())
        };
        let tls = tls
            .await
            .map_err(|error| DialError::Tls { name: host.to_owned(), explanation: error.to_string() })?;
        tls.handshake(host, stream).await.map_err(|error| error.with_ca_setting(self.ca_setting))
    }

    /// Opens a tunnel to the target `host` through the proxy, whatever `no_proxy` says.
    pub async fn tunnel(&self, host: &str, port: u16) -> Result<Stream, DialError> {
        self.tunnel_to(host, port, false).await
    }

    async fn tunnel_to(&self, host: &str, port: u16, is_service: bool) -> Result<Stream, DialError> {
        let destination = Destination { authority: authority(host, port), is_service };
        self.shared.proxy.as_ref().ok_or(DialError::NoProxy)?.tunnel(&destination).await
    }

    /// Returns a TLS client that trusts the shared roots and `extra_roots`. The client presents `identity` if
    /// the server asks for a certificate.
    pub fn tls(&self, extra_roots: &[Bundle], identity: Option<&Identity>) -> Result<TlsClient, TrustError> {
        if extra_roots.is_empty() && identity.is_none() {
            return Ok(self.shared.tls.clone());
        }
        self.shared.trust.clone().with_bundles(extra_roots).client(identity)
    }
}

struct Endpoint<'a> {
    host: &'a str,
    port: u16,
    is_plain: bool,
}

impl<'a> Endpoint<'a> {
    fn of(uri: &'a Uri) -> Self {
        let is_plain = matches!(uri.scheme_str(), Some("http" | "ws"));
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        Self { host, port: uri.port_u16().unwrap_or(if is_plain { 80 } else { 443 }), is_plain }
    }
}

/// Resolves `host`, and keeps only the addresses that may be reached without TLS. The config is already
/// checked for this, but the cloud stores also take endpoints from the environment.
async fn local_addresses(host: &str, port: u16) -> Result<Vec<SocketAddr>, DialError> {
    let local = resolve(host)
        .await?
        .into_iter()
        .filter(|&address| address.is_loopback() || is_cloud_metadata(address));
    let local: Vec<_> = local.map(|address| SocketAddr::new(address, port)).collect();
    if local.is_empty() { Err(DialError::PlainText { name: host.to_owned() }) } else { Ok(local) }
}

/// Whether this is an address where instances and containers get their own cloud credentials.
fn is_cloud_metadata(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.segments().starts_with(&[0xfd00, 0xec2]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::NoProxy;

    fn is_proxied(proxy: &str, uri: &str) -> bool {
        let proxy = Proxy {
            url: proxy.parse().unwrap(),
            password_file: None,
            auth: None,
            service_name: None,
            no_proxy: NoProxy::lenient(".corp.test"),
        };
        matches!(
            Dialer::new(Trust::system(), Some(proxy)).unwrap().route(&uri.parse().unwrap()),
            Route::Via(_)
        )
    }

    #[test]
    fn plain_text_and_cloud_credentials_never_go_to_a_proxy_elsewhere() {
        assert!(is_proxied("proxy.test:3128", "wss://control.example.test/"));
        assert!(!is_proxied("proxy.test:3128", "https://vault.corp.test/"));
        assert!(!is_proxied("proxy.test:3128", "http://127.0.0.1:8200/"));
        assert!(is_proxied("127.0.0.1:3128", "http://127.0.0.1:8200/"));
        assert!(!is_proxied("127.0.0.1:3128", "http://169.254.169.254/"));
    }

    #[tokio::test]
    async fn plain_text_stays_on_this_machine() {
        assert!(matches!(local_addresses("192.0.2.1", 80).await, Err(DialError::PlainText { .. })));
        assert_eq!(local_addresses("169.254.170.2", 80).await.unwrap().len(), 1);
    }
}
