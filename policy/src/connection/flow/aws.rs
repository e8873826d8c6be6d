//! `[aws]`: the AWS service that a connection signs for, and the operations that a job may run (LEGATE-SEC-020).

use std::collections::BTreeMap;

use legate_allowlist::Origin;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::connection::Class;
use crate::{AwsIdentity, ServiceUrl};

/// The services that tell operations apart by method and path. The agent cannot name such a service's operations, so
/// only services that hand out no credentials are listed.
const REST_SERVICES: [&str; 7] = ["s3", "execute-api", "es", "aoss", "aps", "bedrock", "route53"];

/// An operation with one of these in its name may return a credential. Names are compared in lower case.
const CREDENTIAL_WORDS: &[&str] = &[
    "token",
    "credential",
    "secret",
    "password",
    "accesskey",
    "apikey",
    "keypair",
    "datakey",
    "privatekey",
    "presigned",
    "signedurl",
    "assumerole",
    "assumeroot",
    "decrypt",
    "initiateauth",
    "authchallenge",
    "userpoolclient",
    "getparameter",
    "vpnconnection",
    "vpntunnel",
    "accessdetails",
    "streamingurl",
    "connectionurl",
    "loginprofile",
    "impersonat",
    "registrylogin",
    "sessionendpoint",
    "uiurl",
];
/// These operations return a credential although their names do not say so.
const CREDENTIAL_OPERATIONS: &[&str] = &[
    "createactivation",
    "createbuild",
    "createvirtualmfadevice",
    "decapsulate",
    "describeidentityprovider",
    "executecommand",
    "exportcertificate",
    "generatemac",
    "getcomputeaccess",
    "getconnection",
    "getconnections",
    "getdownloadurlforlayer",
    "getidentityproviderbyidentifier",
    "getinstanceaccess",
    "getjobdetails",
    "getspacedataaccess",
    "getthirdpartyjobdetails",
    "listwebhooks",
    "opentunnel",
    "pollforjobs",
    "reencrypt",
    "registerclient",
    "registercomputenodegroupinstance",
    "resumesession",
    "sign",
    "startsandboxconnection",
    "startsession",
];
/// These operations have one of the `CREDENTIAL_WORDS`, but return no credential.
const HARMLESS_OPERATIONS: &[&str] = &[
    "describekeypairs",
    "describesecret",
    "getaccesskeyinfo",
    "getaccesskeylastused",
    "getaccountpasswordpolicy",
    "generatecredentialreport",
    "getcredentialreport",
    "getloginprofile",
    "listaccesskeys",
    "listsecrets",
    "listsecretversionids",
    "rotatesecret",
    "updateaccesskey",
];

/// An operation whose name starts with one of these is never a read.
const WRITING_VERBS: &[&str] = &[
    "Create",
    "Delete",
    "Put",
    "Update",
    "Modify",
    "Terminate",
    "Attach",
    "Detach",
    "Reboot",
    "Run",
    "BatchWrite",
    "BatchDelete",
    "TransactWrite",
];
/// In S3, a query key can turn a request into another operation, such as one that makes an object public. These keys only
/// list objects, or upload an object in parts.
const S3_QUERY_KEYS: [&str; 12] = [
    "continuation-token",
    "delimiter",
    "encoding-type",
    "list-type",
    "marker",
    "max-keys",
    "partNumber",
    "prefix",
    "start-after",
    "uploadId",
    "uploads",
    "x-id",
];

/// The AWS service, for the kind `aws_sigv4`. The agent signs each request with credentials from the standard AWS
/// chain, or with those of a role.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::connection) struct AwsTable {
    /// The service's name in AWS request signatures, such as `dynamodb`, `logs` or `s3`.
    service: String,
    /// The region, such as `"eu-west-1"`. Global services, such as IAM, use `"us-east-1"`.
    region: String,
    /// The class of each operation that a job may run, as in `{ GetItem = "read" }`. Any other operation is
    /// refused. You cannot list an operation that returns credentials. For the services `s3`, `execute-api`,
    /// `es`, `aoss`, `aps`, `bedrock` and `route53`, list the connection's `paths` instead. Every other
    /// service requires `operations`.
    operations: Option<BTreeMap<String, Class>>,
    /// The AWS profile to take credentials from, instead of the standard chain.
    profile: Option<String>,
    /// The ARN of a role to assume. The session is named `legate-AGENT_ID`.
    role_arn: Option<String>,
    /// The external id that the role's trust policy asks for. It requires `role_arn`.
    external_id: Option<String>,
    /// A URL that replaces the public endpoint of STS when the agent assumes the role. It requires `role_arn`.
    sts_endpoint: Option<ServiceUrl>,
}

/// An AWS service, and the identity that signs for it.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Aws {
    /// The name that the service is signed for.
    pub service: String,
    /// The identity that signs.
    pub identity: AwsIdentity,
    /// The operations that a job may run. It is `None` for a service that tells operations apart by path.
    pub operations: Option<BTreeMap<String, Class>>,
}

impl AwsTable {
    pub(super) fn validate(self, has_paths: bool, origin: Option<&Origin>) -> Result<Aws, String> {
        let Self { service, region, operations, profile, role_arn, external_id, sts_endpoint } = self;
        let identity = AwsIdentity { region, profile, role_arn, external_id, sts_endpoint };
        identity.validate()?;
        if !crate::units::is_name(&service.replace('.', "-")) {
            return Err(
                "write `service` as the name that it is signed for, in lower case, such as \"dynamodb\""
                    .into(),
            );
        }
        if let Some(region) = origin.and_then(region_of).filter(|region| *region != identity.region) {
            return Err(format!(
                "the origin is in {region}, so AWS would refuse a signature for {}; correct one of them",
                identity.region
            ));
        }
        let is_rest = REST_SERVICES.contains(&service.as_str());
        match &operations {
            Some(_) if is_rest => {
                return Err(format!("`{service}` is limited by `methods` and `paths`; remove `operations`"));
            }
            None if is_rest && !has_paths => {
                return Err(format!(
                    "`{service}` needs `paths`, above the first [section]; list what a job may reach"
                ));
            }
            None if !is_rest => {
                return Err(format!(
                    "list the `operations` that a job may run, as in operations = {{ GetItem = \"read\" }}; only these services use paths instead: {}",
                    REST_SERVICES.join(", ")
                ));
            }
            _ => {}
        }
        for (name, class) in operations.iter().flatten() {
            if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
                return Err(format!(
                    "`{name}` is not an operation; write one name such as GetItem, with no prefix or wildcard"
                ));
            }
            if *class == Class::Read && WRITING_VERBS.iter().any(|verb| name.starts_with(verb)) {
                return Err(format!(
                    "`{name}` cannot be a read; write \"write_reversible\" or \"write_irreversible\""
                ));
            }
            if returns_credentials(&service, name) {
                return Err(format!(
                    "`{name}` can return a credential, with which the platform could act without the agent; remove it from `operations`"
                ));
            }
        }
        Ok(Aws { service, identity, operations })
    }
}

impl Aws {
    /// Returns the default of the connection's `query_keys`, if the service has one.
    pub(in crate::connection) fn default_query_keys(&self) -> Option<Vec<String>> {
        (self.service == "s3").then(|| S3_QUERY_KEYS.map(String::from).into())
    }
}

/// Returns the region in a host such as `dynamodb.eu-west-1.amazonaws.com`.
fn region_of(origin: &Origin) -> Option<String> {
    let host = origin.host().to_string();
    let label = host.strip_suffix(".amazonaws.com")?.rsplit('.').next()?;
    let is_region = label.matches('-').count() >= 2
        && label.ends_with(|c: char| c.is_ascii_digit())
        && !label.starts_with("s3");
    is_region.then(|| label.into())
}

fn returns_credentials(service: &str, operation: &str) -> bool {
    let name = operation.to_ascii_lowercase();
    if service == "sts" {
        return !matches!(name.as_str(), "getcalleridentity" | "getaccesskeyinfo");
    }
    let is_harmless = HARMLESS_OPERATIONS.contains(&name.as_str()) || name.starts_with("delete");
    CREDENTIAL_OPERATIONS.contains(&name.as_str())
        || (!is_harmless && CREDENTIAL_WORDS.iter().any(|word| name.contains(word)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operations_that_return_credentials_are_recognised() {
        let refused = "sts:AssumeRole sts:GetSessionToken sts:AnythingNew iam:CreateAccessKey iam:CreateServiceSpecificCredential \
                       secretsmanager:BatchGetSecretValue ssm:GetParametersByPath ssm:StartSession ecr:GetAuthorizationToken \
                       kms:Decrypt kms:GenerateDataKey ec2:GetPasswordData ec2:CreateKeyPair ec2:DescribeVpnConnections \
                       redshift:GetClusterCredentials acm:ExportCertificate cognito-idp:AdminInitiateAuth ecs:executecommand \
                       cognito-idp:ListUserPoolClientSecrets wafv2:ListAPIKeys workmail:AssumeImpersonationRole kms:GenerateMac";
        let allowed = "sts:GetCallerIdentity iam:ListAccessKeys secretsmanager:DescribeSecret secretsmanager:ListSecrets \
                       ec2:DescribeInstances dynamodb:GetItem logs:FilterLogEvents ssm:DescribeParameters";
        for (list, expected) in [(refused, true), (allowed, false)] {
            for (service, name) in list.split_whitespace().filter_map(|entry| entry.split_once(':')) {
                assert_eq!(returns_credentials(service, name), expected, "{service}:{name}");
            }
        }
    }
}
