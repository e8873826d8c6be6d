//! The real `legate-control`, serving TLS.

use std::path::PathBuf;

use serde_json::Value;

use crate::process::command;
use crate::{Output, Pki, Process, Rig, binary, until};

/// A client for the tests' own servers.
pub fn http_client(pki: &Pki) -> reqwest::Client {
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    let root = reqwest::Certificate::from_pem(pki.pem().as_bytes()).unwrap();
    reqwest::Client::builder().no_proxy().tls_certs_only([root]).timeout(crate::PATIENCE).build().unwrap()
}

pub struct Control {
    pub process: Process,
    pub url: String,
    dir: PathBuf,
    client: reqwest::Client,
}

impl Control {
    /// Starts it, and points the rig's agent at it in place of the scriptable plane.
    pub async fn start(rig: &Rig) -> Self {
        let dir = rig.site.path("../control");
        let control = |arguments: &[&str]| {
            let mut command = command(binary("legate-control"));
            command.env("LEGATE_CONTROL_DIR", &dir).env("RUST_LOG", "trace").args(arguments);
            command
        };
        let key = Output::of(&mut control(&["init"])).await.ok();
        std::fs::remove_file(rig.site.path("link-token")).unwrap();
        Output::of(control(&["agents", "add", "acme", "--token-file"]).arg(rig.site.path("link-token")))
            .await
            .ok();
        let identity = rig.pki.issue(&["control.corp.test", "127.0.0.1"]);
        rig.site.write("../control/cert.pem", identity.certificate);
        rig.site.write("../control/key.pem", identity.key);
        rig.site.write(
            "../control/control.toml",
            "listen = \"127.0.0.1:0\"\n[tls]\ncert_file = \"cert.pem\"\nkey_file = \"key.pem\"\n",
        );

        let process = Process::start(&mut control(&["serve"]));
        let url = process.wait_for_log("listening on https").await.rsplit(' ').next().unwrap().to_owned();
        rig.write_agent_toml(&format!("{}/v1/link", url.replace("https", "wss")), key.trim());
        Self { process, url, dir, client: http_client(&rig.pki) }
    }

    pub async fn api(&self, method: reqwest::Method, path: &str, body: Option<Value>) -> Value {
        let token = std::fs::read_to_string(self.dir.join("api-token")).unwrap();
        let request = self.client.request(method, format!("{}{path}", self.url)).bearer_auth(token.trim());
        let request = body.iter().fold(request, reqwest::RequestBuilder::json);
        request.send().await.unwrap().json().await.unwrap()
    }

    pub async fn job(&self, job: Value) -> Value {
        self.api(reqwest::Method::POST, "/v1/agents/acme/jobs", Some(job)).await
    }

    pub async fn wait_for_instances(&self, count: usize) {
        let linked = async || {
            let agents = self.api(reqwest::Method::GET, "/v1/agents", None).await;
            (agents["agents"][0]["instances"]
                .as_array()?
                .iter()
                .filter(|instance| instance["draining"] == false)
                .count()
                == count)
                .then_some(())
        };
        until("the instances to link", linked).await;
    }

    pub async fn wait_for_agent(&self) {
        self.wait_for_instances(1).await;
    }
}
