//! Numbered writes through two replicas, while links are cut and agents and the plane are killed, and while a
//! relay tampers with results (LEGATE-SEC-012).
//!
//! The seed, `LEGATE_FAULT_SEED`, fixes the faults; where each lands is up to the machine.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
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
    Tamper(Tampering),
}

/// What the relay does to a message that holds the result of a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Tampering {
    /// Says that the write was refused with this code and reason, and never sent.
    Forge(&'static str, &'static str),
    Drop,
    /// Holds it back until the next message has passed.
    Reorder,
    Repeat,
}

const CRASHES: [Fault; 9] = {
    use Fault::*;
    [CutLink, CutLink, CutLink, KillAgent, KillAgent, KillPlane, KillPlane, ReplaceAgent, StopPlane]
};
const TAMPERINGS: [Fault; 6] = [
    Fault::Tamper(Tampering::Forge("draining", "forged")),
    Fault::Tamper(Tampering::Forge("confirm_denied", "limit")),
    Fault::Tamper(Tampering::Forge("busy", "queue")),
    Fault::Tamper(Tampering::Drop),
    Fault::Tamper(Tampering::Reorder),
    Fault::Tamper(Tampering::Repeat),
];
/// No relay has tampered yet.
const NEITHER: usize = usize::MAX;

impl Tampering {
    /// Strikes once, at whichever relay first carries the result of a write. That relay puts its `index` in `struck`.
    fn once(self, index: usize, struck: Arc<AtomicUsize>) -> impl FnMut(Bytes) -> Vec<Bytes> {
        let (code, reason) = if let Self::Forge(code, reason) = self { (code, reason) } else { ("", "") };
        let mut held = None;
        move |message| {
            let forged = with_writes_denied(&message, code, reason).filter(|_| {
                struck.compare_exchange(NEITHER, index, Ordering::SeqCst, Ordering::SeqCst).is_ok()
            });
            match (forged, self) {
                (None, _) => [message].into_iter().chain(held.take()).collect(),
                (Some(forged), Self::Forge(..)) => vec![forged],
                (Some(_), Self::Drop) => Vec::new(),
                (Some(_), Self::Reorder) => Vec::from_iter(held.replace(message)),
                (Some(_), Self::Repeat) => vec![message.clone(), message],
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Scenario {
    Crashes,
    /// Crashes and tampering.
    HostileRelay,
    /// The same, on links that are not authenticated.
    HostileRelayAndBearerToken,
}

struct Replica {
    site: Site,
    relay: Relay,
    process: Process,
    cuts: u32,
}

impl Replica {
    async fn start(rig: &Rig, control: &Control) -> Self {
        let (site, relay) = control.replica_behind_relay(rig).await;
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

async fn writes_survive_faults(writes: usize, fault_every: usize, scenario: Scenario) {
    let seed = std::env::var("LEGATE_FAULT_SEED").map_or(5, |seed| seed.parse().unwrap());
    let (mut random, rig) = (fastrand::Rng::with_seed(seed), Rig::new().await);
    let control = Control::start(&rig).await;
    rig.site.write("secrets/token", SECRET);
    rig.approve_posts();
    if scenario == Scenario::HostileRelayAndBearerToken {
        control.switch_to_bearer_token(&rig);
    }
    let full_deck = match scenario {
        Scenario::Crashes => CRASHES.to_vec(),
        _ => [&CRASHES[..], &TAMPERINGS].concat(),
    };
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
                deck.clone_from(&full_deck);
                random.shuffle(&mut deck);
            }
            let (fault, replica) = (deck.pop().unwrap(), &mut replicas[random.usize(..2)]);
            *faults.entry(fault).or_default() += 1;
            match fault {
                Fault::CutLink => replica.cut().await,
                Fault::KillAgent | Fault::ReplaceAgent => replica.kill(fault == Fault::ReplaceAgent).await,
                Fault::Tamper(tampering) => {
                    let struck = Arc::new(AtomicUsize::new(NEITHER));
                    for (index, replica) in replicas.iter().enumerate() {
                        replica.relay.tamper(tampering.once(index, struck.clone()));
                    }
                    let is_over = async || (answers.borrow().len() >= stretch + fault_every).then_some(());
                    until("the rest of the stretch", is_over).await;
                    replicas.iter().for_each(|replica| replica.relay.tamper(|message| vec![message]));
                    // A restart resets the agent's backoff, and undoes a forged `draining` that was believed.
                    match replicas.get_mut(struck.load(Ordering::SeqCst)) {
                        Some(replica) => replica.kill(false).await,
                        None => *faults.entry(fault).or_default() -= 1,
                    }
                }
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
    // On a link that is not authenticated, an agent's `no` is reported as `maybe`.
    let has_refusals =
        tally.contains_key("no, arrived 0") || scenario == Scenario::HostileRelayAndBearerToken;
    let has_every_fault = full_deck.iter().all(|fault| faults.get(fault).is_some_and(|&count| count > 0));
    assert!(has_every_fault && has_refusals && tally["ok, arrived 1"] > writes / 2, "{faults:?} {tally:?}");
}

#[tokio::test]
async fn two_thousand_writes_survive_faults() {
    writes_survive_faults(2_000, 200, Scenario::Crashes).await;
}

#[tokio::test]
#[ignore = "takes a minute or more; tests/lab/run runs it"]
async fn ten_thousand_writes_survive_faults() {
    writes_survive_faults(10_000, 200, Scenario::Crashes).await;
}

#[tokio::test]
#[ignore = "takes a minute or more; tests/lab/run runs it"]
async fn ten_thousand_writes_survive_a_hostile_relay() {
    writes_survive_faults(10_000, 125, Scenario::HostileRelay).await;
}

#[tokio::test]
#[ignore = "takes a minute or more; tests/lab/run runs it"]
async fn ten_thousand_writes_survive_a_hostile_relay_on_links_that_are_not_authenticated() {
    writes_survive_faults(10_000, 125, Scenario::HostileRelayAndBearerToken).await;
}
