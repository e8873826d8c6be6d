//! Tests the AWS Secrets Manager store against moto, with moto's signature checks turned on.

use legate_tests::lab::Moto;
use legate_tests::*;
use serde_json::json;

use crate::aws::use_aws;
use crate::stores::token_sent;

const READ: &str = "secretsmanager:GetSecretValue";

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn every_form_of_reference_is_read_under_a_good_signature() {
    let mut rig = Rig::new().await;
    let moto = Moto::start(&rig).await;
    use_aws(&mut rig, &moto.url);
    let first =
        moto.secrets("eu-west-1", "CreateSecret", json!({ "Name": "app", "SecretString": "first" })).await;
    moto.secrets(
        "eu-west-1",
        "PutSecretValue",
        json!({ "SecretId": "app", "SecretString": r#"{"token":"second","none":null}"# }),
    )
    .await;
    moto.secrets("eu-west-1", "CreateSecret", json!({ "Name": "binary", "SecretBinary": "Ynl0ZXM=" })).await;
    let far = moto
        .secrets("us-east-2", "CreateSecret", json!({ "Name": "far", "SecretString": "from-ohio" }))
        .await;
    moto.user("legate", &[READ]).await.put_in_environment(&mut rig);
    moto.check_signatures().await;

    let cases = [
        ("aws:app#token".to_owned(), "second"),
        ("aws:app?stage=AWSPREVIOUS".to_owned(), "first"),
        (format!("aws:app?version={}", first["VersionId"].as_str().unwrap()), "first"),
        ("aws:binary".to_owned(), "bytes"),
        (format!("aws:{}", far["ARN"].as_str().unwrap()), "from-ohio"),
        ("aws:far".to_owned(), "secret_unavailable/not_found no"),
        ("aws:app#none".to_owned(), "secret_unavailable/not_found no"),
    ];
    cases
        .iter()
        .enumerate()
        .for_each(|(number, (reference, _))| rig.bearer(&format!("c{number}"), reference));
    let (_agent, mut link) = rig.start().await;
    for (number, (reference, expected)) in cases.iter().enumerate() {
        assert_eq!(token_sent(&rig, &mut link, &format!("c{number}")).await, *expected, "{reference}");
    }
    rig.site.set_env("AWS_SECRET_ACCESS_KEY", "wrong");
    assert_contains(
        &rig.site.legate(&["call", "c0", "/a"]).await.stderr,
        "does not accept the agent's credentials",
    );
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn a_profile_assumes_a_role_that_may_read_and_write() {
    let mut rig = Rig::new().await;
    let moto = Moto::start(&rig).await;
    use_aws(&mut rig, &moto.url);
    let key = moto.user("legate", &["sts:AssumeRole"]).await;
    let role = moto
        .role("secrets", "acme-42", &[READ, "secretsmanager:PutSecretValue", "secretsmanager:CreateSecret"])
        .await;
    moto.check_signatures().await;
    rig.site.write(
        "aws-credentials",
        format!("[legate]\naws_access_key_id = {}\naws_secret_access_key = {}\n", key.id, key.secret),
    );
    rig.site.set_env("AWS_SHARED_CREDENTIALS_FILE", rig.site.path("aws-credentials").display().to_string());
    rig.site.append("agent.toml", "profile = \"legate\"\nwritable = \"legate/**\"");
    rig.bearer("api", "aws:legate/app#token");
    let put =
        async |reference, value| rig.site.legate_with_input(&["secrets", "put", reference], value).await;
    assert_eq!(put("aws:legate/app#token", "by-the-user").await.status, 1);

    rig.site.append(
        "agent.toml",
        &format!("role_arn = \"{role}\"\nexternal_id = \"acme-42\"\nsts_endpoint = \"{}\"", moto.url),
    );
    put("aws:legate/app#token", "by-the-role").await.ok();
    put("aws:legate/app#other", "kept beside it").await.ok();
    rig.site.legate(&["call", "api", "/a"]).await.ok();
    assert_eq!(rig.origin.last().headers("authorization"), ["Bearer by-the-role"]);

    rig.site.replace("agent.toml", "acme-42", "acme-43");
    assert_contains(&rig.site.legate(&["call", "api", "/a"]).await.stderr, "`external_id`");
}
