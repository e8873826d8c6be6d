//! Runs a real Vault server.

use reqwest::Method;
use serde_json::{Value, json};

use super::{free_port, tool};
use crate::{Process, Rig, http_client, until};

/// A running Vault with a certificate from the rig's authority, and a client that uses its root token.
pub struct Vault {
    pub process: Process,
    pub url: String,
    client: reqwest::Client,
    root_token: String,
    unseal_key: Value,
}

impl Vault {
    /// Starts and unseals Vault, and mounts a KV version 2 engine at `kv`.
    pub async fn start(rig: &Rig) -> Self {
        let (port, identity) = (free_port(), rig.pki.issue(&["vault.corp.test", "127.0.0.1"]));
        let file = |name: &str| format!("../vault-{port}/{name}");
        rig.site.write(&file("cert.pem"), identity.certificate);
        rig.site.write(&file("key.pem"), identity.key);
        let listener = json!({
            "address": format!("127.0.0.1:{port}"),
            "tls_cert_file": rig.site.path(&file("cert.pem")),
            "tls_key_file": rig.site.path(&file("key.pem")),
        });
        let config =
            json!({ "disable_mlock": true, "storage": { "inmem": {} }, "listener": { "tcp": listener } });
        rig.site.write(&file("vault.json"), config.to_string());
        let process =
            Process::start(tool("vault").args(["server", "-config"]).arg(rig.site.path(&file("vault.json"))));

        let (url, client) = (format!("https://127.0.0.1:{port}"), http_client(&rig.pki));
        until("Vault to listen", async || client.get(format!("{url}/v1/sys/health")).send().await.ok()).await;
        let mut vault = Self { process, url, client, root_token: String::new(), unseal_key: Value::Null };
        let made = vault.write("sys/init", json!({ "secret_shares": 1, "secret_threshold": 1 })).await;
        (vault.root_token, vault.unseal_key) =
            (made["root_token"].as_str().unwrap().into(), made["keys"][0].clone());
        vault.unseal().await;
        vault.mount_kv("kv", 2).await;
        vault
    }

    pub async fn unseal(&self) {
        self.write("sys/unseal", json!({ "key": self.unseal_key })).await;
    }

    pub async fn mount_kv(&self, path: &str, version: u8) {
        self.write(
            &format!("sys/mounts/{path}"),
            json!({ "type": "kv", "options": { "version": version.to_string() } }),
        )
        .await;
        if version == 2 {
            self.wait_for_kv2(path).await;
        }
    }

    /// A new version 2 engine refuses requests until it has set its storage up.
    pub async fn wait_for_kv2(&self, path: &str) {
        until("the engine to serve", async || {
            self.call(Method::GET, &format!("{path}/config"), Value::Null).await.ok()
        })
        .await;
    }

    /// Writes a policy that may read each of `paths`.
    pub async fn allow_reading(&self, policy: &str, paths: &[&str]) {
        let rules: String =
            paths.iter().map(|path| format!("path \"{path}\" {{ capabilities = [\"read\"] }}\n")).collect();
        self.write(&format!("sys/policies/acl/{policy}"), json!({ "policy": rules })).await;
    }

    /// Points the rig's agent at this Vault, with a token that may read `paths`.
    pub async fn serve(&self, rig: &Rig, paths: &[&str]) {
        self.allow_reading("legate", paths).await;
        self.put_token_in_file(rig, json!({})).await;
        rig.site.replace("agent.toml", &rig.store.url(), &self.url);
    }

    /// Creates a token with these settings, and writes it to the agent's token file.
    pub async fn put_token_in_file(&self, rig: &Rig, mut settings: Value) {
        settings["policies"] = json!(["legate"]);
        let made = self.write("auth/token/create", settings).await;
        rig.site.write("vault-token", made["auth"]["client_token"].as_str().unwrap());
    }

    /// Enables a login method whose tokens may read `kv/api`, puts a secret there, and points the
    /// rig's agent and its connection `api` at it.
    pub async fn enable_login(&self, rig: &Rig, method: &str, mount: &str) {
        self.write(&format!("sys/auth/{mount}"), json!({ "type": method })).await;
        self.write("kv/data/api", json!({ "data": { "token": crate::SECRET } })).await;
        self.allow_reading("legate", &["kv/data/api"]).await;
        rig.site.replace("agent.toml", &rig.store.url(), &self.url);
    }

    /// Makes the rig's agent log in by AppRole, with these settings on the role.
    pub async fn serve_by_approle(&self, rig: &Rig, mut role: Value) {
        self.enable_login(rig, "approle", "approle").await;
        (role["token_policies"], role["role_id"]) = (json!(["legate"]), json!("legate-role"));
        self.write("auth/approle/role/legate", role).await;
        let made = self.write("auth/approle/role/legate/secret-id", json!({})).await;
        rig.site.write("secret-id", made["data"]["secret_id"].as_str().unwrap());
        rig.vault_auth(r#"method = "approle", role_id = "legate-role", secret_id_file = "secret-id""#);
    }

    /// Counts the live tokens, apart from the root token.
    pub async fn tokens(&self) -> usize {
        self.call(Method::GET, "auth/token/accessors?list=true", Value::Null).await.unwrap()["data"]["keys"]
            .as_array()
            .unwrap()
            .len()
            - 1
    }

    pub async fn write(&self, path: &str, body: Value) -> Value {
        self.call(Method::POST, path, body).await.unwrap_or_else(|refusal| panic!("{path}: {refusal}"))
    }

    pub async fn call(&self, method: Method, path: &str, body: Value) -> Result<Value, String> {
        let request = self
            .client
            .request(method, format!("{}/v1/{path}", self.url))
            .header("x-vault-token", &self.root_token);
        let response = if body.is_null() { request } else { request.json(&body) }.send().await.unwrap();
        let (succeeded, text) = (response.status().is_success(), response.text().await.unwrap());
        if succeeded { Ok(serde_json::from_str(&text).unwrap_or_default()) } else { Err(text) }
    }
}
