//! The control plane's systemd unit, in a Debian container that has booted systemd.

use legate_tests::lab::{Machine, Postgres};
use legate_tests::*;

use super::installs::{InstallGuide, Step, assert_prints};

/// The guide's server listens on port 443, so it needs a loopback address that no other test uses.
const ADDRESS: &str = "127.20.0.9";

#[test]
fn the_unit_has_every_restriction_of_the_agents_unit() {
    let read =
        |name| std::fs::read_to_string(in_checkout(&format!("packaging/systemd/{name}.service"))).unwrap();
    let (agent, control) = (read("legate"), read("legate-control"));
    let sandbox = agent.lines().skip_while(|line| *line != "CapabilityBoundingSet=");
    // Only the agent uses Landlock.
    let sandbox = Vec::from_iter(sandbox.filter(|line| !line.to_lowercase().contains("landlock")));
    assert!(sandbox.len() > 20);
    sandbox.iter().for_each(|line| assert_contains(&control, &format!("\n{line}\n")));
}

async fn unit(machine: &Machine, property: &str) -> String {
    machine.run(&format!("systemctl show legate-control --value -p {property}")).await
}

async fn wait_until_listening(machine: &Machine) {
    let id = "$(systemctl show legate-control --value -p InvocationID)";
    machine.wait_until(&format!("journalctl _SYSTEMD_INVOCATION_ID={id} | grep 'listening on'")).await;
}

/// Puts the files that the guide expects in the reader's directory.
async fn prepare(machine: &Machine, rig: &Rig, database_url: &str) {
    let hosts = format!("127.0.0.1 $HOSTNAME {}", Postgres::HOST);
    machine
        .run(&format!("mkdir -p packaging/systemd; echo {hosts} >>/etc/hosts; chmod 644 /etc/hosts"))
        .await;
    machine.copy_in(binary("legate-control"), "legate-control");
    for file in ["service", "sysusers"].map(|kind| format!("packaging/systemd/legate-control.{kind}")) {
        machine.copy_in(in_checkout(&file), &file);
    }
    let Identity { certificate, key } = rig.pki.issue(&[ADDRESS]);
    let ca = rig.pki.pem();
    for (name, text) in [
        ("cert.pem", &*certificate),
        ("key.pem", &key),
        ("database-ca.pem", &ca),
        ("database-url", database_url),
    ] {
        std::fs::write(machine.path(name), text).unwrap();
    }
}

/// Checks that the server takes the guide's token, and that the sandbox lets it write to its database.
async fn assert_serves(machine: &Machine, pki: &Pki, port: u16, new_account: &str) {
    let token = machine.run("cat backend.token").await;
    let request = http_client(pki).post(format!("https://{ADDRESS}:{port}/v1/accounts")).bearer_auth(token);
    ApiResponse::of(request.json(&serde_json::json!({ "id": new_account }))).await.ok();
}

async fn follow(machine: &Machine, steps: impl Iterator<Item = Step>) {
    for step in steps {
        let Step::Run { command, output } = step else { panic!("this part of the guide has no Helm values") };
        assert_prints(&command, &machine.try_run_as_admin(&command).await, &output);
        if ["enable --now", "systemctl start", "systemctl restart"].iter().any(|part| command.contains(part))
        {
            wait_until_listening(machine).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn as_root_the_guides_service_runs_on_sqlite_reloads_restarts_and_moves_to_postgres() {
    let (rig, machine) = tokio::join!(Rig::new(), Machine::boot());
    let postgres = Postgres::start(&rig).await;
    prepare(&machine, &rig, &postgres.create_database().await).await;
    let guide = InstallGuide::read("install-the-control-plane")
        .section("With systemd")
        .replace("target/release/legate-control", "legate-control")
        .replace("0.0.0.0", ADDRESS)
        .replace("10.20.0.11", ADDRESS);
    let mut steps = guide.steps().into_iter().peekable();
    let mut before = |part: &str| {
        let is_earlier = |step: &Step| !matches!(step, Step::Run { command, .. } if command.contains(part));
        Vec::from_iter(std::iter::from_fn(|| steps.next_if(is_earlier))).into_iter()
    };
    // The lab's binary is already built.
    before("sudo install");

    follow(&machine, before("systemctl stop")).await;
    assert_serves(&machine, &rig.pki, 8443, "on-sqlite").await;
    println!("{}", machine.run("systemd-analyze security legate-control --threshold=15 | tail -n 1").await);
    let pid = unit(&machine, "MainPID").await;
    assert_eq!(machine.run(&format!("stat -c %U /proc/{pid}")).await, "legate-control");
    machine.run("systemctl reload legate-control").await;
    machine.wait_until("journalctl -u legate-control | grep 'the settings were reloaded'").await;
    assert_eq!(unit(&machine, "MainPID").await, pid);

    machine.run("systemctl kill -s KILL legate-control").await;
    until("a new process", async || {
        (![&pid, "0"].contains(&unit(&machine, "MainPID").await.as_str())).then_some(())
    })
    .await;
    wait_until_listening(&machine).await;
    assert_serves(&machine, &rig.pki, 8443, "after-a-crash").await;

    follow(&machine, before("legate-control.service.d")).await;
    assert_serves(&machine, &rig.pki, 8443, "on-postgres").await;
    let database = format!("postgres://postgres@127.0.0.1:{}/legate", postgres.port);
    let accounts = psql(&database, "SELECT id FROM accounts ORDER BY id").await;
    assert_eq!(accounts, "after-a-crash\ndefault\non-postgres\non-sqlite");

    follow(&machine, steps).await;
    assert_serves(&machine, &rig.pki, 443, "on-port-443").await;
    machine.run("systemctl stop legate-control").await;
    assert_eq!([unit(&machine, "Result").await, unit(&machine, "ExecMainStatus").await], ["success", "0"]);
}
