//! The usual set-up: a TLS target, a stand-in Vault that counts its reads, a scriptable plane, and
//! the files that tie an agent to them.

use serde_json::json;

use crate::{FakePlane, Origin, Pki, PlaneLink, Process, Reply, Site};

/// The token of the connection `api`. Each encoding changes some of its characters.
pub const SECRET: &str = r#"can+ary/7f3aqzkwxv"9c?~1e>d\b&42"#;
/// A part of `SECRET` that no escape changes, and that no id or digest has by chance.
pub const SECRET_CORE: &str = "7f3aqzkwxv";

pub struct Rig {
    pub site: Site,
    pub pki: Pki,
    pub origin: Origin,
    pub store: Origin,
    pub plane: FakePlane,
}

impl Rig {
    pub async fn new() -> Self {
        let pki = Pki::new("Test Root");
        let origin = Origin::start(Some(pki.for_loopback().server())).await;
        let rig = Self {
            site: Site::default(),
            origin,
            store: Origin::start(None).await,
            plane: FakePlane::start().await,
            pki,
        };

        let mount = json!({ "data": { "path": "kv/", "type": "kv", "options": { "version": "2" } } });
        rig.store.on("/v1/sys/internal/ui/mounts/kv/", move |_| Reply::ok(mount.to_string()));
        rig.store.on("/v1/kv/data/api", |_| Self::vault_reply(SECRET));

        rig.site.write("secrets/.keep", "");
        rig.site.write("ca.pem", rig.pki.pem());
        rig.site.write("link-token", "link-token-value\n");
        rig.site.write("vault-token", "vault-token-value\n");
        rig.write_agent_toml(&rig.plane.url(), &rig.plane.key.public().to_string());
        rig.site.write(
            "allowlist.toml",
            "[[allow]]\nname = \"loopback\"\nnetworks = [\"127.0.0.0/8\"]\nports = [\"1-65535\"]\n",
        );
        rig.api("", "");
        rig
    }

    pub fn vault_reply(token: &str) -> Reply {
        Reply::ok(json!({ "data": { "data": { "token": token } } }).to_string())
    }

    pub fn write_agent_toml(&self, url: &str, key: &str) {
        let vault = self.store.url();
        let text = format!(
            r#"id = "acme"

[control_plane]
url = "{url}"
keys = ["{key}"]
token_file = "link-token"

[network]
ca_files = ["ca.pem"]

[stores.file]
type = "file"
directory = "secrets"

[stores.vault]
type = "vault"
address = "{vault}"
auth = {{ method = "token", token_file = "vault-token" }}
"#
        );
        self.site.write("agent.toml", text);
    }

    /// Writes the connection `api`, a bearer token from the store, with more `keys` and `tables`.
    pub fn api(&self, keys: &str, tables: &str) {
        self.connection(
            "api",
            &format!("kind = \"bearer_token\"\n{keys}\n[secrets]\ntoken = \"vault:kv/api#token\"\n{tables}"),
        );
    }

    /// The connection `api`, with a standing approval for every POST.
    pub fn approve_posts(&self) {
        self.api("max_request_bytes = \"8MiB\"", "[[standing]]\nmethods = [\"POST\"]\npaths = [\"/**\"]");
    }

    /// Writes a connection to the target.
    pub fn connection(&self, name: &str, rest: &str) {
        self.site.write(
            &format!("connections/{name}.toml"),
            format!("origins = [\"{}\"]\n{rest}\n", self.origin.url()),
        );
    }

    /// Writes a connection to the target with a bearer token from `reference`.
    pub fn bearer(&self, name: &str, reference: &str) {
        self.connection(name, &format!("kind = \"bearer_token\"\n[secrets]\ntoken = \"{reference}\""));
    }

    /// Turns health and metrics on. [`Self::observed`] reads them.
    pub fn observe(&self) {
        self.site.replace("agent.toml", "[network]", "[observe]\nlisten = \"127.0.0.1:0\"\n[network]");
    }

    /// The status and the body of one of `agent`'s own pages.
    pub async fn observed(&self, agent: &Process, path: &str) -> (u16, String) {
        let line = agent.wait_for_log("health and metrics are at").await;
        let response = crate::http_client(&self.pki)
            .get(format!("{}{path}", line.rsplit(' ').next().unwrap()))
            .send()
            .await
            .unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    /// Adds keys to `[network]`.
    pub fn network(&self, keys: &str) {
        self.site.replace("agent.toml", "[network]", &format!("[network]\n{keys}"));
    }

    /// Replaces the `auth` of the store `vault`.
    pub fn vault_auth(&self, auth: &str) {
        self.site.replace("agent.toml", r#"method = "token", token_file = "vault-token""#, auth);
    }

    /// Starts the agent, and welcomes it.
    pub async fn start(&self) -> (Process, PlaneLink) {
        (self.site.run_agent(), self.plane.accept().await)
    }

    /// Neither the target nor the store has had so much as a socket.
    #[track_caller]
    pub fn assert_untouched(&self) {
        assert_eq!(
            (self.origin.sockets(), self.store.sockets()),
            (0, 0),
            "sockets to the target and the store"
        );
    }
}
