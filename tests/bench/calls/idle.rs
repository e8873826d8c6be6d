//! Measures what an agent with a large policy uses while it has no jobs.

use std::time::{Duration, Instant};

use legate_tests::*;

use crate::load::{cpu_micros, memory_mib};
use crate::peers::Peers;
use crate::product::Legate;

const COUNT: usize = 5000;
const IDLE_TIME: Duration = Duration::from_secs(30);

pub(crate) async fn run(peers: &Peers) {
    println!("\n{:<50}{:>9}{:>10}{:>12}{:>11}", "Idle agent", "MiB", "peak MiB", "% of a core", "reload ms");
    measure("100 connections", peers, |_| ()).await;
    measure("5,000 connections with three actions each", peers, write_connections).await;
    measure("20 connections that each name 5,000 devices", peers, write_devices).await;
}

fn write_connections(rig: &Rig) {
    let action = |name| {
        format!(
            r#"[actions.{name}]
            description = "Reads one of the {name} of this service, by its id."
            method = "GET"
            path = "/api/{name}/{{id}}"
            class = "read"
            input = {{ required = ["id"], properties.id = {{ type = "string", maxLength = 64 }} }}
            "#
        )
    };
    let actions = ["users", "orders", "tickets"].map(action).concat();
    for n in 1..COUNT - 1 {
        let head = format!(
            "kind = \"bearer_token\"\norigins = [\"https://s{n}.corp.example\"]\nsecrets.token = \"file:s{n}\"\n"
        );
        rig.site.write(&format!("connections/c{n}.toml"), head + &actions);
    }
}

fn write_devices(rig: &Rig) {
    let device = |n| {
        let address = format!("10.200.{}.{}", n / 250, n % 250 + 1);
        format!("[[device]]\nname = \"switch-{n}\"\naddress = \"{address}\"\npin = \"sha256:{n:064x}\"\n")
    };
    rig.site.append("allowlist.toml", &String::from_iter((0..COUNT).map(device)));
    for n in 0..20 {
        rig.site.write(&format!("connections/fleet{n}.toml"), "kind = \"none\"\ndevices = [\"switch-*\"]\n");
    }
}

async fn measure(name: &str, peers: &Peers, write: fn(&Rig)) {
    let legate = Legate::start(peers, &peers.plain, async |rig| write(rig)).await;
    let (site, pid) = (&legate.rig.site, legate.agent.id());
    let mut reloads = [1, 2, 3].map(|_| 0);
    for (round, millis) in reloads.iter_mut().enumerate() {
        site.append("connections/open.toml", &format!("# Round {round}."));
        let start = Instant::now();
        site.legate(&["reload"]).await.ok();
        *millis = start.elapsed().as_millis();
    }
    reloads.sort_unstable();
    // The work that follows a reload must not count as idle work.
    tokio::time::sleep(Duration::from_secs(3)).await;
    let before = cpu_micros(pid);
    tokio::time::sleep(IDLE_TIME).await;
    let percent = (cpu_micros(pid) - before) / IDLE_TIME.as_micros() as f64 * 100.0;
    let [now, peak] = ["VmRSS", "VmHWM"].map(|key| memory_mib(pid, key));
    println!("{name:<50}{now:>9.1}{peak:>10.1}{percent:>12.2}{:>11}", reloads[1]);
}
