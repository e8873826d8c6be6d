//! The trust roots that a peer's certificate must chain to.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, TrustAnchor, UnixTime};
use rustls::{DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::explain::add_issuer;
use super::{Identity, TlsClient};

/// Why no TLS client could be set up.
#[derive(Debug, thiserror::Error)]
pub enum TrustError {
    /// A bundle cannot be read, or contains something that is not a valid certificate.
    #[error("{}: {cause}; it must hold one or more PEM certificates (-----BEGIN CERTIFICATE-----)", file.display())]
    Bundle {
        /// The bundle's path.
        file: PathBuf,
        /// What is wrong with the bundle.
        cause: String,
    },
    /// A client certificate and its key cannot be used.
    #[error("the client certificate cannot be used: {0}")]
    Identity(String),
    /// The TLS library refused the settings.
    #[error("cannot set up TLS: {0}")]
    Settings(#[from] rustls::Error),
}

/// The certificates of one PEM file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bundle(Arc<[TrustAnchor<'static>]>);

impl Bundle {
    /// Loads every certificate in the file. Fails if any of them is damaged.
    pub fn read(file: &Path) -> Result<Self, TrustError> {
        let refuse = |cause| TrustError::Bundle { file: file.to_owned(), cause };
        if !file.is_file() {
            return Err(refuse("no such file".into()));
        }
        let mut store = RootCertStore::empty();
        let certificates = CertificateDer::pem_file_iter(file)
            .map_err(|error| refuse(format!("cannot be read ({error})")))?;
        for (number, certificate) in (1..).zip(certificates) {
            let added = certificate.ok().and_then(|certificate| store.add(certificate).ok());
            added.ok_or_else(|| refuse(format!("certificate number {number} is damaged")))?;
        }
        if store.is_empty() {
            Err(refuse("no certificate was found in it".into()))
        } else {
            Ok(Self(store.roots.into()))
        }
    }
}

/// A set of trusted roots.
#[derive(Clone, Debug)]
pub struct Trust {
    roots: RootCertStore,
}

impl Trust {
    /// The system's roots.
    pub fn system() -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        Self { roots }
    }

    /// Adds the roots in `bundles`.
    #[must_use]
    pub fn with_bundles(mut self, bundles: &[Bundle]) -> Self {
        self.roots.extend(bundles.iter().flat_map(|bundle| bundle.0.iter().cloned()));
        self
    }

    pub(crate) fn client(&self, identity: Option<&Identity>) -> Result<TlsClient, TrustError> {
        let provider = super::provider();
        let chains = WebPkiServerVerifier::builder_with_provider(self.roots.clone().into(), provider.clone())
            .build()
            .ok();
        Ok(TlsClient::new(super::config(Arc::new(Verifier { chains, provider }), identity)?))
    }
}

/// The standard certificate check, with the issuer added to its errors.
#[derive(Debug)]
struct Verifier {
    /// `None` on a machine that has no roots at all. No peer is trusted on such a machine.
    chains: Option<Arc<WebPkiServerVerifier>>,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let verified = match &self.chains {
            Some(chains) => chains.verify_server_cert(leaf, intermediates, name, ocsp, now),
            None => Err(rustls::CertificateError::UnknownIssuer.into()),
        };
        verified.map_err(|error| add_issuer(error, intermediates.last().unwrap_or(leaf)))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls12_signature(
            message,
            leaf,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls13_signature(
            message,
            leaf,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
