//! Numbered writes through two replicas, while links are cut and agents and the plane are killed
//! (LEGATE-SEC-012). The seed, `LEGATE_FAULT_SEED`, fixes the faults; where each lands is up to the machine.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use futures_util::future::join_all;
use legate_tests::*;
use rustix::process::Signal;
use serde_json::{Value, json};

const CALLERS: usize = 32;
const TIME_LIMIT: Duration = Duration::from_secs(600);
/// An agent waits longer after each short link, so one that has had so many is restarted instead.
const MOST_CUTS: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    CutLink,
    KillAgent,
    KillPlane,
    /// Kills it and loses its state, as happens to a pod.
    ReplaceAgent,
    StopPlane,
}

struct Replica {
    site: Site,
    relay: Relay,
    process: Process,
    cuts: u32,
}

impl Replica {
    async fn start(rig: &Rig, control: &Control) -> Self {
        let (site, relay) = (Site::default(), Relay::to(&control.url).await);
        for file in
            ["agent.toml", "allowlist.toml", "connections/api.toml", "ca.pem", "link-token", "secrets/token"]
        {
            site.write(file, rig.site.read(file));
        }
        site.replace("agent.toml", control.url.trim_start_matches("https://"), &relay.address.to_string());
        Self { process: site.run_agent(), site, relay, cuts: 0 }
    }

    async fn kill(&mut self, loses_state: bool) {
        self.process.signal(Signal::KILL);
        self.process.exit_status().await;
        if loses_state {
            std::fs::remove_dir_all(self.site.state_dir()).unwrap();
        }
        (self.process, self.cuts) = (self.site.run_agent(), 0);
    }

    async fn cut(&mut self) {
        self.relay.cut();
        self.cuts += 1;
        if self.cuts > MOST_CUTS {
            self.kill(false).await;
        }
    }
}

/// Asks until the plane answers. Told `maybe`, it asks once more, as a caller that wants to know would.
async fn write(control: &RefCell<Control>, number: usize) -> Value {
    // Some are given so little time that it runs out at any stage, which is what yields a `no`.
    let timeout_ms = if number.is_multiple_of(10) { 1 + number / 10 % 100 } else { 3000 };
    let job = json!({
        "id": format!("write-{number}"), "connection": "api", "method": "POST", "url": "/numbers",
        "body": number.to_string(), "timeout_ms": timeout_ms,
    });
    let ask = async || {
        let request = control.borrow().request(reqwest::Method::POST, "/v1/agents/acme/jobs").json(&job);
        request.send().await.ok()?.error_for_status().ok()?.json::<Value>().await.ok()
    };
    match until("an answer", ask).await {
        first if first["error"]["sent"] == "maybe" => until("a second answer", ask).await,
        first => first,
    }
}

async fn writes_survive_faults(writes: usize, fault_every: usize) {
    let seed = std::env::var("LEGATE_FAULT_SEED").map_or(5, |seed| seed.parse().unwrap());
    let (mut random, rig) = (fastrand::Rng::with_seed(seed), Rig::new().await);
    let control = Control::start(&rig).await;
    rig.site.write("secrets/token", SECRET);
    rig.approve_posts();
    rig.site.replace("connections/api.toml", "vault:kv/api#token", "file:token");
    let mut replicas = [Replica::start(&rig, &control).await, Replica::start(&rig, &control).await];
    control.wait_for_instances(2).await;

    let (control, next, answers) = (RefCell::new(control), Cell::new(0), RefCell::new(Vec::new()));
    // Callers stay within a stretch of the faults, so that each fault meets traffic.
    let (mut faults, allowed) = (BTreeMap::<Fault, u32>::new(), tokio::sync::watch::Sender::new(0));
    let caller = async |_| {
        while let Some(number) = Some(next.replace(next.get() + 1)).filter(|&number| number < writes) {
            allowed.subscribe().wait_for(|&allowed| number < allowed).await.unwrap();
            let answer = write(&control, number).await;
            answers.borrow_mut().push((number, answer));
        }
    };
    let disturb = async {
        let mut deck = Vec::new();
        for stretch in (0..writes).step_by(fault_every) {
            allowed.send_replace(stretch + fault_every);
            let due = stretch + random.usize(CALLERS..fault_every / 2);
            until("the next fault", async || (answers.borrow().len() >= due).then_some(())).await;
            if deck.is_empty() {
                use Fault::*;
                deck = vec![
                    CutLink,
                    CutLink,
                    CutLink,
                    KillAgent,
                    KillAgent,
                    KillPlane,
                    KillPlane,
                    ReplaceAgent,
                    StopPlane,
                ];
                random.shuffle(&mut deck);
            }
            let (fault, replica) = (deck.pop().unwrap(), &mut replicas[random.usize(..2)]);
            *faults.entry(fault).or_default() += 1;
            match fault {
                Fault::CutLink => replica.cut().await,
                Fault::KillAgent | Fault::ReplaceAgent => replica.kill(fault == Fault::ReplaceAgent).await,
                Fault::KillPlane | Fault::StopPlane => {
                    control.borrow().process.signal(if fault == Fault::KillPlane {
                        Signal::KILL
                    } else {
                        Signal::TERM
                    });
                    until("the plane to exit", async || {
                        control.borrow_mut().process.has_exited().then_some(())
                    })
                    .await;
                    let restarting = control.borrow().restarted();
                    control.replace(restarting.await);
                    for replica in &mut replicas {
                        replica.relay.lead_to(&control.borrow().url);
                        replica.cut().await;
                    }
                }
            }
            let linked = control.borrow().wait_for_instances(2);
            linked.await;
        }
    };
    let run = async { tokio::join!(join_all((0..CALLERS).map(caller)), disturb) };
    tokio::time::timeout(TIME_LIMIT, run).await.unwrap();

    // Nothing can still be on its way once the agents are gone.
    drop(replicas);
    rig.origin.wait_for_closed_sockets(rig.origin.sockets()).await;
    let (mut arrivals, mut tally) = (HashMap::<_, usize>::new(), BTreeMap::<String, usize>::new());
    rig.origin.seen().into_iter().for_each(|seen| *arrivals.entry(seen.body).or_default() += 1);
    assert_eq!(answers.borrow().len(), writes);
    for (number, answer) in answers.take() {
        let arrived = arrivals.get(number.to_string().as_bytes()).copied().unwrap_or(0);
        let told = answer["error"]["sent"]
            .as_str()
            .unwrap_or_else(|| answer["http"].as_object().map(|_| "ok").unwrap());
        let possible = match told {
            "no" => 0..=0,
            "maybe" => 0..=1,
            _ => 1..=1,
        };
        assert!(possible.contains(&arrived), "seed {seed}: {answer} arrived {arrived} times");
        *tally.entry(format!("{told}, arrived {arrived}")).or_default() += 1;
    }
    println!("seed {seed}: {writes} writes, {faults:?}, {tally:?}");
    let is_telling = tally["ok, arrived 1"] > writes / 2 && tally.contains_key("no, arrived 0");
    assert!(faults.len() == 5 && is_telling, "{faults:?} {tally:?}");
}

#[tokio::test]
async fn two_thousand_writes_survive_faults() {
    writes_survive_faults(2_000, 200).await;
}

#[tokio::test]
#[ignore = "takes a minute or more; tests/lab/run runs it"]
async fn ten_thousand_writes_survive_faults() {
    writes_survive_faults(10_000, 200).await;
}
