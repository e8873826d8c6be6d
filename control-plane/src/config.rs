//! Loads and validates `control.toml`.

use std::fs;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::Deserialize;
use tokio_rustls::TlsAcceptor;
use toml::Spanned;
use zeroize::Zeroizing;

use crate::directory::INIT_FIX;
use crate::error::Error;

pub(crate) const FILE: &str = "control.toml";

pub(crate) const TEMPLATE: &str = r#"# One listener serves both the agents' link and the API.
# Port 0 picks a free port.
listen = "127.0.0.1:8443"

# TLS is required unless `listen` is a loopback address. The paths are PEM files, relative to this directory.
# [tls]
# cert_file = "cert.pem"    # the server's certificate, then its chain
# key_file = "key.pem"

# An optional listener for /healthz and /metrics. It uses plain HTTP and needs no token.
# [observe]
# listen = "127.0.0.1:9466"

# [limits]
# requests_per_second = 2000    # the rate limit of each API token and each webhook
"#;

/// The validated settings. If `tls` is `None`, then `listen` is a loopback address.
pub(crate) struct Config {
    pub(crate) listen: SocketAddr,
    pub(crate) tls: Option<TlsAcceptor>,
    pub(crate) observe: Option<SocketAddr>,
    pub(crate) requests_per_second: u32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    listen: Spanned<String>,
    tls: Option<TlsFiles>,
    observe: Option<Observe>,
    limits: Option<Limits>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Observe {
    listen: SocketAddr,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Limits {
    requests_per_second: NonZeroU32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TlsFiles {
    cert_file: Spanned<PathBuf>,
    key_file: Spanned<PathBuf>,
}

impl Config {
    pub(crate) fn load(dir: &Path) -> Result<Self, Error> {
        let source = Source::read(dir)?;
        let settings: Settings = toml::from_str(&source.text).map_err(|error| {
            let fix = "The file holds `listen = \"IP:PORT\"` and, optionally, [tls], [observe] and \
                [limits], as `init` wrote them.";
            source.error_at(error.span().unwrap_or_default(), error.message(), fix)
        })?;

        let listen: SocketAddr = settings.listen.get_ref().parse().map_err(|_| {
            let fix = "Write it like \"127.0.0.1:8443\" or \"[::]:8443\".";
            source.error_at(settings.listen.span(), "`listen` is not an IP address and a port", fix)
        })?;
        if settings.tls.is_none() && !listen.ip().to_canonical().is_loopback() {
            let cause =
                "`listen` is beyond loopback and there is no [tls], so tokens would be sent unencrypted";
            let fix = "Add [tls] with `cert_file` and `key_file`, or listen on 127.0.0.1.";
            return Err(source.error_at(settings.listen.span(), cause, fix));
        }

        let tls = settings.tls.map(|files| files.acceptor(&source)).transpose()?;
        let requests_per_second = settings
            .limits
            .map_or(crate::limits::DEFAULT_REQUESTS_PER_SECOND, |limits| limits.requests_per_second.get());
        Ok(Self { listen, tls, observe: settings.observe.map(|observe| observe.listen), requests_per_second })
    }
}

impl TlsFiles {
    // The PEM parser's own errors are dropped, because they can quote a line of the key.
    fn acceptor(&self, source: &Source<'_>) -> Result<TlsAcceptor, Error> {
        let chain = CertificateDer::pem_slice_iter(&source.read_named(&self.cert_file)?)
            .collect::<Result<Vec<_>, _>>()
            .ok()
            .filter(|chain| !chain.is_empty())
            .ok_or_else(|| {
                let fix = "Name a PEM file with the server's certificate, then its chain.";
                source.error_at(self.cert_file.span(), "`cert_file` holds no readable certificate", fix)
            })?;

        let key_fix = "Name a PEM file with the certificate's own private key, unencrypted.";
        let bad_key = |cause: &str| source.error_at(self.key_file.span(), cause, key_fix);
        let key = PrivateKeyDer::from_pem_slice(&source.read_named(&self.key_file)?)
            .map_err(|_| bad_key("`key_file` holds no readable private key"))?;

        let mut tls =
            ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
                .with_safe_default_protocol_versions()
                .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
                .map_err(|error| {
                    bad_key(&format!("the key and the certificate do not work together ({error})"))
                })?;
        tls.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Arc::new(tls).into())
    }
}

/// The text of the file, kept so that errors can name a line.
struct Source<'a> {
    dir: &'a Path,
    text: String,
}

impl<'a> Source<'a> {
    fn read(dir: &'a Path) -> Result<Self, Error> {
        let file = dir.join(FILE);
        let text = fs::read_to_string(&file).map_err(|cause| Error::in_file(&file, cause, INIT_FIX))?;
        Ok(Self { dir, text })
    }

    fn read_named(&self, setting: &Spanned<PathBuf>) -> Result<Zeroizing<Vec<u8>>, Error> {
        let path = self.dir.join(setting.get_ref());
        fs::read(&path).map(Zeroizing::new).map_err(|error| {
            let fix = "Name a readable file. A relative path starts at the directory of control.toml.";
            self.error_at(setting.span(), &format!("cannot read {}: {error}", path.display()), fix)
        })
    }

    fn error_at(&self, span: Range<usize>, cause: &str, fix: &'static str) -> Error {
        let line = 1 + self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
        Error::Config { file: self.dir.join(FILE), line: Some(line), cause: cause.into(), fix }
    }
}
