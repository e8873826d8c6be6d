//! Runs a real Gitea server.

use std::path::PathBuf;

use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{free_port, unprivileged, wait_for_port};
use crate::{ApiResponse, Output, Process, Rig, http_client};

/// A running Gitea with TLS. Its administrator is `ops`, who has the empty private repository `ops/app`.
pub struct Gitea {
    pub url: String,
    /// The administrator's access token, which has every scope.
    pub token: String,
    client: reqwest::Client,
    _process: Process,
    home: TempDir,
}

impl Gitea {
    pub async fn start(rig: &Rig) -> Self {
        // On a disk, Gitea spends seconds in `fsync` while it creates its tables.
        let (home, port) = (TempDir::new_in("/dev/shm").unwrap(), free_port());
        let (url, identity) = (format!("https://127.0.0.1:{port}"), rig.pki.for_loopback());
        let folder = home.path().display();
        let settings = format!(
            "[server]
PROTOCOL = https
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = {url}/
CERT_FILE = {folder}/cert.pem
KEY_FILE = {folder}/key.pem
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
[repository]
ROOT = {folder}/repositories
[security]
INSTALL_LOCK = true
[webhook]
ALLOWED_HOST_LIST = loopback
[cron.update_checker]
ENABLED = false
"
        );
        for (file, text) in
            [("app.ini", settings), ("cert.pem", identity.certificate), ("key.pem", identity.key)]
        {
            std::fs::write(home.path().join(file), text).unwrap();
        }
        let gitea = |arguments: &str| {
            let mut command = unprivileged("gitea");
            command.env("HOME", home.path()).env("GITEA_WORK_DIR", home.path());
            command.arg("--config").arg(home.path().join("app.ini")).args(arguments.split(' '));
            command
        };
        let process = Process::start(&mut gitea("web"));
        wait_for_port(port).await;
        let create = "admin user create --admin --username ops --email ops@corp.test --random-password \
                      --must-change-password=false --access-token";
        let token = Output::of(&mut gitea(create)).await.ok().split_whitespace().last().unwrap().into();
        let server = Self { url, token, client: http_client(&rig.pki), _process: process, home };
        server.post("/api/v1/user/repos", json!({ "name": "app", "private": true })).await;
        server
    }

    /// The folder of the bare repository `ops/app`.
    pub fn repository(&self) -> PathBuf {
        self.home.path().join("repositories/ops/app.git")
    }

    pub async fn get(&self, path: &str) -> Value {
        ApiResponse::of(self.request(Method::GET, path)).await.ok()
    }

    pub async fn post(&self, path: &str, body: Value) -> Value {
        ApiResponse::of(self.request(Method::POST, path).json(&body)).await.ok()
    }

    fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token)
    }
}
