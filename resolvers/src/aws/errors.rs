//! Converts the SDK's errors, using only their codes and types. The SDK's error text can quote a response,
//! including the secret.

use std::error::Error;

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_secretsmanager::config::http::HttpResponse;
use aws_sdk_secretsmanager::error::{ProvideErrorMetadata, SdkError};
use legate_dial::ServiceError;

use crate::{Cause, StoreError};

pub(super) fn describe<E: ProvideErrorMetadata + Error + 'static>(
    error: &SdkError<E, HttpResponse>,
) -> StoreError {
    let status = error.raw_response().map(|response| response.status().as_u16());
    match (error.code().unwrap_or_default(), status) {
        ("ResourceNotFoundException", _) => {
            Cause::NotFound.because("AWS has no such secret, version or stage in that region")
        }
        ("InvalidRequestException", _) => {
            Cause::NotFound.because("the secret is marked for deletion, or managed by another service")
        }
        ("ThrottlingException" | "Throttling" | "TooManyRequestsException" | "RequestLimitExceeded", _)
        | (_, Some(429)) => {
            Cause::Throttled.because("AWS throttled the call and every retry; give the store a `cache`")
        }
        ("AccessDeniedException" | "AccessDenied", _) => {
            Cause::Denied.because("AWS refused; check the IAM policy and the secret's resource policy")
        }
        ("DecryptionFailure" | "EncryptionFailure", _) => {
            Cause::Denied.because("AWS cannot use the secret's KMS key; check the key's policy")
        }
        (
            "UnrecognizedClientException"
            | "InvalidClientTokenId"
            | "InvalidSignatureException"
            | "ExpiredTokenException",
            _,
        )
        | (_, Some(401 | 403)) => Cause::Denied
            .because("AWS does not accept the agent's credentials; check them, and this machine's clock"),
        ("LimitExceededException", _) => Cause::Failed
            .because("a Secrets Manager quota was reached, such as the number of versions of a secret"),
        (_, Some(status @ 500..)) => Cause::Failed.because(format!("AWS failed with status {status}")),
        (_, Some(status)) => Cause::Invalid.because(format!(
            "AWS's response (status {status}) cannot be used; check the name and `endpoint`"
        )),
        (_, None) if matches!(error, SdkError::TimeoutError(_)) => {
            Cause::Stalled.because("AWS did not respond in time")
        }
        (_, None) => from_causes(error),
    }
}

/// Converts the error of a call that got no response.
pub(super) fn from_causes(error: &(dyn Error + 'static)) -> StoreError {
    let causes = || std::iter::successors(Some(error), |&error| error.source());
    if let Some(transport) = causes().find_map(|cause| cause.downcast_ref::<ServiceError>()) {
        return if matches!(transport, ServiceError::TimedOut(_)) {
            Cause::Stalled
        } else {
            Cause::Unreachable
        }
        .because(transport);
    }
    match causes().filter_map(|cause| cause.downcast_ref::<CredentialsError>()).last() {
        Some(CredentialsError::CredentialsNotLoaded(_)) => no_credentials(),
        Some(_) => Cause::Denied.because(
            "AWS gave the agent no credentials; check the profile, the role's trust policy and `external_id`",
        ),
        None => {
            Cause::Unreachable.because("the request to AWS could not be made; check `region` and `endpoint`")
        }
    }
}

pub(super) fn no_credentials() -> StoreError {
    Cause::Denied.because("no AWS credentials were found in the environment, a profile, a web identity, a container or the instance")
}
