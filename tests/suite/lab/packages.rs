//! The .deb and the .rpm, under a systemd that has really booted (LEGATE-SEC-017).

use std::path::PathBuf;

use legate_tests::lab::{Machine, tool};
use legate_tests::*;
use serde_json::{Value, json};

/// Returns the .deb and the .rpm.
async fn build(rig: &Rig, version: &str) -> [PathBuf; 2] {
    let mut build = tool(in_checkout("packaging/build").to_str().unwrap());
    build.env("HOME", std::env::var_os("HOME").unwrap()).arg("--binary").arg(binary("legate"));
    let listed = Output::of(build.args(["--version", version]).arg(rig.site.path("../dist"))).await.ok();
    [".deb", ".rpm"].map(|kind| listed.lines().find(|file| file.ends_with(kind)).unwrap().into())
}

async fn status(machine: &Machine) -> Value {
    machine.try_run("legate status --json").await.json()
}

async fn unit(machine: &Machine, property: &str) -> String {
    machine.run(&format!("systemctl show legate --value -p {property}")).await
}

/// As the manual has it, with a secret from `LoadCredential` and one from the default store.
async fn enrol_and_start(machine: &Machine, rig: &Rig, control: &Control) {
    machine.copy_in(control.invite("acme").await, "/root/acme.token");
    machine.copy_in(rig.site.path("ca.pem"), "/etc/legate/corp-ca.pem");
    let (plane, origin) = (&control.url, rig.origin.url());
    let script = format!(
        r#"
        sudo legate enroll --url {plane} --token-file /root/acme.token --ca-file /etc/legate/corp-ca.pem
        sudo legate allowlist add {origin}/api/health --path '/api/**' --yes
        sudo legate allowlist add {origin}/ --any-path --yes
        chown root:legate /etc/legate && chmod 750 /etc/legate
        printf from-a-store | sudo legate secrets put file:api-token
        printf from-systemd >/etc/legate/credentials/api-token
        sed -i '/^# \[stores.systemd\]/,/^$/s/^# //' /etc/legate/agent.toml
        connect() {{
            sed "s|https://grafana.corp.example|{origin}|; s|file:grafana-token|$2|; /^paths/d" \
                /etc/legate/connections/grafana.toml.example | install -m 644 /dev/stdin /etc/legate/connections/$1.toml
        }}
        connect stored file:api-token
        connect loaded systemd:secret_api-token
        sudo legate call stored /before-the-first-start
        sudo systemctl enable --now legate"#
    );
    machine.run(&script).await;
    assert_serves(machine, rig, control).await;
}

async fn assert_serves(machine: &Machine, rig: &Rig, control: &Control) {
    machine.wait_until("legate status").await;
    for (connection, token) in [("loaded", "Bearer from-systemd"), ("stored", "Bearer from-a-store")] {
        let result = control.job(json!({ "connection": connection, "url": "/a" })).await;
        assert_eq!(result["body"], "ok", "{result}");
        assert_eq!(rig.origin.last().headers("authorization"), [token]);
    }
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn as_root_the_deb_enrols_serves_reloads_drains_restarts_upgrades_and_purges() {
    let (rig, machine) = tokio::join!(Rig::new(), Machine::boot());
    let control = Control::start(&rig).await;
    let [deb, _] = build(&rig, "1.0.0").await;
    Output::of(tool("lintian").args(["--allow-root", "--fail-on", "error"]).arg(&deb)).await.ok();
    machine.copy_in(deb, "/root/legate.deb");
    machine.run("dpkg -i /root/legate.deb").await;
    assert_contains(&machine.try_run("legate check").await.stderr, "run `legate enroll`");
    enrol_and_start(&machine, &rig, &control).await;

    machine.run("chmod o+rx /var/lib/legate; chmod o+rw /var/lib/legate/agent.sock").await;
    let stranger = machine.try_run("runuser -u nobody -- legate cache clear").await;
    assert_contains(&stranger.stderr, "own user may ask");
    machine.run("chmod o-rx /var/lib/legate; chmod o-rw /var/lib/legate/agent.sock").await;
    let filter = unit(&machine, "SystemCallFilter").await;
    assert!(filter.contains("epoll_wait") && !filter.contains("memfd_create"), "{filter}");

    let score = machine.run("systemd-analyze security legate --threshold=15 | tail -n 1").await;
    println!("{score}");
    let sandbox = json!({ "landlock": "enforced", "writable": ["/var/lib/legate"], "dumpable": false, "seccomp": true });
    assert_eq!(status(&machine).await["sandbox"], sandbox);
    machine.wait_until("systemctl show legate -p StatusText | grep 'Linked as acme'").await;
    let first_pulse = unit(&machine, "WatchdogTimestampMonotonic").await;
    until("the watchdog to be fed", async || {
        (unit(&machine, "WatchdogTimestampMonotonic").await != first_pulse).then_some(())
    })
    .await;

    let device = Origin::start(Some(Identity::of_device().server())).await;
    let port = device.address.port();
    let entry = format!("[[device]]\nname = 'pdu'\naddress = '127.0.0.1'\nport = {port}\npin = 'first-use'");
    machine.run(&format!("echo \"{entry}\" >>/etc/legate/allowlist.toml; rm /etc/legate/connections/grafana*; systemctl reload legate")).await;
    assert_eq!(status(&machine).await["devices"][0]["name"], "pdu");
    machine.wait_until("grep pdu /var/lib/legate/pins.json").await;
    assert_ne!(
        machine.try_run("echo broken >/etc/legate/connections/x.toml; systemctl reload legate").await.status,
        0
    );
    machine.run("rm /etc/legate/connections/x.toml; systemctl reload legate").await;

    control.job(json!({ "id": "refused-1", "connection": "absent", "url": "/" })).await;
    machine.wait_until("journalctl -u legate LEGATE_JOB=refused-1 | grep 'does not exist'").await;

    let pid = unit(&machine, "MainPID").await;
    machine.run("systemctl kill -s KILL legate").await;
    until("a new process", async || {
        (![&pid, "0"].contains(&unit(&machine, "MainPID").await.as_str())).then_some(())
    })
    .await;
    assert_serves(&machine, &rig, &control).await;

    machine.run("printf '[audit]\\ncopy_to = \"journal\"\\n' >>/etc/legate/agent.toml").await;
    let kept = "cat /etc/legate/{agent,allowlist}.toml /var/lib/legate/{identity,pins}.json";
    let (before, started) = (machine.run(kept).await, status(&machine).await);
    machine.copy_in(&build(&rig, "1.0.1").await[0], "/root/legate.deb");
    machine.run("dpkg -i /root/legate.deb").await;
    assert_serves(&machine, &rig, &control).await;
    assert_eq!(machine.run("stat -c '%a %G' /etc/legate").await, "750 legate");
    let upgraded = status(&machine).await;
    assert!(upgraded["started_at"] != started["started_at"] && upgraded["instance"] == started["instance"]);
    assert_eq!(machine.run(kept).await, before);
    machine.wait_until("journalctl -t legate-audit -o cat | cmp - /var/lib/legate/audit.jsonl").await;

    let stop = async {
        until("the job to arrive", async || (rig.origin.count("/hold") == 1).then_some(())).await;
        machine.run("systemctl stop --no-block legate").await;
        machine.wait_until("systemctl show legate -p StatusText | grep 'Draining; jobs running: 1'").await;
        rig.origin.release();
        machine.wait_until("systemctl show legate -p ActiveState | grep =inactive").await;
    };
    let (result, ()) = tokio::join!(control.job(json!({ "connection": "loaded", "url": "/hold" })), stop);
    assert_eq!(
        (result["body"].as_str(), unit(&machine, "Result").await.as_str()),
        (Some("released"), "success")
    );

    drop(control);
    machine.run("systemctl start legate").await;
    machine.wait_until("systemctl show legate -p StatusText | grep 'No link'").await;
    machine.run("dpkg -r legate; ! systemctl is-active legate").await;
    assert_eq!(machine.run(kept).await, before);
    machine.run("dpkg -P legate; test ! -e /etc/legate -a ! -e /var/lib/legate").await;
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn as_root_the_rpm_enrols_serves_upgrades_and_leaves_its_state_behind() {
    let (rig, machine) = tokio::join!(Rig::new(), Machine::boot());
    let control = Control::start(&rig).await;
    // This Debian's rpm database knows none of its libraries.
    let install = "rpm -U --nodeps /root/legate.rpm";
    machine.copy_in(&build(&rig, "1.0.0-rc.1").await[1], "/root/legate.rpm");
    machine.run(install).await;
    enrol_and_start(&machine, &rig, &control).await;

    let kept = "cat /etc/legate/agent.toml /var/lib/legate/identity.json";
    let (before, pid) = (machine.run(kept).await, unit(&machine, "MainPID").await);
    machine.copy_in(&build(&rig, "1.0.0").await[1], "/root/legate.rpm");
    machine.run(install).await;
    assert_serves(&machine, &rig, &control).await;
    assert_ne!(unit(&machine, "MainPID").await, pid);
    machine
        .run("test -s /usr/share/man/man1/legate-enroll.1.gz; rpm -e legate; ! systemctl is-active legate")
        .await;
    assert_eq!(machine.run(kept).await, before);
}
