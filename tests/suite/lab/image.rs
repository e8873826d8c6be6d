//! The image, run with the chart's files, arguments and environment, under the real control plane.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use legate_tests::lab::{Chart, Dns, Image, Kubernetes, Objects, Pod, Vault, free_port};
use legate_tests::*;
use serde_json::{Value, json};

use super::installs::{InstallGuide, Step, assert_prints};

/// A user id like those that OpenShift assigns. The image's /etc/passwd has no entry for it.
pub(super) const USER: u32 = 1_000_710_000;
const GRAFANA: &str = "grafana.monitoring.svc.cluster.local";
const NAMES: &[&str] = &["control.corp.test", GRAFANA, "kubernetes.default.svc.cluster.local"];

fn guide() -> InstallGuide {
    InstallGuide::read("install-kubernetes")
}

struct Stage {
    rig: Rig,
    control: Control,
    pod: Pod,
}

impl Stage {
    async fn new(image: Image) -> Self {
        let rig = Rig::new().await;
        let control = Control::start(&rig).await;
        Self { rig, control, pod: Pod::new(image, Dns::start(NAMES).await) }
    }

    fn link_url(&self) -> String {
        self.control.url.replace("https://127.0.0.1", "wss://control.corp.test") + "/v1/link"
    }

    /// Points `chart` at the lab's control plane.
    async fn aim(&self, chart: Chart) -> Chart {
        let key = self.control.command(&["key"]).await.ok();
        chart.with(json!({
            "id": "acme",
            "controlPlane": { "url": self.link_url(), "keys": [key.trim()], "caConfigMap": { "name": "corp-ca" } },
            "observe": { "port": free_port() },
            "runAs": { "user": USER, "group": USER },
        }))
    }

    async fn render(&self, chart: &Chart) -> Objects {
        let ca = json!({ "ca.crt": self.rig.pki.pem() });
        let token = json!({ "token": self.rig.site.read("link-token") });
        let objects = chart.render().await.and("Secret", "legate-link", token);
        objects.and("ConfigMap", "corp-ca", ca.clone()).and("ConfigMap", "kube-root-ca.crt", ca)
    }

    async fn passes(&self, probe: &str) -> bool {
        self.pod.probe(probe, &http_client(&self.rig.pki)).await
    }

    async fn wait_for_probe(&self, probe: &str) {
        until(probe, async || self.passes(probe).await.then_some(())).await;
    }

    async fn wait_for_keys(&self, keys: &Value) {
        let check = async || {
            let agents = self.control.api(reqwest::Method::GET, "/v1/agents", None).await;
            (agents["items"][0]["instances"][0]["keys"] == *keys).then_some(())
        };
        until("a link with the new keys", check).await;
    }

    /// Runs a job, and returns the HTTP status or the error code.
    async fn outcome(&self, connection: &str, url: &str) -> Value {
        let result = self.control.job(json!({ "connection": connection, "url": url })).await;
        result.pointer("/http/status").unwrap_or(&result["error"]["code"]).clone()
    }

    async fn wait_for_outcome(&self, connection: &str, wanted: Value) {
        let check = async || (self.outcome(connection, "/api/health").await == wanted).then_some(());
        until(&format!("{connection} to give {wanted}"), check).await;
    }
}

pub(super) fn assert_is_minimal(image: &Image, program: &str) {
    let config = &image.config;
    assert_eq!(config["User"], "65532:65532");
    assert_eq!(config["Labels"]["org.opencontainers.image.version"], env!("CARGO_PKG_VERSION"));
    let programs = ["bin", "sbin", "usr/bin", "usr/sbin"].map(|folder| fs::read_dir(image.root.join(folder)));
    let programs = programs.into_iter().flatten().flatten().map(|entry| entry.unwrap().file_name());
    assert_eq!(Vec::from_iter(programs), [program]);
    let read = |file: &str| fs::read_to_string(image.root.join(file)).unwrap();
    assert!(read("etc/ssl/certs/ca-certificates.crt").matches("BEGIN CERTIFICATE").count() > 100);
    assert_contains(&read(&format!("usr/share/doc/{program}/LICENSE")), "Apache License");
}

/// Checks the user and the privileges of a pod's process, and that it can write only to `volumes`.
pub(super) fn assert_is_confined(process: &Process, volumes: &[&str]) {
    let read = |file| fs::read_to_string(format!("/proc/{}/{file}", process.id())).unwrap();
    for fact in [&format!("Uid:\t{USER}\t{USER}"), "CapEff:\t0000000000000000", "NoNewPrivs:\t1"] {
        assert_contains(&read("status"), fact);
    }
    let mounts = read("mounts");
    let mounts = mounts.lines().map(|line| Vec::from_iter(line.split(' ')));
    let writable = mounts.filter(|fields| fields[3].starts_with("rw")).map(|fields| fields[1]);
    assert_eq!(Vec::from_iter(writable), [&["/proc", "/dev"], volumes].concat());
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn as_root_the_image_serves_a_job_follows_its_volumes_and_drains() {
    let image = Image::build().await;
    assert_is_minimal(&image, "legate");
    let mut stage = Stage::new(image).await;
    let grafana = Origin::start(None).await;
    let port = grafana.address.port().to_string();
    let chart = Chart::example("in-cluster").replace("10.96.0.0/12", "127.0.0.1").replace("3000", &port);
    let chart = stage.aim(chart).await.with(json!({ "connectionConfigMaps": ["team"] }));
    let with_token =
        |objects: &Objects, token| objects.clone().and("Secret", "grafana-token", json!({ "token": token }));
    let objects = stage.render(&chart).await;
    stage.pod.sync(with_token(&objects, "first-token"));
    let mut agent = stage.pod.start();
    stage.wait_for_probe("readinessProbe").await;
    assert_is_confined(&agent, &["/var/lib/legate"]);

    assert_eq!(stage.outcome("grafana", "/api/health").await, 200);
    assert_eq!(grafana.last().headers("authorization"), ["Bearer first-token"]);
    assert_eq!(grafana.last().headers("host"), [format!("{GRAFANA}:{port}")]);
    agent.wait_for_log(r#""event":"job""#).await;
    for line in ["legate status", "legate doctor", "legate call grafana /api/health"] {
        stage.pod.exec(line).await.ok();
    }

    // Another team adds a connection. Its ConfigMap cannot replace the allowlist or the chart's connection.
    let theirs = format!("kind = \"none\"\norigins = [\"http://{GRAFANA}:{port}\"]");
    let team = json!({ "theirs.toml": theirs, "grafana.toml": theirs, "allowlist.toml": theirs });
    stage.pod.sync(with_token(&objects, "second-token").and("ConfigMap", "team", team));
    stage.wait_for_outcome("theirs", json!(200)).await;
    assert_eq!(stage.outcome("grafana", "/api/health").await, 200);
    assert_eq!(grafana.last().headers("authorization"), ["Bearer second-token"]);

    // When a ConfigMap or a Secret is deleted, the agent stops using its contents.
    stage.pod.sync(objects.clone());
    stage.wait_for_outcome("theirs", json!("not_approved")).await;
    assert_eq!(stage.outcome("grafana", "/api/health").await, "secret_unavailable");

    let keys =
        [stage.control.command(&["key"]).await.ok(), stage.control.command(&["keys", "add"]).await.ok()];
    let keys = json!(keys.each_ref().map(|key| key.trim()));
    let closed =
        stage.render(&chart.with(json!({ "allowlist": "", "controlPlane": { "keys": keys } }))).await;
    stage.pod.sync(with_token(&closed, "third-token"));
    stage.wait_for_keys(&keys).await;
    stage.wait_for_outcome("grafana", json!("network_blocked")).await;
    assert_eq!(stage.pod.exec("legate status --json").await.json()["policy"]["needs_restart"], false);

    stage.pod.sync(with_token(&objects, "third-token"));
    stage.wait_for_keys(&json!([keys[0]])).await;
    stage.wait_for_outcome("grafana", json!(200)).await;
    grafana.on("/api/slow", |_| Reply::ok("late").held());
    let stop = async {
        until("the slow call", async || (grafana.count("/api/slow") == 1).then_some(())).await;
        agent.terminate();
        until("the pod to be unready", async || (!stage.passes("readinessProbe").await).then_some(())).await;
        assert!(stage.passes("livenessProbe").await);
        grafana.release();
    };
    assert_eq!(tokio::join!(stage.outcome("grafana", "/api/slow"), stop).0, 200);
    assert_eq!(agent.exit_status().await, Some(0));
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn as_root_the_pods_own_tokens_reach_the_kubernetes_api_and_vault() {
    let mut stage = Stage::new(Image::build().await).await;
    let rig = &stage.rig;
    let (cluster, vault) = tokio::join!(Kubernetes::start(rig), Vault::start(rig));
    vault.enable_login(rig, "kubernetes", "kubernetes").await;
    vault.write("kv/data/legate/api", json!({ "data": { "token": SECRET } })).await;
    vault.allow_reading("legate", &["kv/data/legate/*"]).await;
    let config = json!({ "kubernetes_host": cluster.url, "kubernetes_ca_cert": rig.pki.pem(), "token_reviewer_jwt": Kubernetes::ADMIN_TOKEN });
    vault.write("auth/kubernetes/config", config).await;
    let role = json!({ "bound_service_account_names": "legate", "bound_service_account_namespaces": "legate", "audience": "vault", "token_policies": "legate" });
    vault.write("auth/kubernetes/role/legate", role).await;

    let port = cluster.url.rsplit(':').next().unwrap();
    let for_api = Chart::example("kubernetes-api").replace("10.96.0.1", "127.0.0.1").replace("443", port);
    let for_api = stage.aim(for_api).await;
    let connection = format!(
        "kind = \"bearer_token\"\norigins = [\"{}\"]\n[secrets]\ntoken = \"vault:kv/legate/api#token\"",
        rig.origin.url()
    );
    let for_vault =
        stage.aim(Chart::example("vault").replace("https://vault.corp.example:8200", &vault.url)).await;
    let for_vault = for_vault
        .with(json!({ "network": { "caConfigMap": { "name": "corp-ca" } } }))
        .with(json!({ "allowlist": rig.site.read("allowlist.toml"), "connections": { "api": connection } }));
    for name in ["legate", "shop"] {
        cluster.kubectl(&format!("create namespace {name}")).await.ok();
    }
    for_api.run(cluster.command("helm"), "install legate --namespace=legate").await.ok();
    for (audience, flag) in [("", ""), ("vault", " --audience=vault")] {
        let token = cluster.kubectl(&format!("-n legate create token legate{flag}")).await.ok();
        stage.pod.volumes.tokens.insert(audience.into(), token);
    }

    stage.pod.sync(stage.render(&for_api).await);
    let mut agent = stage.pod.start();
    stage.wait_for_probe("readinessProbe").await;
    let pods = "/api/v1/namespaces/shop/pods";
    assert_eq!(stage.outcome("kubernetes", pods).await, 403, "the chart grants no rights");
    for command in ["create role ", "create rolebinding "].map(|part| guide().command(part)) {
        Output::of(cluster.command("sh").args(["-c", &command])).await.ok();
    }
    until("the role to hold", async || (stage.outcome("kubernetes", pods).await == 200).then_some(())).await;
    assert_contains(&stage.pod.exec(&format!("legate call kubernetes {pods}")).await.ok(), "PodList");
    assert_eq!(stage.outcome("kubernetes", "/api/v1/namespaces/shop/secrets").await, "outside_connection");
    agent.terminate();
    assert_eq!(agent.exit_status().await, Some(0));

    stage.pod.sync(stage.render(&for_vault).await);
    let _agent = stage.pod.start();
    stage.wait_for_probe("readinessProbe").await;
    stage.wait_for_outcome("api", json!(200)).await;
    assert_eq!(stage.rig.origin.last().headers("authorization"), [format!("Bearer {SECRET}")]);
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn as_root_a_replica_says_why_it_is_not_ready_is_enrolled_in_place_and_keeps_its_key() {
    let mut stage = Stage::new(Image::build().await).await;
    let chart = stage.aim(Chart::example("enrolled")).await.with(json!({ "allowlist": "" }));
    stage.pod.sync(stage.render(&chart).await);
    let mut agent = stage.pod.start();
    agent.wait_for_log("holds no identity").await;
    assert!(stage.passes("startupProbe").await && !stage.passes("readinessProbe").await);
    assert_contains(&stage.pod.exec("legate status").await.stdout, "run `legate enroll`");

    let token = fs::File::open(stage.control.invite("acme").await).unwrap();
    let command =
        guide().replace("wss://control.example.com/v1/link", &stage.link_url()).command("legate enroll");
    let command = command.strip_prefix("kubectl -n legate exec -i legate-0 -- ").unwrap();
    let command = command.strip_suffix(" < replica-0.token").unwrap();
    let mut enroll = stage.pod.command(&Vec::from_iter(command.split_whitespace()));
    Output::of(enroll.stdin(token)).await.ok();
    stage.wait_for_probe("readinessProbe").await;

    agent.terminate();
    assert_eq!(agent.exit_status().await, Some(0));
    let _agent = stage.pod.start();
    stage.wait_for_probe("readinessProbe").await;
    stage.pod.exec("legate audit verify").await.ok();
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn as_root_a_standing_limit_and_a_pause_hold_across_the_default_charts_replicas_and_replacements() {
    let mut stage = Stage::new(Image::build().await).await;
    let standing = "[[standing]]\nmethods = [\"POST\"]\npaths = [\"/**\"]\nlimit = \"3/1d\"";
    let connection = format!("kind = \"none\"\norigins = [\"{}\"]\n{standing}", stage.rig.origin.url());
    let files =
        json!({ "allowlist": stage.rig.site.read("allowlist.toml"), "connections": { "api": connection } });
    let target_ca = json!({ "network": { "caConfigMap": { "name": "corp-ca" } } });
    let chart = stage.aim(Chart::example("minimal")).await.with(files).with(target_ca);
    // The lab's pods share one network, so each pod needs its own port.
    let objects = [
        stage.render(&chart).await,
        stage.render(&chart.with(json!({ "observe": { "port": free_port() } }))).await,
    ];
    let mut second = Pod::new(Image::build().await, Dns::start(NAMES).await);
    second.name = "legate-1".into();
    let try_writes = async |control: &Control| {
        control.wait_for_instances(2).await;
        for _ in 0..8 {
            control.job(json!({ "connection": "api", "method": "POST", "url": "/pay" })).await;
        }
    };
    let mut warnings = String::new();
    for is_replacement in [false, true] {
        let mut agents = Vec::new();
        for (pod, objects) in [&mut stage.pod, &mut second].into_iter().zip(&objects) {
            pod.replace(objects.clone());
            agents.push(pod.start());
        }
        try_writes(&stage.control).await;
        assert_eq!(stage.rig.origin.count("/pay"), 3);
        assert_eq!(second.exec("legate status --json").await.json()["paused"], is_replacement);
        warnings = second.exec("legate pause").await.stderr;
        drop(agents);
        stage.control.wait_for_instances(0).await;
    }
    assert_contains(&warnings, "not stopped: legate-0.");
}

/// Returns the objects that the kubelet would read from `namespace`, with Secrets decoded.
pub(super) async fn installed_objects(cluster: &Kubernetes, namespace: &str) -> Objects {
    let list = cluster
        .kubectl(&format!("-n {namespace} get deployments,statefulsets,configmaps,secrets --output=json"))
        .await
        .json();
    let mut objects = list["items"].as_array().unwrap().clone();
    for secret in objects.iter_mut().filter(|object| object["kind"] == "Secret") {
        for value in secret["data"].as_object_mut().unwrap().values_mut() {
            let bytes = BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap();
            *value = String::from_utf8(bytes).unwrap().into();
        }
    }
    Objects(objects)
}

/// Makes the directory in which the guide's reader works, with the files that the guide expects there.
fn readers_directory(rig: &Rig) -> tempfile::TempDir {
    let directory = tempfile::TempDir::new().unwrap();
    std::os::unix::fs::symlink(in_checkout("helm"), directory.path().join("helm")).unwrap();
    fs::create_dir_all(directory.path().join("config/connections")).unwrap();
    let lab =
        json!({ "network": { "caConfigMap": { "name": "lab-ca" } }, "observe": { "port": free_port() } });
    for (name, text) in [
        ("lab.json", lab.to_string()),
        ("acme-dc1.token", rig.site.read("link-token")),
        ("grafana.token", "grafana-secret".into()),
        ("proxy.password", "proxy-secret".into()),
        ("ca.pem", rig.pki.pem()),
        ("config/allowlist.toml", rig.site.read("allowlist.toml")),
        ("config/connections/grafana.toml", format!("kind = 'none'\norigins = ['{}']", rig.origin.url())),
    ] {
        fs::write(directory.path().join(name), text).unwrap();
    }
    directory
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn as_root_the_kubernetes_guide_works_from_top_to_bottom() {
    let mut stage = Stage::new(Image::build_with(&guide().command("packaging/image/build")).await).await;
    let (cluster, grafana) = tokio::join!(Kubernetes::start(&stage.rig), Origin::start(None));
    grafana.on("/api/health", |_| Reply::ok(r#"{"database":"ok"}"#));
    let key = stage.control.command(&["key"]).await.ok();
    let guide = guide()
        .replace("wss://control.example.com/v1/link", &stage.link_url())
        .replace("ed25519:A6EHv/POEL4dcN0Y50vAmWfk1jCbpQ1fHdyGZBJVMbg=", key.trim())
        .replace("id: acme-dc1", "id: acme")
        .replace("as acme-dc1", "as acme")
        .replace("10.96.0.0/12", "127.0.0.1")
        .replace("3000", &grafana.address.port().to_string())
        .replace("-f values.yaml", "-f values.yaml -f lab.json")
        // The lab's cluster has no controllers, so Helm would never see a ready pod.
        .replace(" --wait", "");
    let directory = readers_directory(&stage.rig);
    let shell = async |command: &str| {
        Output::of(cluster.command("sh").args(["-c", command]).current_dir(&directory)).await
    };
    shell("kubectl create namespace shop").await.ok();

    let mut first_values = None;
    for step in guide.steps() {
        let (command, shown) = match step {
            Step::Run { command, output } => (command, output),
            // Each recipe is added to the first block of values.
            Step::Values(values) => {
                let text = format!("{}{values}", first_values.as_deref().unwrap_or_default());
                fs::write(directory.path().join("values.yaml"), text).unwrap();
                first_values.get_or_insert(values);
                continue;
            }
        };
        // The image was built above, the lab has no registry, and the enrolment has its own test.
        if ["packaging/image/build", "buildah push", "legate enroll"]
            .iter()
            .any(|part| command.contains(part))
        {
            continue;
        }
        let output = match command.strip_prefix("kubectl -n legate exec legate-0 -- ") {
            Some(in_pod) => {
                let ca = json!({ "ca.crt": stage.rig.pki.pem() });
                stage.pod.sync(installed_objects(&cluster, "legate").await.and("ConfigMap", "lab-ca", ca));
                let _agent = stage.pod.start();
                stage.wait_for_probe("readinessProbe").await;
                stage.pod.exec(in_pod).await
            }
            None => shell(&command).await,
        };
        assert_prints(&command, &output, &shown);
    }
    assert_eq!(grafana.last().headers("authorization"), ["Bearer grafana-secret"]);
}
