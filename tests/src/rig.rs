//! The standard test fixture.

use serde_json::json;

use crate::{FakePlane, Origin, Pki, PlaneLink, Process, Reply, Site};

/// The token of the connection `api`. It has characters that each kind of encoding must escape.
pub const SECRET: &str = r#"can+ary/7f3aqzkwxv"9c?~1e>d\b&42"#;
/// A part of `SECRET` that escaping leaves unchanged, and that will not appear in an id or a digest by
/// chance.
pub const SECRET_CORE: &str = "7f3aqzkwxv";

/// Everything that an agent needs in a test: its files, a target, a secret store and a control plane.
///
/// A new rig has an allowlist that allows loopback, and one connection, `api`. That connection sends
/// [`SECRET`] to the target as a bearer token. The agent does not run until [`Rig::start`] is called.
pub struct Rig {
    /// The agent's config and state directories.
    pub site: Site,
    /// The certificate authority that the agent trusts.
    pub pki: Pki,
    /// The target, which serves TLS.
    pub origin: Origin,
    /// A mock Vault, which holds [`SECRET`] at `kv/api#token`.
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

    /// Writes the connection `api`, which reads a bearer token from the store. `keys` adds top-level TOML
    /// keys, and `tables` adds TOML tables.
    pub fn api(&self, keys: &str, tables: &str) {
        self.connection(
            "api",
            &format!("kind = \"bearer_token\"\n{keys}\n[secrets]\ntoken = \"vault:kv/api#token\"\n{tables}"),
        );
    }

    /// Rewrites the connection `api` with a standing approval for every POST.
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

    /// Turns on the health and metrics endpoints. [`Self::observed`] reads them.
    pub fn observe(&self) {
        self.site.replace("agent.toml", "[network]", "[observe]\nlisten = \"127.0.0.1:0\"\n[network]");
    }

    /// Fetches a health or metrics endpoint of `agent`, and returns the status and the body.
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

    /// Starts the agent, and accepts its link at the fake control plane.
    pub async fn start(&self) -> (Process, PlaneLink) {
        (self.site.run_agent(), self.plane.accept().await)
    }

    /// Asserts that nothing has opened a socket to the target or to the store.
    #[track_caller]
    pub fn assert_untouched(&self) {
        assert_eq!(
            (self.origin.sockets(), self.store.sockets()),
            (0, 0),
            "sockets to the target and the store"
        );
    }
}
