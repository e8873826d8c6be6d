//! The roots that a peer's certificate must lead to.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::TlsClient;
use super::explain::name_the_issuer;

/// Why no TLS client could be set up.
#[derive(Debug, thiserror::Error)]
pub enum TrustError {
    /// A bundle is unreadable, or not all of it is certificates.
    #[error("{}: {cause}; it must hold one or more PEM certificates (-----BEGIN CERTIFICATE-----)", file.display())]
    Bundle {
        /// The bundle.
        file: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// The TLS library refused the settings.
    #[error("cannot set TLS up: {0}")]
    Settings(#[from] rustls::Error),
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

    /// These roots and every certificate in `bundles`. A bundle loads whole or not at all.
    pub fn with_bundles(mut self, bundles: &[impl AsRef<Path>]) -> Result<Self, TrustError> {
        for file in bundles.iter().map(AsRef::as_ref) {
            self.add_bundle(file).map_err(|cause| TrustError::Bundle { file: file.to_owned(), cause })?;
        }
        Ok(self)
    }

    fn add_bundle(&mut self, file: &Path) -> Result<(), String> {
        let before = self.roots.len();
        let certificates =
            CertificateDer::pem_file_iter(file).map_err(|error| format!("cannot be read ({error})"))?;
        for (index, certificate) in certificates.enumerate() {
            let added = certificate.ok().and_then(|certificate| self.roots.add(certificate).ok());
            added.ok_or_else(|| format!("certificate number {} is damaged", index + 1))?;
        }
        if self.roots.len() == before { Err("no certificate was found in it".into()) } else { Ok(()) }
    }

    /// A client that trusts these roots.
    pub fn client(&self) -> Result<TlsClient, TrustError> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let chains = WebPkiServerVerifier::builder_with_provider(self.roots.clone().into(), provider.clone())
            .build()
            .ok();
        let config = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier { chains, provider }))
            .with_no_client_auth();
        Ok(TlsClient::new(config))
    }
}

/// The stock check, with the issuer added to its errors.
#[derive(Debug)]
struct Verifier {
    /// Absent on a machine with no roots at all, where no peer is trusted.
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
        verified.map_err(|error| name_the_issuer(error, intermediates.last().unwrap_or(leaf)))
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
