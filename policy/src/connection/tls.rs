//! A connection's `[tls]`: a private CA, and a client certificate.

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Credential;
use crate::reading::{At, ConfigPath, Fault};
use crate::{AgentConfig, CaFiles, SecretRef};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TlsFile {
    #[serde(default)]
    ca_files: CaFiles,
    client_cert_file: Option<ConfigPath>,
    client_cert: Option<At<SecretRef>>,
    client_key: Option<At<SecretRef>>,
}

/// How a connection checks its targets, and what it shows them.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Tls {
    /// Trusted for this connection, besides the shared roots.
    pub ca_files: CaFiles,
    client_cert_file: Option<ConfigPath>,
}

impl Tls {
    /// The secret field that holds the client's key. With its dot, no template can name it.
    pub const KEY_FIELD: &str = "tls.client_key";
    /// The secret field that holds the client's certificate, unless a file does.
    pub const CERTIFICATE_FIELD: &str = "tls.client_cert";

    /// The file that holds the client's certificate, unless a store does.
    pub fn client_cert_file(&self) -> Option<&Path> {
        self.client_cert_file.as_deref()
    }
}

impl TlsFile {
    /// The references join the credential's, so that a key and its certificate come from one read.
    pub(super) fn validate(
        file: At<Self>,
        credential: &mut Credential,
        agent: Option<&AgentConfig>,
    ) -> Result<Tls, Fault> {
        let At { line, value: Self { ca_files, client_cert_file, client_cert, client_key } } = file;
        if usize::from(client_cert.is_some()) + usize::from(client_cert_file.is_some())
            != usize::from(client_key.is_some())
        {
            return Err(Fault::at(
                line,
                "a client certificate takes `client_key`, and one of `client_cert_file` and `client_cert`",
            ));
        }
        for (field, reference) in [(Tls::KEY_FIELD, client_key), (Tls::CERTIFICATE_FIELD, client_cert)] {
            let Some(reference) = reference else { continue };
            agent
                .map_or(Ok(()), |agent| agent.check_reference(&reference.value))
                .map_err(|why| reference.fault(why))?;
            credential.secrets.insert(field.to_owned(), reference.value);
        }
        Ok(Tls { ca_files, client_cert_file })
    }
}
