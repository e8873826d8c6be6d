//! A connection's `[tls]`: a private CA, and a client certificate.

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Credential;
use crate::toml_reader::{ConfigPath, ParseError, WithLine};
use crate::{AgentConfig, CaFiles, SecretRef};

/// Extra certificate authorities and a client certificate, for this connection only. All are in PEM format.
/// The agent reads the client certificate for each job, so you can renew it in place.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TlsFile {
    /// PEM bundles of certificate authorities that this connection trusts, in addition to the system's roots
    /// and `network.ca_files`.
    #[schemars(extend("default" = []))]
    #[serde(default)]
    ca_files: CaFiles,
    /// A PEM file with the client certificate. It requires `client_key`, and cannot be combined with
    /// `client_cert`.
    client_cert_file: Option<ConfigPath>,
    /// A secret reference to the client certificate, instead of `client_cert_file`. It requires `client_key`.
    client_cert: Option<WithLine<SecretRef>>,
    /// A secret reference to the private key of the client certificate. The key must have no passphrase. It
    /// requires `client_cert_file` or `client_cert`.
    client_key: Option<WithLine<SecretRef>>,
}

/// A connection's own certificate authorities and client certificate.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Tls {
    /// The authorities that this connection trusts in addition to the shared roots.
    pub ca_files: CaFiles,
    client_cert_file: Option<ConfigPath>,
}

impl Tls {
    /// The secret field that holds the client's key. The name has a dot, so no template can refer to it.
    pub const KEY_FIELD: &str = "tls.client_key";
    /// The secret field that holds the client's certificate, unless a file does.
    pub const CERTIFICATE_FIELD: &str = "tls.client_cert";

    /// The file that holds the client's certificate, unless a store does.
    pub fn client_cert_file(&self) -> Option<&Path> {
        self.client_cert_file.as_deref()
    }
}

impl TlsFile {
    /// Adds the secret references to `credential`, so that a key and its certificate come from one read.
    pub(super) fn validate(
        file: WithLine<Self>,
        credential: &mut Credential,
        agent: Option<&AgentConfig>,
    ) -> Result<Tls, ParseError> {
        let WithLine { line, value: Self { ca_files, client_cert_file, client_cert, client_key } } = file;
        if usize::from(client_cert.is_some()) + usize::from(client_cert_file.is_some())
            != usize::from(client_key.is_some())
        {
            return Err(ParseError::at(
                line,
                "a client certificate takes `client_key`, and one of `client_cert_file` and `client_cert`",
            ));
        }
        for (field, reference) in [(Tls::KEY_FIELD, client_key), (Tls::CERTIFICATE_FIELD, client_cert)] {
            let Some(reference) = reference else { continue };
            agent
                .map_or(Ok(()), |agent| agent.check_reference(&reference.value))
                .map_err(|why| reference.error(why))?;
            credential.secrets.insert(field.to_owned(), reference.value);
        }
        Ok(Tls { ca_files, client_cert_file })
    }
}
