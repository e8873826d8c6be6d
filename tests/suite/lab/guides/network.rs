//! Makes the manual's example hosts lead to a test's own servers.
//!
//! Each test gets a network namespace of its own inside the lab, whose loopback device has the example
//! addresses. Tests can then use the same ports in parallel, and a page needs no rewriting.

use std::fs;
use std::path::{Path, PathBuf};

use legate_tests::lab::{tool, wait_for_port};
use legate_tests::{Origin, Output, Pki, Process, Reply, assert_contains, binary, http_client, until};
use serde_json::json;
use tempfile::TempDir;

const HOSTS: [(&str, &str); 7] = [
    ("127.0.0.1", "localhost"),
    ("10.10.0.2", "control.example.com"),
    ("10.20.0.4", "prometheus.corp.example"),
    ("10.20.0.7", "grafana.corp.example"),
    ("10.20.0.9", "vault.corp.example"),
    ("10.20.99.4", "payments.corp.example"),
    ("192.168.50.2", "idrac-01"),
];

/// Set in the copy of a test that runs in the new namespace.
const INSIDE: &str = "LEGATE_GUIDE_NETWORK";

pub(super) const GRAFANA_TOKEN: &str = "example-grafana-token";

pub(super) struct Network {
    pub(super) pki: Pki,
    files: TempDir,
}

/// Runs `test` in a new namespace. To get there, the current test starts a copy of itself under `unshare`.
pub(super) async fn in_own_network(test: impl AsyncFnOnce(Network)) {
    if std::env::var_os(INSIDE).is_some() {
        return test(Network::set_up().await).await;
    }
    let mut copy = tool("unshare");
    copy.args(["--net", "--mount"]).arg(std::env::current_exe().unwrap());
    copy.args(["--ignored", "--nocapture", "--exact", std::thread::current().name().unwrap()]);
    let Output { status, stdout, stderr } = Output::of(copy.envs(std::env::vars_os()).env(INSIDE, "1")).await;
    println!("{stdout}");
    assert!(status == 0, "{stderr}");
    assert_contains(&stdout, "1 passed");
}

impl Network {
    async fn set_up() -> Self {
        let network = Self { pki: Pki::new("Example Root"), files: TempDir::new().unwrap() };
        fs::write(network.ca_file(), network.pki.pem()).unwrap();
        Output::of(tool("ip").args(["link", "set", "lo", "up"])).await.ok();
        for (address, _) in &HOSTS[1..] {
            Output::of(tool("ip").args(["address", "add", address, "dev", "lo"])).await.ok();
        }
        let hosts = network.files.path().join("hosts");
        fs::write(&hosts, HOSTS.map(|(address, name)| format!("{address} {name}\n")).concat()).unwrap();
        Output::of(tool("mount").arg("--bind").arg(hosts).arg("/etc/hosts")).await.ok();
        network
    }

    pub(super) fn ca_file(&self) -> PathBuf {
        self.files.path().join("ca.pem")
    }

    /// Writes `cert.pem` and `key.pem` for `host` into `directory`.
    pub(super) fn write_certificate(&self, host: &str, directory: &Path) {
        let identity = self.pki.issue(&[host]);
        fs::write(directory.join("cert.pem"), identity.certificate).unwrap();
        fs::write(directory.join("key.pem"), identity.key).unwrap();
    }

    /// A stand-in for `https://grafana.corp.example`, which accepts only [`GRAFANA_TOKEN`].
    pub(super) async fn start_grafana(&self) -> Origin {
        let tls = self.pki.issue(&["grafana.corp.example"]).server();
        let grafana = Origin::start_at("10.20.0.7:443", Some(tls)).await;
        for (path, body) in [
            ("/", r#"{"message":"Not found"}"#),
            ("/api/org", r#"{"id":1,"name":"Acme"}"#),
            (
                "/api/org/users",
                r#"[{"userId":2,"email":"ops@corp.example","name":"Operations","role":"Admin","lastSeenAt":"2027-01-04T09:12:00Z"}]"#,
            ),
            ("/api/annotations", r#"{"id":1,"message":"Annotation added"}"#),
            ("/api/dashboards/uid/", r#"{"title":"Old nodes","message":"Dashboard Old nodes deleted"}"#),
        ] {
            grafana.on(path, move |request| {
                if request.headers("authorization") == [format!("Bearer {GRAFANA_TOKEN}")] {
                    let status = if path == "/" { 404 } else { 200 };
                    Reply::new(status, &[("Content-Type", "application/json")], format!("{body}\n"))
                } else {
                    Reply::new(401, &[], "")
                }
            });
        }
        grafana
    }

    /// The real `legate-control` at `https://control.example.com`. The enrolment token `acme-dc1.token`
    /// and the API token `backend.token` are written into `tokens`.
    pub(super) async fn start_control_plane(&self, tokens: &Path) -> Process {
        let directory = self.files.path().join("control");
        let command = |arguments: &str| {
            let mut command = tool(binary("legate-control").to_str().unwrap());
            command.env("LEGATE_CONTROL_DIR", &directory).current_dir(tokens).args(arguments.split(' '));
            command
        };
        for arguments in [
            "init",
            "agents invite acme-dc1 --token-file acme-dc1.token",
            "tokens add backend --scope read,write,use --token-file backend.token",
        ] {
            Output::of(&mut command(arguments)).await.ok();
        }
        self.write_certificate("control.example.com", &directory);
        let settings = "listen = '10.10.0.2:443'\ntls = { cert_file = 'cert.pem', key_file = 'key.pem' }";
        fs::write(directory.join("control.toml"), settings).unwrap();
        let server = Process::start(&mut command("serve"));
        server.wait_for_log("listening on").await;
        server
    }

    /// A real Vault at `https://vault.corp.example:8200`, with KV version 2 at `kv` and the token `root`.
    pub(super) async fn start_vault(&self) -> Process {
        let directory = self.files.path();
        self.write_certificate("vault.corp.example", directory);
        let listener =
            json!({ "address": "10.20.0.9:8200", "tls_cert_file": "cert.pem", "tls_key_file": "key.pem" });
        fs::write(directory.join("vault.json"), json!({ "listener": { "tcp": listener } }).to_string())
            .unwrap();
        let arguments = "server -dev -dev-no-store-token -dev-root-token-id=root -config=vault.json";
        let vault = Process::start(tool("vault").args(arguments.split(' ')).current_dir(directory));
        wait_for_port(8200).await;

        let (client, api) = (http_client(&self.pki), "https://vault.corp.example:8200/v1");
        let engine = json!({ "type": "kv", "options": { "version": "2" } });
        for request in [
            client.post(format!("{api}/sys/mounts/kv")).json(&engine),
            client.get(format!("{api}/kv/config")),
        ] {
            let request = request.header("x-vault-token", "root");
            until("Vault to serve kv", async || {
                request.try_clone()?.send().await.ok()?.error_for_status().ok()
            })
            .await;
        }
        vault
    }
}
