//! The trust roots that a peer's certificate must chain to.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;

use rustls::pki_types::{CertificateDer, ServerName, TrustAnchor, UnixTime};
use rustls::{DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::{Identity, TlsClient, explain, listed, pem, raw_key};
use crate::fingerprint::{Fingerprint, fingerprint};

const MAX_BUNDLE_BYTES: u64 = 16 << 20;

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
pub struct Bundle {
    roots: Arc<[TrustAnchor<'static>]>,
    fingerprints: Arc<[Fingerprint]>,
}

impl Bundle {
    /// Loads every certificate in the file. Fails if any of them is damaged.
    pub fn read(file: &Path) -> Result<Self, TrustError> {
        let refuse = |cause| TrustError::Bundle { file: file.to_owned(), cause };
        match file.metadata().ok().filter(std::fs::Metadata::is_file) {
            None => return Err(refuse("no such file".into())),
            Some(metadata) if metadata.len() > MAX_BUNDLE_BYTES => {
                return Err(refuse("it is over 16 MiB".into()));
            }
            Some(_) => {}
        }
        let bytes = std::fs::read(file).map_err(|error| refuse(format!("cannot be read ({error})")))?;
        let (mut store, mut fingerprints) = (RootCertStore::empty(), Vec::new());
        for (line, certificate) in pem::certificates(&bytes).map_err(refuse)? {
            fingerprints.push(fingerprint(&certificate));
            if listed::may_issue(&certificate) {
                store
                    .add(certificate)
                    .map_err(|_| refuse(format!("the certificate on line {line} is damaged")))?;
            }
        }
        Ok(Self { roots: store.roots.into(), fingerprints: fingerprints.into() })
    }

    /// Returns whether some certificate is in both bundles.
    pub fn overlaps(&self, other: &Self) -> bool {
        let own = HashSet::<_>::from_iter(self.fingerprints.iter());
        other.fingerprints.iter().any(|fingerprint| own.contains(fingerprint))
    }
}

/// A set of trusted roots.
#[derive(Clone, Debug)]
pub struct Trust {
    roots: RootCertStore,
    /// A server may also present one of these certificates itself.
    listed: Vec<Arc<[Fingerprint]>>,
}

impl Trust {
    /// The system's roots.
    pub fn system() -> Self {
        let mut roots = RootCertStore::empty();
        let certificates = rustls_native_certs::load_native_certs().certs;
        let listed = vec![certificates.iter().map(|der| fingerprint(der)).collect()];
        roots.add_parsable_certificates(certificates);
        Self { roots, listed }
    }

    /// Adds the roots in `bundles`.
    #[must_use]
    pub fn with_bundles(mut self, bundles: &[Bundle]) -> Self {
        self.roots.extend(bundles.iter().flat_map(|bundle| bundle.roots.iter().cloned()));
        self.listed.extend(bundles.iter().map(|bundle| bundle.fingerprints.clone()));
        self
    }

    pub(crate) fn client(&self, identity: Option<&Identity>) -> Result<TlsClient, TrustError> {
        let provider = super::provider();
        let chains = WebPkiServerVerifier::builder_with_provider(self.roots.clone().into(), provider.clone())
            .build()
            .ok();
        Ok(TlsClient::new(super::config(
            Arc::new(Verifier { chains, listed: self.listed.clone(), provider }),
            identity,
        )?))
    }
}

/// The standard certificate check, which also accepts a listed certificate itself, and explains its errors.
#[derive(Debug)]
struct Verifier {
    /// `None` on a machine that has no roots at all. No peer is trusted on such a machine.
    chains: Option<Arc<WebPkiServerVerifier>>,
    listed: Vec<Arc<[Fingerprint]>>,
    provider: Arc<CryptoProvider>,
}

impl Verifier {
    fn is_listed(&self, leaf: &CertificateDer<'_>) -> bool {
        let own = fingerprint(leaf);
        self.listed.iter().any(|bundle| bundle.contains(&own))
    }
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
            _ if self.is_listed(leaf) => {
                listed::verify(leaf, name, now).map(|()| ServerCertVerified::assertion())
            }
            Some(chains) => chains.verify_server_cert(leaf, intermediates, name, ocsp, now),
            None => Err(rustls::CertificateError::UnknownIssuer.into()),
        };
        verified.map_err(|error| {
            explain::refused_certificate(error, leaf, intermediates.last().unwrap_or(leaf), name)
        })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let verify = if self.is_listed(leaf) {
            raw_key::verify_tls12_signature
        } else {
            rustls::crypto::verify_tls12_signature
        };
        verify(message, leaf, signature, &self.provider.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let verify = if self.is_listed(leaf) {
            raw_key::verify_tls13_signature
        } else {
            rustls::crypto::verify_tls13_signature
        };
        verify(message, leaf, signature, &self.provider.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
