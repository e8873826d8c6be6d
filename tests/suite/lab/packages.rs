//! The .deb and the .rpm, installed in a Debian container that has booted systemd (LEGATE-SEC-017).

use std::path::{Path, PathBuf};

use legate_tests::lab::{Machine, tool};
use legate_tests::*;
use serde_json::{Value, json};

use super::installs::{InstallGuide, Step, assert_prints};

fn guide() -> InstallGuide {
    InstallGuide::read("install-systemd")
}

/// Returns the .deb or the .rpm. It contains the tests' own binary, because a release build takes minutes.
async fn build(rig: &Rig, format: &str, version: &str) -> PathBuf {
    let mut build = tool(in_checkout(&guide().command("packaging/build")).to_str().unwrap());
    build.env("HOME", std::env::var_os("HOME").unwrap()).arg("--binary").arg(binary("legate"));
    build.args(["--format", format, "--version", version]).arg(rig.site.path("../dist"));
    Output::of(&mut build).await.ok().trim().into()
}

/// Copies a package to where the guide's commands look for it, and removes any older package from there.
async fn upload(machine: &Machine, package: &Path) {
    machine.run("rm -rf dist; mkdir dist").await;
    machine.copy_in(package, &format!("dist/{}", package.file_name().unwrap().display()));
}

async fn status(machine: &Machine) -> Value {
    machine.try_run("legate status --json").await.json()
}

async fn unit(machine: &Machine, property: &str) -> String {
    machine.run(&format!("systemctl show legate --value -p {property}")).await
}

/// Sets up two connections. One takes its secret from `LoadCredential`, and the other from the default store.
async fn enrol_and_start(machine: &Machine, rig: &Rig, control: &Control) {
    machine.copy_in(control.invite("acme").await, "acme-dc1.token");
    machine.copy_in(rig.site.path("ca.pem"), "/etc/legate/corp-ca.pem");
    let origin = rig.origin.url();
    let guide = guide().replace("https://control.example.com", &control.url);
    // The lab's one CA signs the target's certificate as well as the control plane's.
    let enroll = guide.command("legate enroll") + " --network-ca-file /etc/legate/corp-ca.pem";
    let allow = guide.command("allowlist add").replace("https://grafana.corp.example", &origin);
    let (add_store, start) = (guide.command("stores.systemd"), guide.command("systemctl enable"));
    let script = format!(
        r#"
        {enroll}
        {allow} --yes
        sudo legate allowlist add {origin}/ --any-path --yes
        chown root:legate /etc/legate && chmod 750 /etc/legate
        printf from-a-store | sudo legate secrets put file:api-token
        printf from-systemd >/etc/legate/credentials/api-token
        {add_store}
        connect() {{
            sed "s|https://grafana.corp.example|{origin}|; s|file:grafana-token|$2|; /^paths/d" \
                /etc/legate/connections/grafana.toml.example | install -m 644 /dev/stdin /etc/legate/connections/$1.toml
        }}
        connect stored file:api-token
        connect loaded systemd:secret_api-token
        sudo legate call stored /before-the-first-start
        {start}"#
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
    let deb = build(&rig, "deb", "1.0.0").await;
    Output::of(tool("lintian").args(["--allow-root", "--fail-on", "error"]).arg(&deb)).await.ok();
    let install = guide().command("dpkg -i");
    upload(&machine, &deb).await;
    machine.run(&install).await;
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
    upload(&machine, &build(&rig, "deb", "1.0.1").await).await;
    machine.run(&install).await;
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
    machine.run(&(guide().command("dpkg -r") + "; ! systemctl is-active legate")).await;
    assert_eq!(machine.run(kept).await, before);
    machine.run(&(guide().command("dpkg -P") + "; test ! -e /etc/legate -a ! -e /var/lib/legate")).await;
    machine.run("test ! -e /usr/lib/systemd/system/legate.service.d").await;
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn as_root_the_deb_serves_in_its_sandbox_on_systemd_247() {
    let (rig, machine) = tokio::join!(Rig::new(), Machine::boot_old());
    let control = Control::start(&rig).await;
    assert_contains(&machine.run("systemctl --version").await, "systemd 247 ");
    upload(&machine, &build(&rig, "deb", "1.0.0").await).await;
    machine.run(&guide().command("dpkg -i")).await;
    let guide = guide().replace("grafana-token", "api-token");
    for part in ["legate.service.d", "LoadCredential=", "daemon-reload"] {
        machine.run(&guide.command(part)).await;
    }
    enrol_and_start(&machine, &rig, &control).await;
    machine.run("systemctl reload legate").await;

    let sandbox = json!({ "landlock": "enforced", "writable": ["/var/lib/legate"], "dumpable": false, "seccomp": true });
    assert_eq!(status(&machine).await["sandbox"], sandbox);
    let process = format!("/proc/{}", unit(&machine, "MainPID").await);
    let facts = machine.run(&format!("cat {process}/status")).await;
    assert_contains(&facts, "NoNewPrivs:\t1");
    assert_contains(&facts, "CapBnd:\t0000000000000000");
    // The user namespace maps only root and the service's user.
    assert_eq!(machine.run(&format!("wc -l <{process}/uid_map")).await, "2");
    assert_contains(
        &machine.try_run(&format!("touch {process}/root/etc/legate/x")).await.stderr,
        "Read-only",
    );
    machine.run(&format!("test -d {process}/root/proc/1 -a ! -e {process}/root/proc/meminfo")).await;
    let skipped = machine.run("systemd-analyze verify --man=no legate.service 2>&1 | grep -i ignoring").await;
    assert!(skipped.lines().all(|line| line.contains("'PrivateIPC'")), "{skipped}");
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn the_packaged_agent_and_the_control_plane_need_no_glibc_after_2_28() {
    let rig = Rig::new().await;
    let (deb, unpacked) = (build(&rig, "deb", "1.0.0").await, rig.site.path("../unpacked"));
    Output::of(tool("dpkg-deb").arg("--extract").arg(&deb).arg(&unpacked)).await.ok();
    let newest_glibc = async |program: PathBuf| {
        let symbols = Output::of(tool("objdump").arg("--dynamic-syms").arg(program)).await.ok();
        let versions = symbols.split("GLIBC_2.").skip(1);
        let minors = versions.map(|rest| rest.split(['.', ')', ' ']).next().unwrap().parse::<u32>().unwrap());
        minors.max().unwrap()
    };
    let agent = newest_glibc(unpacked.join("usr/bin/legate")).await;
    let control = newest_glibc(binary("legate-control")).await;
    assert!(agent <= 28 && control <= 28, "they need glibc 2.{agent} and 2.{control}");
    let depends = Output::of(tool("dpkg-deb").arg("--field").arg(&deb).arg("Depends")).await.ok();
    assert_contains(&depends, &format!("libc6 (>= 2.{agent}),"));
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn a_binary_that_needs_a_newer_glibc_is_not_packaged() {
    let folder = tempfile::TempDir::new().unwrap();
    let mut build = tool(in_checkout("packaging/build").to_str().unwrap());
    // Every program that is linked against glibc 2.34 or later needs that version, as this machine's own do.
    build.env("HOME", std::env::var_os("HOME").unwrap()).args(["--format", "deb", "--binary", "/bin/sh"]);
    let refused = Output::of(build.arg(folder.path())).await;
    assert_contains(&refused.stderr, "must run on glibc 2.28");
    assert_eq!((refused.status, folder.path().read_dir().unwrap().count()), (1, 0));
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn as_root_the_rpm_enrols_serves_upgrades_and_leaves_its_state_behind() {
    let (rig, machine) = tokio::join!(Rig::new(), Machine::boot());
    let control = Control::start(&rig).await;
    // On Debian the rpm database is empty, so rpm would report every dependency as missing.
    let install = &(guide().command("rpm -U") + " --nodeps");
    upload(&machine, &build(&rig, "rpm", "1.0.0-rc.1").await).await;
    machine.run(install).await;
    enrol_and_start(&machine, &rig, &control).await;

    let kept = "cat /etc/legate/agent.toml /var/lib/legate/identity.json";
    let (before, pid) = (machine.run(kept).await, unit(&machine, "MainPID").await);
    upload(&machine, &build(&rig, "rpm", "1.0.0").await).await;
    machine.run(install).await;
    assert_serves(&machine, &rig, &control).await;
    assert_ne!(unit(&machine, "MainPID").await, pid);
    machine.run("test -s /usr/share/man/man1/legate-enroll.1.gz").await;
    machine.run(&(guide().command("rpm -e") + "; ! systemctl is-active legate")).await;
    assert_eq!(machine.run(kept).await, before);
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn as_root_the_systemd_guide_works_from_top_to_bottom() {
    // The guide's Grafana listens on port 443, so it needs a loopback address that no other test uses.
    const GRAFANA: &str = "127.20.0.7";
    let (rig, machine) = tokio::join!(Rig::new(), Machine::boot());
    let control = Control::start(&rig).await;
    let certificate = rig.pki.issue(&["grafana.corp.example"]);
    let grafana = Origin::start_at(&format!("{GRAFANA}:443"), Some(certificate.server())).await;
    grafana.on("/api/health", |_| Reply::ok(r#"{"database":"ok"}"#));
    machine.copy_in(control.invite("acme-dc1").await, "acme-dc1.token");
    machine.copy_in(rig.site.path("ca.pem"), "ca.pem");
    let prepare = format!(
        "cat ca.pem >>/etc/ssl/certs/ca-certificates.crt
        printf '{GRAFANA} grafana.corp.example\\n127.0.0.1 %s\\n' $HOSTNAME >>/etc/hosts
        chmod 644 /etc/hosts
        echo grafana-secret >grafana-token.txt"
    );
    machine.run(&prepare).await;

    let guide = guide()
        .replace("control.example.com", control.url.trim_start_matches("https://"))
        .replace("10.20.0.7", GRAFANA)
        .replace("--path '/api/**'", "--path '/api/**' --yes");
    for step in guide.steps() {
        let Step::Run { command, output } = step else { panic!("this guide has no Helm values") };
        if command == "packaging/build" {
            upload(&machine, &build(&rig, "deb", env!("CARGO_PKG_VERSION")).await).await;
            continue;
        }
        // The test of the .rpm runs these commands.
        if command.starts_with("sudo rpm ") {
            continue;
        }
        if command.contains("legate status") {
            machine.wait_until("legate status").await;
        }
        if command.contains("systemctl status") {
            machine.wait_until("systemctl show legate -p StatusText | grep Linked").await;
        }
        if command.contains("LEGATE_JOB=") {
            let job = json!({ "id": "job-42", "connection": "wiki", "url": "/" });
            control.api(reqwest::Method::POST, "/v1/agents/acme-dc1/jobs", Some(job)).await;
            machine.wait_until("journalctl -u legate | grep wiki").await;
        }
        assert_prints(&command, &machine.try_run_as_admin(&command).await, &output);
        if command.contains("dpkg -i") {
            let pages =
                "{guides/install-systemd.md,reference/systemd.md,reference/admin-page.png,architecture.md}";
            machine.run(&format!("ls /usr/share/doc/legate/docs/{pages}")).await;
        }
    }
    // One call used the file store, and the other used the systemd credential.
    assert_eq!(grafana.count("/api/health"), 2);
    assert!(grafana.requests().iter().all(|seen| seen.headers("authorization") == ["Bearer grafana-secret"]));
}
