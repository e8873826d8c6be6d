//! Measures streams through the gateway: speed, delay and memory.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use legate_tests::lab::tool;
use legate_tests::*;

use crate::load::{Figures, Path, cpu_micros, memory_mib};
use crate::peers::{Peers, response_body};
use crate::product::{Legate, TOKEN};
use crate::{ROUNDS, compare};

const FILE_BYTES: usize = 256 << 20;
const ROUND_TRIP: Duration = Duration::from_millis(60);
const EVENTS: &[(&str, &str)] = &[("Content-Type", "text/event-stream")];
const LARGE: &str = "max_response_bytes = \"20GiB\"\n";

fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(7).fill(&mut bytes);
    bytes
}

pub(crate) async fn run(peers: &Peers) {
    peers.files.write("www/files/archive.bin", noise(FILE_BYTES));
    // Each copy has the token once, so there is a secret to replace.
    let json = response_body(1 << 20).replacen("host-0", TOKEN, 1);
    peers.files.write("www/files/records", json.repeat(FILE_BYTES / json.len()));

    // Redaction skips text whose words are shorter than the token. Here it can skip nothing.
    let hashes = noise(1 << 19)
        .chunks(32)
        .map(|hash| format!("{{\"sha256\":\"{}\"}}\n", hex::encode(hash)))
        .collect::<String>();
    peers.files.write("www/files/hashes", hashes.repeat(FILE_BYTES / hashes.len()));

    let near = gateway(peers, &peers.plain, async |_| ()).await;
    downloads(peers, &near).await;
    small_calls(&near).await;
    event_delay(peers).await;
    ten_gibibytes(peers).await;
    idle_streams(peers).await;
}

/// An agent, and the gateway URL of its connection `api`.
struct Gateway {
    legate: Legate,
    path: Path,
}

async fn gateway(peers: &Peers, origin: &str, adjust: impl AsyncFnOnce(&Rig)) -> Gateway {
    let large = async |rig: &Rig| {
        rig.site.replace("connections/api.toml", "raw_http", &format!("{LARGE}raw_http"));
        adjust(rig).await;
    };
    let legate = Legate::start(peers, origin, large).await;
    let path = Path::get("Legate", legate.gateway("api").await, legate.agent.id());
    Gateway { path: Path { token: Some(legate.owner.token.clone()), ..path }, legate }
}

impl Gateway {
    /// Starts a gateway to a TLS server in this process, whose responses the benchmark writes.
    async fn to_new_origin(peers: &Peers) -> (Self, Origin) {
        let origin = Origin::start(Some(peers.pki.for_loopback().server())).await;
        (gateway(peers, &origin.url(), async |_| ()).await, origin)
    }

    fn ca_file(&self) -> String {
        self.legate.rig.site.path("ca.pem").display().to_string()
    }

    async fn get(&self, client: &reqwest::Client, path: &str) -> reqwest::Response {
        let request = client.get(format!("{}{path}", self.path.url)).bearer_auth(&self.legate.owner.token);
        request.timeout(Duration::from_secs(1200)).send().await.unwrap().error_for_status().unwrap()
    }
}

fn curl(path: &Path, file: &str, ca_file: &str) -> tokio::process::Command {
    let mut curl = tool("curl");
    curl.args(["-sSf", "--cacert", ca_file, "-o", "/dev/null", "-w", "%{size_download} %{time_total}\n"]);
    curl.args(path.token.iter().flat_map(|token| ["--oauth2-bearer", token]));
    curl.arg(format!("{}/files/{file}", path.url));
    curl
}

/// Returns the speed in Mbit/s, and the measured process's CPU time for each GiB in seconds.
async fn download(path: &Path, file: &str, ca_file: &str) -> [f64; 2] {
    let before = cpu_micros(path.pid);
    let printed = Output::of(&mut curl(path, file, ca_file)).await.ok();
    let [bytes, seconds] =
        Vec::from_iter(printed.split_whitespace().map(|word| word.parse::<f64>().unwrap()))
            .try_into()
            .unwrap();
    assert!(bytes > 0.99 * FILE_BYTES as f64, "{}: {printed}", path.name);
    [8.0 * bytes / seconds / 1e6, (cpu_micros(path.pid) - before) / 1e6 / (bytes / f64::from(1 << 30))]
}

async fn downloads(peers: &Peers, near: &Gateway) {
    let through_relay = async |rig: &Rig| {
        let settings = rig.site.read("agent.toml");
        let address = settings.split_once("wss://").and_then(|(_, rest)| rest.split_once('/')).unwrap().0;
        let relay = legate_tests::delaying_relay(address.parse().unwrap(), ROUND_TRIP).await;
        rig.site.replace("agent.toml", address, &relay.to_string());
    };
    let mut far = gateway(peers, &peers.plain, through_relay).await;
    far.path.name = "Legate, with a round trip of 60 ms on the link".into();
    let (nginx, (ssh, _tunnel)) = (peers.nginx_chain_over_tls(), peers.ssh_tunnel().await);
    let paths = [(&nginx, near), (&ssh, near), (&near.path, near), (&far.path, &far)];

    for file in ["archive.bin", "records", "hashes"] {
        let mut rounds = paths.map(|_| Vec::new());
        for _ in 0..ROUNDS {
            for ((path, gateway), figures) in paths.iter().zip(&mut rounds) {
                figures.push(download(path, file, &gateway.ca_file()).await);
            }
        }
        println!("\n{:<60}{:>9}{:>12}", format!("Download of 256 MiB, {file}"), "Mbit/s", "CPU s/GiB");
        for ((path, _), figures) in paths.iter().zip(rounds) {
            let [speed, cpu] =
                [0, 1].map(|column| percentile(figures.iter().map(|round| round[column]).collect(), 50));
            println!("{:<60}{speed:>9.0}{cpu:>12.2}", path.name);
        }
    }
}

async fn small_calls(gateway: &Gateway) {
    let small = |name| Path {
        token: gateway.path.token.clone(),
        ..Path::get(name, format!("{}/data", gateway.path.url), gateway.path.pid)
    };
    Figures::print_head("Small calls through the gateway, 4 callers");
    compare(&[(&small("Alone"), 4)], 3).await;
    // curl fetches the file again and again, until it is stopped.
    let _bulk = Process::start(&mut curl(&gateway.path, "archive.bin?[1-1000]", &gateway.ca_file()));
    compare(&[(&small("Beside one download"), 4)], 3).await;
}

async fn event_delay(peers: &Peers) {
    let (gateway, origin) = Gateway::to_new_origin(peers).await;
    let (direct, client) = (http_client(&peers.pki), http_client(&gateway.legate.rig.pki));
    println!("\n{:<60}{:>9}{:>9}", "Delay of a server-sent event", "p50 µs", "p99 µs");
    let measure = async |name: &str, response: &mut reqwest::Response, events: LiveBody| {
        let mut delays = Vec::new();
        for number in 0..1000 {
            let start = Instant::now();
            events.send(format!("data: {{\"token\":\"word {number}\"}}\n\n"));
            response.chunk().await.unwrap().unwrap();
            delays.push(start.elapsed().as_secs_f64() * 1e6);
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        println!("{name:<60}{:>9.0}{:>9.0}", percentile(delays.clone(), 50), percentile(delays, 99));
    };
    let events = origin.live("/data", EVENTS);
    measure(
        "The origin alone",
        &mut direct.get(format!("{}/data", origin.url())).send().await.unwrap(),
        events,
    )
    .await;
    let events = origin.live("/data", EVENTS);
    measure("Legate", &mut gateway.get(&client, "/data").await, events).await;
}

async fn ten_gibibytes(peers: &Peers) {
    let (gateway, origin) = Gateway::to_new_origin(peers).await;
    origin.on("/large", |_| Reply::endless(&[("Content-Type", "application/octet-stream")], noise(1 << 20)));
    let (mut response, mut bytes) = (gateway.get(&http_client(&gateway.legate.rig.pki), "/large").await, 0);
    while bytes < 10 << 30 {
        bytes += response.chunk().await.unwrap().unwrap().len();
    }
    print_peaks("\nDuring a download of 10 GiB", &gateway);
}

async fn idle_streams(peers: &Peers) {
    let (gateway, origin) = Gateway::to_new_origin(peers).await;
    let (client, mut streams) = (http_client(&gateway.legate.rig.pki), Vec::new());
    // A watch usually starts with a burst, which makes the buffers grow.
    let burst = format!("data: {}\n\n", response_body(1024)).repeat(100);
    for batch in 0..20 {
        let open = async |number| {
            let path = format!("/files/{batch}-{number}.log");
            let events = origin.live(&path, EVENTS);
            events.send(&burst);
            let (mut response, mut bytes) = (gateway.get(&client, &path).await, 0);
            while bytes < burst.len() {
                bytes += response.chunk().await.unwrap().unwrap().len();
            }
            (events, response)
        };
        streams.extend(join_all((0..50).map(open)).await);
    }
    assert_eq!(gateway.legate.rig.site.status().await["jobs"]["streams"], 1000);
    print_peaks("With 1,000 idle streams", &gateway);
}

fn print_peaks(title: &str, Gateway { legate, .. }: &Gateway) {
    let [agent, control] =
        [legate.agent.id(), legate.control.process.id()].map(|pid| memory_mib(pid, "VmHWM"));
    println!("{title}: the agent peaked at {agent:.1} MiB, and the control plane at {control:.1} MiB");
}

fn percentile(mut values: Vec<f64>, percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() * percent / 100]
}
