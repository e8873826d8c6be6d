//! A real Kubernetes API server. No pod runs.

use std::path::PathBuf;

use serde_json::{Value, json};
use tokio::process::Command;

use super::{free_port, tool};
use crate::{Output, Process, Rig, http_client, until};

pub struct Kubernetes {
    pub url: String,
    client: reqwest::Client,
    home: PathBuf,
    _processes: [Process; 2],
}

impl Kubernetes {
    /// The token of a cluster administrator.
    pub const ADMIN_TOKEN: &str = "lab-admin-token";

    pub async fn start(rig: &Rig) -> Self {
        let path = |name: &str| rig.site.path(&format!("../kubernetes/{name}")).display().to_string();
        let identity = rig.pki.issue(&["localhost", "127.0.0.1", "kubernetes.default.svc"]);
        rig.site.write("../kubernetes/cert.pem", identity.certificate);
        rig.site.write("../kubernetes/key.pem", identity.key);
        rig.site.write("../kubernetes/tokens.csv", format!("{},admin,1,system:masters\n", Self::ADMIN_TOKEN));

        let (etcd_port, port) = (free_port(), free_port());
        let (etcd_url, url) = (format!("http://127.0.0.1:{etcd_port}"), format!("https://127.0.0.1:{port}"));
        let etcd = Process::start(tool("etcd").args([
            format!("--data-dir={}", path("etcd")),
            format!("--listen-client-urls={etcd_url}"),
            format!("--advertise-client-urls={etcd_url}"),
            format!("--listen-peer-urls=http://127.0.0.1:{}", etcd_port + 1),
            "--unsafe-no-fsync".into(),
        ]));
        let mut server = tool("kube-apiserver");
        server.args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
        ]);
        server.args(["--authorization-mode=RBAC", "--service-cluster-ip-range=10.96.0.0/24"]).args([
            format!("--etcd-servers={etcd_url}"),
            format!("--secure-port={port}"),
            format!("--tls-cert-file={}", path("cert.pem")),
            format!("--tls-private-key-file={}", path("key.pem")),
            format!("--token-auth-file={}", path("tokens.csv")),
            format!("--service-account-issuer={url}"),
            format!("--service-account-key-file={}", path("cert.pem")),
            format!("--service-account-signing-key-file={}", path("key.pem")),
        ]);
        let config = json!({
            "current-context": "lab",
            "contexts": [{ "name": "lab", "context": { "cluster": "lab", "user": "admin" } }],
            "clusters": [{ "name": "lab", "cluster": { "server": url, "certificate-authority": rig.site.path("ca.pem") } }],
            "users": [{ "name": "admin", "user": { "token": Self::ADMIN_TOKEN } }],
        });
        rig.site.write("../kubernetes/.kube/config", config.to_string());
        let cluster = Self {
            url,
            client: http_client(&rig.pki),
            home: path("").into(),
            _processes: [etcd, Process::start(&mut server)],
        };
        let namespace = format!("{}/api/v1/namespaces/default", cluster.url);
        let is_ready = async || {
            cluster
                .client
                .get(&namespace)
                .bearer_auth(Self::ADMIN_TOKEN)
                .send()
                .await
                .ok()?
                .error_for_status()
                .ok()
        };
        until("Kubernetes to serve", is_ready).await;
        cluster
    }

    /// Returns a command in whose environment `helm` and `kubectl` act as the cluster administrator.
    pub fn command(&self, program: &str) -> Command {
        let mut command = tool(program);
        command.env("HOME", &self.home);
        command
    }

    /// Runs `kubectl` with the words of `arguments`.
    pub async fn kubectl(&self, arguments: &str) -> Output {
        Output::of(self.command("kubectl").args(arguments.split(' '))).await
    }

    /// Creates a service account in the namespace `default`, and returns its token for `audience`.
    pub async fn service_account_token(&self, name: &str, audience: &str) -> String {
        self.create("serviceaccounts", json!({ "metadata": { "name": name } })).await;
        let made = self
            .create(&format!("serviceaccounts/{name}/token"), json!({ "spec": { "audiences": [audience] } }))
            .await;
        made["status"]["token"].as_str().unwrap().to_owned()
    }

    async fn create(&self, path: &str, body: Value) -> Value {
        let request = self
            .client
            .post(format!("{}/api/v1/namespaces/default/{path}", self.url))
            .bearer_auth(Self::ADMIN_TOKEN);
        request.json(&body).send().await.unwrap().error_for_status().unwrap().json().await.unwrap()
    }
}
