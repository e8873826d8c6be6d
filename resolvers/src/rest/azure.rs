//! The Azure Key Vault store, and its logins to Entra ID.

use std::path::Path;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use legate_dial::{Dialer, Identity, read_small_file};
use legate_policy::{AzureAuth, AzureStore, Location, Selector};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::json;
use zeroize::Zeroizing;

use super::access_token::{AccessToken, SharedToken};
use super::client::{Call, Client, form, variable, with_retries};
use crate::login_files::federated_token_file;
use crate::{Cause, JwtKey, Secret, StoreError, read_credential_file};

const INSTANCE_METADATA: &str = "http://169.254.169.254";
/// The domain of each cloud's vaults, and its Entra ID. The first is the public cloud.
const CLOUDS: [(&str, &str); 3] = [
    ("vault.azure.net", "https://login.microsoftonline.com"),
    ("vault.azure.cn", "https://login.chinacloudapi.cn"),
    ("vault.usgovcloudapi.net", "https://login.microsoftonline.us"),
];

pub(crate) struct KeyVault {
    config: AzureStore,
    client: Client,
    token: SharedToken,
    /// What a token is requested for. It never comes from the vault's challenge, which could name any service.
    resource: String,
    authority: String,
}

impl KeyVault {
    pub(crate) fn new(config: &AzureStore, dialer: &Dialer) -> Self {
        let is_in = |(domain, _): &(&str, &str)| config.vault_url.as_str().ends_with(domain);
        let (domain, usual_authority) = CLOUDS.into_iter().find(is_in).unwrap_or(CLOUDS[0]);
        let authority =
            config.authority.as_ref().map(ToString::to_string).or_else(|| variable("AZURE_AUTHORITY_HOST"));
        Self {
            config: config.clone(),
            client: Client::new(
                dialer.for_service(&config.ca_files, None).with_ca_setting(crate::CA_SETTING),
            ),
            token: SharedToken::default(),
            resource: format!("https://{domain}"),
            authority: authority.as_deref().unwrap_or(usual_authority).trim_end_matches('/').into(),
        }
    }

    pub(crate) async fn read(&self, location: &Location) -> Result<Secret, StoreError> {
        let version = if let Selector::Version(id) = location.selector() { id } else { "" };
        let url = format!("{}/secrets/{}/{version}?api-version=7.4", self.config.vault_url, location.path());
        with_retries(|| async {
            let reply = self.token.read(&self.client, &url, || self.log_in()).await?;
            Err(match (reply.status, reply.error_code("/error/innererror/code").as_deref()) {
                (200, _) => return reply.field("value"),
                (404, _) => Cause::NotFound.because("the vault has no such secret or version"),
                (403, Some("SecretDisabled")) => {
                    Cause::NotFound.because("the secret is disabled; enable it, or add a version")
                }
                (403, Some("ForbiddenByFirewall" | "ForbiddenByConnection")) => Cause::Denied.because(
                    "the vault's firewall refused this machine; allow its network, or use a private endpoint",
                ),
                (403, _) => Cause::Denied
                    .because("the vault refused; give the identity the role Key Vault Secrets User"),
                _ => reply.error("Key Vault"),
            })
        })
        .await
    }

    pub(crate) async fn check_login(&self) -> Result<String, StoreError> {
        self.token.get(self.log_in()).await.map(|_| "got a token, which reading a secret will prove".into())
    }

    pub(crate) fn services(&self) -> Vec<(String, &Dialer)> {
        let authority = Some(self.authority.clone())
            .filter(|_| !matches!(self.config.auth, AzureAuth::ManagedIdentity { .. }));
        authority
            .into_iter()
            .chain([self.config.vault_url.to_string()])
            .map(|url| (url, &self.client.dialer))
            .collect()
    }

    pub(crate) fn clear(&self) {
        self.token.clear();
    }

    async fn log_in(&self) -> Result<AccessToken, StoreError> {
        let missing = |key: &str, name: &str| {
            Cause::Denied.because(format!(
                "neither `auth.{key}` nor the variable {name} is set; on AKS, give the pod the label azure.workload.identity/use=true"
            ))
        };
        let setting = |own: &Option<String>, key, name| {
            own.clone().or_else(|| variable(name)).ok_or_else(|| missing(key, name))
        };
        match &self.config.auth {
            AzureAuth::ManagedIdentity { client_id } => {
                let fix = "check that this machine has a managed identity, and `auth.client_id`";
                let call = self.managed_identity_call(client_id.as_deref());
                AccessToken::request(&self.client, &call, "Azure's identity endpoint", fix).await
            }
            auth @ AzureAuth::WorkloadIdentity { tenant_id, client_id, .. } => {
                let url = self.token_url(&setting(tenant_id, "tenant_id", "AZURE_TENANT_ID")?);
                let client_id = setting(client_id, "client_id", "AZURE_CLIENT_ID")?;
                let file = federated_token_file(auth)
                    .ok_or_else(|| missing("token_file", "AZURE_FEDERATED_TOKEN_FILE"))?;
                let fix = "check the ids, and the issuer, subject and audience of the federated credential";
                self.exchange(url, &client_id, &read_credential_file(&file).await?, fix).await
            }
            AzureAuth::Certificate { tenant_id, client_id, cert_file, key_file } => {
                let url = self.token_url(tenant_id);
                let assertion = certificate_assertion(&url, client_id, cert_file, key_file).await?;
                let fix =
                    "check the ids, that the certificate is registered and current, and this machine's clock";
                self.exchange(url, client_id, &assertion, fix).await
            }
        }
    }

    fn token_url(&self, tenant: &str) -> String {
        format!("{}/{tenant}/oauth2/v2.0/token", self.authority)
    }

    async fn exchange(
        &self,
        url: String,
        client_id: &str,
        assertion: &Secret,
        fix: &str,
    ) -> Result<AccessToken, StoreError> {
        let scope = format!("{}/.default", self.resource);
        let pairs: [(&str, &[u8]); 5] = [
            ("grant_type", b"client_credentials"),
            ("client_id", client_id.as_bytes()),
            ("scope", scope.as_bytes()),
            ("client_assertion_type", b"urn:ietf:params:oauth:client-assertion-type:jwt-bearer"),
            ("client_assertion", assertion.expose()),
        ];
        AccessToken::request(&self.client, &Call::post_form(url, &pairs), "Entra ID", fix).await
    }

    /// App Service and Container Apps announce their endpoint in two variables. Anything else is a virtual machine.
    fn managed_identity_call(&self, client_id: Option<&str>) -> Call {
        let mut pairs = vec![("resource", self.resource.as_bytes())];
        pairs.extend(client_id.map(|id| ("client_id", id.as_bytes())));
        let query = form(&pairs);
        if let Some((endpoint, secret)) =
            variable("IDENTITY_ENDPOINT").zip(variable("IDENTITY_HEADER").map(Zeroizing::new))
        {
            return Call::get(format!("{endpoint}?api-version=2019-08-01&{}", *query))
                .header("x-identity-header", secret.as_bytes());
        }
        let host = variable("AZURE_POD_IDENTITY_AUTHORITY_HOST").unwrap_or(INSTANCE_METADATA.into());
        let url = format!(
            "{}/metadata/identity/oauth2/token?api-version=2018-02-01&{}",
            host.trim_end_matches('/'),
            *query
        );
        Call::get(url).header("metadata", b"true")
    }
}

async fn certificate_assertion(
    url: &str,
    client_id: &str,
    cert_file: &Path,
    key_file: &Path,
) -> Result<Secret, StoreError> {
    let read = async |file| read_small_file(file).await.map_err(|error| Cause::Denied.because(error));
    let pem = Zeroizing::new(legate_files::decode_lossy(&read(cert_file).await?));
    let certificate = CertificateDer::from_pem_slice(pem.as_bytes()).map_err(|_| {
        Cause::Invalid
            .because("it has no BEGIN CERTIFICATE line; give the certificate in PEM, converted with `openssl x509` or `openssl pkcs12` if necessary")
            .about(cert_file.display())
    })?;
    // Entra ID finds the registered certificate by this thumbprint. The signature does not rely on SHA-1.
    let thumbprint = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, &certificate));
    let claims = json!({ "iss": client_id, "sub": client_id, "aud": url });
    let (key, invalid) = (read(key_file).await?, |why| Cause::Invalid.because(why).about(key_file.display()));
    let assertion = JwtKey::from_pem(&key)
        .and_then(|key| key.sign(json!({ "x5t": thumbprint }), claims))
        .map_err(invalid)?;
    Identity::from_pem(pem.as_bytes(), &key).map_err(|_| {
        invalid(
            "it is not the key of the first certificate in `cert_file`; put the key's own certificate first",
        )
    })?;
    Ok(assertion)
}
