//! Tests the AWS Secrets Manager store against a mock that can misbehave.

use std::sync::atomic::{AtomicBool, Ordering};

use legate_tests::*;
use serde_json::json;

use crate::canary::assert_free_of;
use crate::stores::token_sent;

/// Points a store named `aws` at `endpoint`, with keys from the environment.
pub(crate) fn use_aws(rig: &mut Rig, endpoint: &str) {
    rig.site.append(
        "agent.toml",
        &format!("[stores.aws]\ntype = \"aws\"\nregion = \"eu-west-1\"\nendpoint = \"{endpoint}\""),
    );
    rig.site.set_env("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE");
    rig.site.set_env("AWS_SECRET_ACCESS_KEY", "aws-secret-key-value");
}

#[tokio::test]
async fn aws_responses_stay_out_of_the_log_even_when_they_cannot_be_parsed() {
    let mut rig = Rig::new().await;
    let aws = Origin::start(None).await;
    use_aws(&mut rig, &aws.url());
    rig.site.set_env("RUST_LOG", "trace,aws_smithy_runtime=trace");
    rig.site.set_env("LOG_SENSITIVE_BODIES", "true");
    rig.bearer("api", "aws:prod/api#token");
    let (agent, mut link) = rig.start().await;

    aws.on("/", |_| Reply::ok(json!({ "SecretString": json!({ "token": SECRET }).to_string() }).to_string()));
    assert_eq!(token_sent(&rig, &mut link, "api").await, SECRET);
    assert_contains(aws.last().headers("authorization")[0], "/eu-west-1/secretsmanager/aws4_request");

    aws.on("/", |_| Reply::ok(json!({ "CreatedDate": SECRET }).to_string()));
    assert!(token_sent(&rig, &mut link, "api").await.starts_with("secret_unavailable"));
    for secret in [SECRET, "aws-secret-key-value"] {
        assert_free_of(secret, &[("the log", &agent.log())]);
    }
}

fn value(text: &str) -> Reply {
    Reply::ok(json!({ "SecretString": text }).to_string())
}

fn error(status: u16, code: &str) -> Reply {
    Reply::new(status, &[], json!({ "__type": code, "message": "store text" }).to_string())
}

async fn rig_with_aws() -> (Rig, Origin) {
    let (mut rig, aws) = (Rig::new().await, Origin::start(None).await);
    use_aws(&mut rig, &aws.url());
    rig.bearer("api", "aws:prod/api");
    (rig, aws)
}

#[tokio::test]
async fn a_hundred_jobs_share_a_read_that_is_throttled_at_first() {
    let (rig, aws) = rig_with_aws().await;
    let is_first = AtomicBool::new(true);
    aws.on("/", move |_| {
        if is_first.swap(false, Ordering::SeqCst) {
            error(400, "ThrottlingException")
        } else {
            value("token")
        }
    });
    let (_agent, mut link) = rig.start().await;
    link.send(&Vec::from_iter((0..100).map(|_| get("/a")))).await;
    assert!(link.next_records(100).await.iter().all(|result| result.outcome() == "200"));
    assert!((2..=4).contains(&aws.requests().len()), "{} reads", aws.requests().len());
}

#[tokio::test]
async fn errors_are_told_apart_and_only_transient_ones_are_retried() {
    let (rig, aws) = rig_with_aws().await;
    let (agent, mut link) = rig.start().await;
    for (reply, reason, reads) in [
        (error(400, "ThrottlingException"), "throttled", 4),
        (error(500, "InternalServiceError"), "failed", 4),
        (error(400, "AccessDeniedException"), "denied", 1),
        (error(400, "DecryptionFailure"), "denied", 1),
        (error(400, "ResourceNotFoundException"), "not_found", 1),
        (value(""), "invalid", 1),
        (Reply::ok("{}"), "invalid", 1),
    ] {
        let before = aws.requests().len();
        aws.on("/", move |_| reply.clone());
        assert_eq!(token_sent(&rig, &mut link, "api").await, format!("secret_unavailable/{reason} no"));
        assert_eq!(aws.requests().len() - before, reads, "{reason}");
    }
    assert!(!agent.log().contains("store text"));
}

#[tokio::test]
async fn a_web_identity_and_a_container_give_credentials() {
    let (mut rig, aws) = rig_with_aws().await;
    aws.on("/", |_| value("token"));
    let issuer = Origin::start(None).await;
    let keys = |id| {
        format!(
            "<AccessKeyId>{id}</AccessKeyId><SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken><Expiration>2099-01-01T00:00:00Z</Expiration>"
        )
    };
    let result = format!(
        "<AssumeRoleWithWebIdentityResult><Credentials>{}</Credentials></AssumeRoleWithWebIdentityResult>",
        keys("WEB")
    );
    issuer.on("/", move |_| {
        Reply::ok(format!("<AssumeRoleWithWebIdentityResponse>{result}</AssumeRoleWithWebIdentityResponse>"))
    });
    let of_container = json!({ "AccessKeyId": "POD", "SecretAccessKey": "s", "Token": "t", "Expiration": "2099-01-01T00:00:00Z" });
    issuer.on("/container", move |_| Reply::ok(of_container.to_string()));

    rig.site.env.clear();
    rig.site.set_env("AWS_CONTAINER_CREDENTIALS_FULL_URI", format!("{}/container", issuer.url()));
    rig.site.legate(&["call", "api", "/a"]).await.ok();
    assert_contains(aws.last().headers("authorization")[0], "Credential=POD/");

    rig.site.write("web-token", "projected-jwt");
    rig.site.set_env("AWS_WEB_IDENTITY_TOKEN_FILE", rig.site.path("web-token").display().to_string());
    rig.site.set_env("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/legate");
    rig.site.set_env("AWS_ENDPOINT_URL_STS", issuer.url());
    rig.site.legate(&["call", "api", "/a"]).await.ok();
    assert_contains(aws.last().headers("authorization")[0], "Credential=WEB/");
    assert_contains(&String::from_utf8_lossy(&issuer.last().body), "WebIdentityToken=projected-jwt");

    rig.site.env.clear();
    assert_contains(&rig.site.legate(&["call", "api", "/a"]).await.stderr, "no AWS credentials were found");
}
