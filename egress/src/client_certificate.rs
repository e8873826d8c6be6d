//! A connection's client certificate, for mutual TLS.

use std::time::Instant;

use legate_dial::Identity;
use legate_policy::{Connection, Tls};
use legate_resolvers::{Secret, Stores};

use crate::error::EgressError;

/// A client certificate and its key, in PEM.
pub struct ClientCertificate {
    pub(crate) certificate: Secret,
    pub(crate) key: Secret,
}

impl ClientCertificate {
    /// Reads the connection's certificate and key, if it has them. No other secret is read.
    pub async fn read(connection: &Connection, stores: &Stores) -> Result<Option<Self>, EgressError> {
        let mut fields = connection.credential.secrets.clone();
        fields.retain(|field, _| [Tls::KEY_FIELD, Tls::CERTIFICATE_FIELD].contains(&field.as_str()));
        let mut secrets = stores.resolve(&fields, Instant::now()).await?;
        Self::take(&mut secrets, &connection.tls).await
    }

    /// Removes the certificate and key from a connection's `secrets`, so that no template can put them in a request.
    pub async fn take(secrets: &mut Vec<(&str, Secret)>, tls: &Tls) -> Result<Option<Self>, EgressError> {
        let mut take =
            |field| secrets.extract_if(.., |(name, _)| *name == field).next().map(|(_, secret)| secret);
        let certificate = match tls.client_cert_file() {
            Some(file) => {
                let pem = legate_dial::read_small_file(file).await.map_err(EgressError::certificate)?;
                Some(Secret::new(&pem[..]))
            }
            None => take(Tls::CERTIFICATE_FIELD),
        };
        Ok(certificate.zip(take(Tls::KEY_FIELD)).map(|(certificate, key)| Self { certificate, key }))
    }

    pub(crate) fn identity(&self) -> Result<Identity, EgressError> {
        Identity::from_pem(self.certificate.expose(), self.key.expose()).map_err(EgressError::certificate)
    }
}
