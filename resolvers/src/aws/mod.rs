//! AWS Secrets Manager.

mod transport;

use aws_config::{BehaviorVersion, Region};
use aws_sdk_secretsmanager::Client;
use aws_sdk_secretsmanager::error::{ProvideErrorMetadata, SdkError};
use legate_dial::ServiceClient;
use legate_policy::{AwsStore, Location, Selector};
use tokio::sync::OnceCell;

use crate::{Cause, Secret, StoreError};

pub(crate) struct SecretsManager {
    config: AwsStore,
    http: ServiceClient,
    /// Made at first use, since loading the SDK reads files.
    client: OnceCell<Client>,
}

impl SecretsManager {
    pub(crate) fn new(config: &AwsStore, http: ServiceClient) -> Self {
        Self { config: config.clone(), http, client: OnceCell::new() }
    }

    pub(crate) async fn read(&self, location: &Location) -> Result<Secret, StoreError> {
        let request = self.client().await.get_secret_value().secret_id(location.path());
        let request = match location.selector() {
            Selector::Current => request,
            Selector::Version(id) => request.version_id(id),
            Selector::Stage(label) => request.version_stage(label),
        };
        let value = request.send().await.map_err(|error| describe(&error))?;
        let bytes =
            value.secret_string.map(String::into_bytes).or(value.secret_binary.map(|blob| blob.into_inner()));
        Ok(Secret::new(bytes.unwrap_or_default()))
    }

    async fn client(&self) -> &Client {
        let load = || async {
            let mut loader = aws_config::defaults(BehaviorVersion::latest())
                .region(Region::new(self.config.region.clone()))
                .http_client(transport::client(self.http.clone()));
            if let Some(endpoint) = &self.config.endpoint {
                loader = loader.endpoint_url(endpoint.as_str());
            }
            Client::new(&loader.load().await)
        };
        self.client.get_or_init(load).await
    }
}

/// Only the error's code is used: the SDK's own text can quote the answer, secret and all.
fn describe<E: ProvideErrorMetadata + std::error::Error + 'static, R: std::fmt::Debug>(
    error: &SdkError<E, R>,
) -> StoreError {
    match error.code() {
        Some("ResourceNotFoundException") => {
            Cause::NotFound.because("AWS has no such secret, version or stage")
        }
        Some("ThrottlingException") => Cause::Throttled.because("AWS throttled the read"),
        Some("AccessDeniedException") => {
            Cause::Denied.because("AWS refused; allow secretsmanager:GetSecretValue on this secret")
        }
        Some(code) if code.bytes().all(|byte| byte.is_ascii_alphabetic()) => {
            Cause::Denied.because(format!("AWS answered {code}"))
        }
        _ => Cause::Unreachable.because("AWS could not be reached, or the agent has no AWS credentials"),
    }
}
