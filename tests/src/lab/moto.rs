//! Runs moto, an emulator of AWS.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{free_port, tool};
use crate::{Process, Rig, http_client, until};

/// A running moto server, and a client that sets up secrets, users and roles in it.
pub struct Moto {
    pub process: Process,
    pub url: String,
    client: reqwest::Client,
}

impl Moto {
    pub async fn start(rig: &Rig) -> Self {
        let port = free_port().to_string();
        let process = Process::start(tool("moto_server").args(["-H", "127.0.0.1", "-p", &port]));
        let (url, client) = (format!("http://127.0.0.1:{port}"), http_client(&rig.pki));
        until("moto to listen", async || client.get(format!("{url}/moto-api/data.json")).send().await.ok())
            .await;
        Self { process, url, client }
    }

    pub async fn secrets(&self, region: &str, action: &str, body: Value) -> Value {
        let request =
            self.request(region, "secretsmanager").header("x-amz-target", format!("secretsmanager.{action}"));
        serde_json::from_str(
            &send(request.header("content-type", "application/x-amz-json-1.1").body(body.to_string())).await,
        )
        .unwrap()
    }

    /// Calls IAM, and returns its XML.
    pub async fn iam(&self, action: &str, parameters: &[(&str, &str)]) -> String {
        let encode = |(name, value): &(&str, &str)| {
            format!("&{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC))
        };
        let form = format!(
            "Action={action}&Version=2010-05-08{}",
            parameters.iter().map(encode).collect::<String>()
        );
        send(
            self.request("us-east-1", "iam")
                .header("content-type", "application/x-www-form-urlencoded")
                .body(form),
        )
        .await
    }

    /// Creates a user who is allowed to perform `actions`, and returns the user's access key.
    pub async fn user(&self, name: &str, actions: &[&str]) -> AccessKey {
        self.iam("CreateUser", &[("UserName", name)]).await;
        self.iam(
            "PutUserPolicy",
            &[("UserName", name), ("PolicyName", "lab"), ("PolicyDocument", &allow(actions))],
        )
        .await;
        let xml = self.iam("CreateAccessKey", &[("UserName", name)]).await;
        AccessKey { id: element(&xml, "AccessKeyId"), secret: element(&xml, "SecretAccessKey") }
    }

    /// Creates a role that is allowed to perform `actions`, and returns its ARN.
    pub async fn role(&self, name: &str, external_id: &str, actions: &[&str]) -> String {
        let trust = json!({ "Version": "2012-10-17", "Statement": [{
            "Effect": "Allow", "Action": "sts:AssumeRole", "Principal": { "AWS": "*" },
            "Condition": { "StringEquals": { "sts:ExternalId": external_id } },
        }] });
        let xml = self
            .iam("CreateRole", &[("RoleName", name), ("AssumeRolePolicyDocument", &trust.to_string())])
            .await;
        self.iam(
            "PutRolePolicy",
            &[("RoleName", name), ("PolicyName", "lab"), ("PolicyDocument", &allow(actions))],
        )
        .await;
        element(&xml, "Arn")
    }

    /// Makes moto require a valid signature, and a policy that allows the request, from now on.
    pub async fn check_signatures(&self) {
        send(
            self.client
                .post(format!("{}/moto-api/reset-auth", self.url))
                .header("content-type", "text/plain")
                .body("0"),
        )
        .await;
    }

    /// moto takes the region and the service from the signature's scope.
    fn request(&self, region: &str, service: &str) -> reqwest::RequestBuilder {
        let scope = format!(
            "AWS4-HMAC-SHA256 Credential=lab/20260101/{region}/{service}/aws4_request, SignedHeaders=host, Signature=0"
        );
        self.client.post(&self.url).header("authorization", scope)
    }
}

/// The access key of an IAM user.
pub struct AccessKey {
    pub id: String,
    pub secret: String,
}

impl AccessKey {
    pub fn put_in_environment(&self, rig: &mut Rig) {
        rig.site.set_env("AWS_ACCESS_KEY_ID", &self.id);
        rig.site.set_env("AWS_SECRET_ACCESS_KEY", &self.secret);
    }
}

async fn send(request: reqwest::RequestBuilder) -> String {
    let response = request.send().await.unwrap();
    assert!(response.status().is_success(), "{}", response.text().await.unwrap());
    response.text().await.unwrap()
}

fn allow(actions: &[&str]) -> String {
    json!({ "Version": "2012-10-17", "Statement": [{ "Effect": "Allow", "Action": actions, "Resource": "*" }] }).to_string()
}

fn element(xml: &str, name: &str) -> String {
    xml.split(&format!("<{name}>")).nth(1).unwrap().split('<').next().unwrap().to_owned()
}
