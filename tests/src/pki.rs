//! Certificates and TLS configurations for tests.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// A throwaway certificate authority.
pub struct Pki(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its key, in PEM.
#[derive(Clone)]
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

impl Pki {
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn issue(&self, names: &[&str]) -> Identity {
        let mut params =
            CertificateParams::new(names.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
        params.distinguished_name.push(DnType::CommonName, names[0]);
        let key = KeyPair::generate().unwrap();
        Identity { certificate: params.signed_by(&key, &self.0).unwrap().pem(), key: key.serialize_pem() }
    }

    /// Issues a certificate for 127.0.0.1 that expires at the start of `day`.
    pub fn expiring_on(&self, day: jiff::civil::Date) -> Identity {
        let (mut params, key) =
            (CertificateParams::new(["127.0.0.1".to_owned()]).unwrap(), KeyPair::generate().unwrap());
        params.not_after = rcgen::date_time_ymd(day.year().into(), day.month() as u8, day.day() as u8);
        Identity { certificate: params.signed_by(&key, &self.0).unwrap().pem(), key: key.serialize_pem() }
    }

    pub async fn connect(&self, address: &str) -> tokio_rustls::client::TlsStream<tokio::net::TcpStream> {
        let tcp = tokio::net::TcpStream::connect(address).await.unwrap();
        self.connector().connect("127.0.0.1".try_into().unwrap(), tcp).await.unwrap()
    }

    /// Returns a TLS client that trusts only this authority.
    pub fn connector(&self) -> tokio_rustls::TlsConnector {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        let builder =
            rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let config = builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        Arc::new(config).into()
    }

    pub fn for_loopback(&self) -> Identity {
        self.issue(&["localhost", "127.0.0.1"])
    }
}

impl Identity {
    /// Creates a certificate like a typical device's. It is self-signed, expired and marked as a CA, and it
    /// has no name that a client would accept.
    pub fn of_device() -> Self {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, "device\u{1b}[2J");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = rcgen::date_time_ymd(2001, 1, 1);
        Self { certificate: params.self_signed(&key).unwrap().pem(), key: key.serialize_pem() }
    }

    /// Returns a new certificate for the same key.
    pub fn renewed(&self) -> Self {
        let certificate =
            CertificateParams::default().self_signed(&KeyPair::from_pem(&self.key).unwrap()).unwrap().pem();
        Self { certificate, key: self.key.clone() }
    }

    pub fn pin(&self) -> String {
        format!("sha256:{}", hex::encode(legate_protocol::sha256(&self.chain_and_key().0[0])))
    }

    /// Configures a server that presents this certificate but signs with the key of `signer`. The server
    /// supports only the given TLS version.
    pub fn server_signing_with(
        &self,
        signer: &Self,
        version: &'static rustls::SupportedProtocolVersion,
    ) -> Arc<ServerConfig> {
        let provider = server_builder().crypto_provider().clone();
        let key = provider.key_provider.load_private_key(signer.chain_and_key().1).unwrap();
        let shown = rustls::sign::SingleCertAndKey::from(rustls::sign::CertifiedKey::new(
            self.chain_and_key().0,
            key,
        ));
        let builder =
            ServerConfig::builder_with_provider(provider).with_protocol_versions(&[version]).unwrap();
        builder.with_no_client_auth().with_cert_resolver(Arc::new(shown)).into()
    }

    pub fn chain_and_key(&self) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
        let chain = CertificateDer::pem_slice_iter(self.certificate.as_bytes()).map(Result::unwrap).collect();
        (chain, PrivateKeyDer::from_pem_slice(self.key.as_bytes()).unwrap())
    }

    /// Configures a server that requires a client certificate issued by `clients`.
    pub fn server_for(&self, clients: &Pki) -> Arc<ServerConfig> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(clients.0.der().clone()).unwrap();
        let provider = server_builder().crypto_provider().clone();
        let verifier = rustls::server::WebPkiClientVerifier::builder_with_provider(roots.into(), provider)
            .build()
            .unwrap();
        let (chain, key) = self.chain_and_key();
        server_builder().with_client_cert_verifier(verifier).with_single_cert(chain, key).unwrap().into()
    }

    pub fn server(&self) -> Arc<ServerConfig> {
        let (chain, key) = self.chain_and_key();
        server_builder().with_no_client_auth().with_single_cert(chain, key).unwrap().into()
    }
}

fn server_builder() -> rustls::ConfigBuilder<ServerConfig, rustls::WantsVerifier> {
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    ServerConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions().unwrap()
}
