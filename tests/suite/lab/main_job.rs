//! Tests a job from end to end. Only the target is a mock.

use legate_tests::lab::{Moto, Vault};
use legate_tests::*;
use serde_json::json;

use crate::aws::use_aws;
use crate::canary::assert_free_of;

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn a_job_over_wss_carries_the_current_secret_of_vault_and_of_aws() {
    let mut rig = Rig::new().await;
    let (control, vault, moto) = tokio::join!(Control::start(&rig), Vault::start(&rig), Moto::start(&rig));
    vault.serve(&rig, &["kv/data/grafana"]).await;
    use_aws(&mut rig, &moto.url);
    rig.site.set_env("RUST_LOG", "trace");
    rig.bearer("from-vault", "vault:kv/grafana#token");
    rig.bearer("from-aws", "aws:prod/grafana#token");
    moto.secrets("eu-west-1", "CreateSecret", json!({ "Name": "prod/grafana" })).await;
    let agent = rig.site.run_agent();
    control.wait_for_agent().await;

    for round in 1..=3 {
        let (in_vault, in_aws) = (format!("{SECRET}-vault-{round}"), format!("{SECRET}-aws-{round}"));
        vault.write("kv/data/grafana", json!({ "data": { "token": in_vault } })).await;
        let value =
            json!({ "SecretId": "prod/grafana", "SecretString": json!({ "token": in_aws }).to_string() });
        moto.secrets("eu-west-1", "PutSecretValue", value).await;

        for (connection, token) in [("from-vault", in_vault), ("from-aws", in_aws)] {
            let result = control.job(json!({ "connection": connection, "url": "/echo" })).await;
            assert_contains(
                result["body"].as_str().unwrap_or(&result.to_string()),
                "Authorization: Bearer [REDACTED]\r\n",
            );
            assert_eq!(rig.origin.last().headers("authorization"), [format!("Bearer {token}")]);
        }
    }
    let places = [
        ("the log", &*agent.log()),
        ("the plane's log", &control.process.log()),
        ("the audit record", &rig.site.audit_text()),
    ];
    assert_free_of(SECRET, &places);
}
