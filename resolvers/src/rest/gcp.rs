//! The Google Secret Manager store, and its logins.

use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use legate_dial::{Dialer, read_small_file};
use legate_policy::{GcpAuth, GcpStore, Location, Selector, ServiceUrl};
use serde::Deserialize;
use serde_json::json;
use zeroize::Zeroizing;

use super::access_token::{AccessToken, SharedToken, refusal};
use super::client::{Call, Client, variable, with_retries};
use crate::{Cause, JwtKey, Secret, StoreError, read_credential_file};

const ENDPOINT: &str = "https://secretmanager.googleapis.com";
const STS_ENDPOINT: &str = "https://sts.googleapis.com";
const IAM_ENDPOINT: &str = "https://iamcredentials.googleapis.com";
const METADATA_HOST: &str = "169.254.169.254";
const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const IMPERSONATION_SECONDS: u64 = 3600;

pub(crate) struct SecretManager {
    config: GcpStore,
    client: Client,
    token: SharedToken,
}

#[derive(Deserialize)]
struct KeyFile {
    client_email: String,
    private_key: Zeroizing<String>,
    private_key_id: Option<String>,
    token_uri: String,
}

#[derive(Deserialize)]
struct Version {
    payload: Payload,
}

#[derive(Deserialize)]
struct Payload {
    #[serde(default)]
    data: Zeroizing<String>,
}

fn endpoint<'a>(own: &'a Option<ServiceUrl>, public: &'a str) -> &'a str {
    own.as_ref().map_or(public, ServiceUrl::as_str)
}

impl SecretManager {
    pub(crate) fn new(config: &GcpStore, dialer: &Dialer) -> Self {
        let client =
            Client::new(dialer.for_service(&config.ca_files, None).with_ca_setting(crate::CA_SETTING));
        Self { config: config.clone(), client, token: SharedToken::default() }
    }

    pub(crate) async fn read(&self, location: &Location) -> Result<Secret, StoreError> {
        let version = if let Selector::Version(version) = location.selector() { version } else { "latest" };
        let (base, project) = (endpoint(&self.config.endpoint, ENDPOINT), &self.config.project);
        let url =
            format!("{base}/v1/projects/{project}/secrets/{}/versions/{version}:access", location.path());
        with_retries(|| async {
            let reply = self.token.read(&self.client, &url, || self.log_in()).await?;
            Err(match (reply.status, reply.error_code("/error/status").as_deref()) {
                (200, _) => {
                    let version = serde_json::from_slice::<Version>(reply.body.expose()).ok();
                    let value = version.and_then(|version| BASE64_STANDARD.decode(&version.payload.data).ok());
                    return value.map(Secret::new).ok_or_else(|| reply.error("Secret Manager"));
                }
                (404, _) => Cause::NotFound.because("the project has no such secret or version"),
                (_, Some("FAILED_PRECONDITION")) => {
                    Cause::NotFound.because("that version is disabled or destroyed; enable it, or add a version")
                }
                (403, _) => Cause::Denied.because(
                    "Google refused; check `project`, and give the identity the role roles/secretmanager.secretAccessor",
                ),
                _ => reply.error("Secret Manager"),
            })
        })
        .await
    }

    pub(crate) async fn check_login(&self) -> Result<String, StoreError> {
        self.token.get(self.log_in()).await.map(|_| "got a token, which reading a secret will prove".into())
    }

    pub(crate) fn services(&self) -> Vec<(String, &Dialer)> {
        let mut urls = Vec::new();
        if let GcpAuth::WorkloadIdentity { service_account, sts_endpoint, iam_endpoint, .. } =
            &self.config.auth
        {
            urls.push(endpoint(sts_endpoint, STS_ENDPOINT));
            urls.extend(service_account.as_ref().map(|_| endpoint(iam_endpoint, IAM_ENDPOINT)));
        }
        urls.push(endpoint(&self.config.endpoint, ENDPOINT));
        urls.dedup();
        urls.into_iter().map(|url| (url.to_owned(), &self.client.dialer)).collect()
    }

    pub(crate) fn clear(&self) {
        self.token.clear();
    }

    async fn log_in(&self) -> Result<AccessToken, StoreError> {
        match &self.config.auth {
            GcpAuth::Metadata {} => {
                let host = variable("GCE_METADATA_HOST").unwrap_or(METADATA_HOST.into());
                let url = format!("http://{host}/computeMetadata/v1/instance/service-accounts/default/token");
                let (call, fix) = (
                    Call::get(url).header("metadata-flavor", b"Google"),
                    "attach a service account to this machine or pod",
                );
                AccessToken::request(&self.client, &call, "Google's metadata server", fix).await
            }
            GcpAuth::KeyFile { key_file } => self.log_in_with_key(key_file).await,
            GcpAuth::WorkloadIdentity {
                audience,
                token_file,
                service_account,
                sts_endpoint,
                iam_endpoint,
            } => {
                let federated =
                    self.exchange(endpoint(sts_endpoint, STS_ENDPOINT), audience, token_file).await?;
                match service_account {
                    Some(account) => {
                        self.impersonate(endpoint(iam_endpoint, IAM_ENDPOINT), account, &federated).await
                    }
                    None => Ok(federated),
                }
            }
        }
    }

    async fn log_in_with_key(&self, file: &Path) -> Result<AccessToken, StoreError> {
        let invalid = |why| Cause::Invalid.because(why).about(file.display());
        let bytes = read_small_file(file).await.map_err(|error| Cause::Denied.because(error))?;
        // serde's errors quote their input, so only their position is used.
        let key: KeyFile = serde_json::from_str(&Zeroizing::new(legate_files::decode_lossy(&bytes))).map_err(|error| {
            let why = match error.is_data() {
                true => "it is not a service account's key; for a federation, use the method `workload_identity`".into(),
                false => format!("it is not valid JSON, at line {} and column {}; download the key again", error.line(), error.column()),
            };
            Cause::Invalid.because(why).about(file.display())
        })?;
        let claims = json!({ "iss": key.client_email, "aud": key.token_uri, "scope": SCOPE });
        let assertion = JwtKey::from_pem(key.private_key.as_bytes())
            .and_then(|signer| signer.sign(json!({ "kid": key.private_key_id }), claims))
            .map_err(invalid)?;
        let pairs: [(&str, &[u8]); 2] = [
            ("grant_type", b"urn:ietf:params:oauth:grant-type:jwt-bearer"),
            ("assertion", assertion.expose()),
        ];
        let fix = "check that the key and its account are enabled, and this machine's clock";
        AccessToken::request(&self.client, &Call::post_form(key.token_uri, &pairs), "Google", fix).await
    }

    async fn exchange(
        &self,
        base: &str,
        audience: &str,
        token_file: &Path,
    ) -> Result<AccessToken, StoreError> {
        let token = read_credential_file(token_file).await?;
        let pairs: [(&str, &[u8]); 6] = [
            ("grant_type", b"urn:ietf:params:oauth:grant-type:token-exchange"),
            ("audience", audience.as_bytes()),
            ("scope", SCOPE.as_bytes()),
            ("requested_token_type", b"urn:ietf:params:oauth:token-type:access_token"),
            ("subject_token_type", b"urn:ietf:params:oauth:token-type:jwt"),
            ("subject_token", token.expose()),
        ];
        let fix = "check `auth.audience`, and that the provider accepts the token's issuer and audience";
        AccessToken::request(
            &self.client,
            &Call::post_form(format!("{base}/v1/token"), &pairs),
            "Google's STS",
            fix,
        )
        .await
    }

    async fn impersonate(
        &self,
        base: &str,
        account: &str,
        federated: &AccessToken,
    ) -> Result<AccessToken, StoreError> {
        let url = format!("{base}/v1/projects/-/serviceAccounts/{account}:generateAccessToken");
        let body = json!({ "scope": [SCOPE], "lifetime": format!("{IMPERSONATION_SECONDS}s") });
        let reply = self.client.send(&Call::post_json(url, &body).bearer(&federated.value)).await?;
        if reply.status != 200 {
            let fix = "check `auth.service_account`, and give the identity the role roles/iam.workloadIdentityUser on it";
            return Err(refusal(&reply, "Google's IAM", fix));
        }
        Ok(AccessToken::new(reply.field("accessToken")?, Duration::from_secs(IMPERSONATION_SECONDS)))
    }
}
