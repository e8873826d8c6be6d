//! The origin, and the alternatives to Legate that the benchmark compares it with.

use legate_tests::lab::{free_port, nginx, tool, wait_for_port};
use legate_tests::*;
use serde_json::json;

use crate::load::Path;

pub(crate) struct Peers {
    pub(crate) files: Site,
    pub(crate) pki: Pki,
    /// The origin's two URLs.
    pub(crate) plain: String,
    pub(crate) tls: String,
    outer_port: u16,
    outer_tls_port: u16,
    /// The processes of the origin, the inner proxy and the outer proxy, in that order.
    nginx: [Process; 3],
}

pub(crate) struct SnykBroker {
    url: String,
    client: Process,
    _server: Process,
}

/// Builds JSON of exactly `bytes` bytes, with escapes and links like those in real responses.
pub(crate) fn response_body(bytes: usize) -> String {
    let mut text = String::from("{\"items\":[");
    for id in 0.. {
        let item = json!({ "id": id, "name": format!("host-{:x}", id * 2_654_435_761_u64), "note": "Disk \"data\" is at 71% of 2 TB.\nChecked", "url": format!("https://cmdb.example/hosts?id={id}&view=full") }).to_string();
        if text.len() + item.len() + 16 > bytes {
            break;
        }
        text += &(item + ",");
    }
    text.pop();
    format!("{text}{}]}}", " ".repeat(bytes - 2 - text.len()))
}

fn proxy(listen: &str, scheme: &str, to: u16) -> String {
    format!(
        "upstream next {{ server 127.0.0.1:{to}; keepalive 128; keepalive_requests 100000000; }}
         server {{ listen 127.0.0.1:{listen}; location / {{ proxy_pass {scheme}://next; proxy_http_version 1.1;
         proxy_set_header Connection ''; proxy_ssl_protocols TLSv1.3; }}
         location /files/ {{ proxy_pass {scheme}://next; proxy_http_version 1.1; proxy_set_header Connection '';
         proxy_ssl_protocols TLSv1.3; proxy_buffering off; proxy_buffer_size 64k; proxy_busy_buffers_size 64k;
         proxy_buffers 4 64k; }} }}"
    )
}

impl Peers {
    pub(crate) async fn start() -> Self {
        let (files, pki) = (Site::default(), Pki::new("Benchmark Root"));
        let identity = pki.issue(&["localhost", "127.0.0.1"]);
        for (file, text) in [
            ("ca.pem", pki.pem()),
            ("cert.pem", identity.certificate),
            ("key.pem", identity.key),
            ("www/data", response_body(1024)),
            ("www/large", response_body(1 << 20)),
            ("www/files/largest", response_body(8 << 20)),
        ] {
            files.write(file, text);
        }
        let [plain, tls, inner, outer_port, outer_tls_port] = [(); 5].map(|()| free_port());
        // nginx responds to a POST to a file with 405, so `error_page` turns that status into 200.
        let origin = format!(
            "server {{ listen 127.0.0.1:{plain}; listen 127.0.0.1:{tls} ssl; root www; types {{ application/octet-stream bin; }} default_type application/json; error_page 405 =200 $uri; }}"
        );
        let nginx = [
            nginx(&files.path(""), plain, &origin).await,
            nginx(&files.path(""), inner, &proxy(&format!("{inner} ssl"), "http", plain)).await,
            nginx(
                &files.path(""),
                outer_port,
                &proxy(&format!("{outer_port}; listen 127.0.0.1:{outer_tls_port} ssl"), "https", inner),
            )
            .await,
        ];
        Self {
            files,
            pki,
            plain: format!("http://127.0.0.1:{plain}"),
            tls: format!("https://127.0.0.1:{tls}"),
            outer_port,
            outer_tls_port,
            nginx,
        }
    }

    pub(crate) fn origin_alone(&self) -> Path {
        Path::get("The origin alone", format!("{}/data", self.plain), self.nginx[0].id())
    }

    pub(crate) fn nginx_chain(&self) -> Path {
        Path::get(
            "Two nginx proxies",
            format!("http://127.0.0.1:{}/data", self.outer_port),
            self.nginx[1].id(),
        )
    }

    /// The two proxies as a caller reaches them over TLS, like Legate's gateway. The URL has no path.
    pub(crate) fn nginx_chain_over_tls(&self) -> Path {
        Path::get(
            "Two nginx proxies",
            format!("https://127.0.0.1:{}", self.outer_tls_port),
            self.nginx[1].id(),
        )
    }

    /// Opens a reverse tunnel to the origin with `ssh -R`. The tunnel is up for as long as the processes are kept.
    pub(crate) async fn ssh_tunnel(&self) -> (Path, [Process; 2]) {
        let [ssh_port, port] = [(); 2].map(|()| free_port());
        let key = self.files.path("ssh-key").display().to_string();
        Output::of(tool("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f", &key])).await.ok();
        self.files.write("known-hosts", format!("[127.0.0.1]:{ssh_port} {}", self.files.read("ssh-key.pub")));
        self.files.write(
            "sshd.conf",
            format!("ListenAddress 127.0.0.1:{ssh_port}\nHostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\nPidFile none\n"),
        );
        // sshd must be started by its full path. As root, it would also need a user account of its own.
        let sshd = Output::of(tool("sh").args(["-c", "command -v sshd"])).await.ok();
        let arguments = ["--map-user=nobody", sshd.trim(), "-D", "-e", "-f"];
        let server = Process::start(tool("unshare").args(arguments).arg(self.files.path("sshd.conf")));
        wait_for_port(ssh_port).await;
        let forward = format!("127.0.0.1:{port}:{}", self.plain.trim_start_matches("http://"));
        let known_hosts = format!("UserKnownHostsFile={}", self.files.path("known-hosts").display());
        let mut client = tool("ssh");
        client.args(["-F", "none", "-N", "-c", "aes128-gcm@openssh.com", "-i", &key, "-o", &known_hosts]);
        let client =
            Process::start(client.args(["-R", &forward, "-p", &ssh_port.to_string(), "nobody@127.0.0.1"]));
        wait_for_port(port).await;
        (Path::get("ssh -R", format!("http://127.0.0.1:{port}"), client.id()), [client, server])
    }

    pub(crate) async fn snyk_broker(&self) -> SnykBroker {
        let (home, port, token) =
            (std::env::var("LEGATE_SNYK").unwrap(), free_port(), "00000000-0000-4000-8000-000000000000");
        let url = format!("https://127.0.0.1:{port}");
        self.files.write(
            "server.json",
            json!({ "public": [{ "method": "GET", "path": "/data" }], "private": [] }).to_string(),
        );
        self.files.write(
            "client.json",
            json!({ "public": [], "private": [{ "method": "GET", "path": "/data", "origin": self.plain }] })
                .to_string(),
        );
        let broker = |side: &str, port: u16| {
            let mut node = tool("node");
            node.current_dir(&home).args(["node_modules/snyk-broker/dist/cli/index.js", side]);
            node.env("PORT", port.to_string()).env("ACCEPT", self.files.path(&format!("{side}.json")));
            node
        };
        let mut server = broker("server", port);
        server
            .env("BROKER_TYPE", "server")
            .env("HTTPS_KEY", self.files.path("key.pem"))
            .env("HTTPS_CERT", self.files.path("cert.pem"));
        let _server = Process::start(&mut server);
        wait_for_port(port).await;
        let mut client = broker("client", free_port());
        client.env("BROKER_TOKEN", token).env("NODE_EXTRA_CA_CERTS", self.files.path("ca.pem"));
        client.envs(
            ["BROKER_SERVER_URL", "API_BASE_URL", "BROKER_DISPATCHER_BASE_URL"].map(|name| (name, &url)),
        );
        client.envs(
            ["BROKER_HA_MODE_ENABLED", "PREFLIGHT_CHECKS_ENABLED", "IPV6_CONNECTIVITY_CHECK_ENABLED"]
                .map(|name| (name, "false")),
        );
        let broker = SnykBroker {
            url: format!("{url}/broker/{token}/data"),
            client: Process::start(&mut client),
            _server,
        };
        let http = http_client(&self.pki);
        until("Snyk Broker to link", async || {
            http.get(&broker.url).send().await.ok()?.error_for_status().ok()
        })
        .await;
        broker
    }
}

impl SnykBroker {
    pub(crate) fn path(&self) -> Path {
        Path::get("Snyk Broker", self.url.clone(), self.client.id())
    }
}
