//! moto, which stands in for AWS.

use serde_json::Value;

use super::{free_port, tool};
use crate::{Process, Rig, http_client, until};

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

    /// Calls Secrets Manager. moto takes the region from the signature's scope.
    pub async fn secrets(&self, region: &str, action: &str, body: Value) -> Value {
        let scope = format!(
            "AWS4-HMAC-SHA256 Credential=lab/20260101/{region}/secretsmanager/aws4_request, SignedHeaders=host, Signature=0"
        );
        let request = self
            .client
            .post(&self.url)
            .header("authorization", scope)
            .header("x-amz-target", format!("secretsmanager.{action}"));
        let response = request
            .header("content-type", "application/x-amz-json-1.1")
            .body(body.to_string())
            .send()
            .await
            .unwrap();
        assert!(response.status().is_success(), "{action}: {}", response.text().await.unwrap());
        response.json().await.unwrap()
    }
}
