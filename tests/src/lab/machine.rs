//! A Debian container that boots systemd. It shares the lab's network, so it can reach a test's servers.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::tool;
use crate::{Output, Process, until};

/// systemd-nspawn needs its own cgroup and a writable /run. This script makes both, because the host may not
/// run systemd.
const BOOT: &str = r#"
    mount -t tmpfs tmpfs /run
    for hierarchy in /sys/fs/cgroup /sys/fs/cgroup/unified /sys/fs/cgroup/systemd; do
        [ -e $hierarchy/cgroup.procs ] || continue
        mkdir $hierarchy/$1 && echo $$ >$hierarchy/$1/cgroup.procs
    done
    exec systemd-nspawn -D "$0" --boot --register=no --keep-unit --link-journal=no --resolv-conf=off \
        --console=read-only --machine "$1" --system-call-filter='landlock_create_ruleset landlock_add_rule landlock_restrict_self'"#;

pub struct Machine {
    nspawn: Option<Process>,
    init: String,
    name: String,
    folder: TempDir,
}

impl Machine {
    /// The home of the user `admin`, who is not root but may use sudo. Every script starts here.
    const HOME: &str = "/home/admin";

    /// Boots Debian 12, which has systemd 252.
    pub async fn boot() -> Self {
        Self::boot_from("LEGATE_DEBIAN").await
    }

    /// Boots Debian 11, which has systemd 247 and glibc 2.31.
    pub async fn boot_old() -> Self {
        Self::boot_from("LEGATE_OLD_DEBIAN").await
    }

    /// Boots a copy of the system whose path is in the environment variable.
    async fn boot_from(variable: &str) -> Self {
        let (folder, name) = (TempDir::new().unwrap(), format!("legate-lab-{}", fastrand::u32(..)));
        let mut machine = Self { nspawn: None, init: String::new(), name, folder };
        let image =
            std::env::var(variable).unwrap_or_else(|_| panic!("tests/lab/run sets {variable}, as root"));
        Output::of(tool("cp").args(["-a", &image]).arg(machine.path("/"))).await.ok();
        std::fs::create_dir(machine.path(Self::HOME)).unwrap();
        let nspawn = Process::start(
            tool("unshare").args(["--mount", "sh", "-ec", BOOT]).arg(machine.path("/")).arg(&machine.name),
        );
        let children = format!("/proc/{0}/task/{0}/children", nspawn.id());
        machine.nspawn = Some(nspawn);
        let is_systemd =
            |pid: &&str| std::fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name == b"systemd\n");
        machine.init = until("systemd to start", async || {
            std::fs::read_to_string(&children).unwrap().split_whitespace().find(is_systemd).map(str::to_owned)
        })
        .await;
        machine.wait_until("systemctl is-active multi-user.target").await;
        machine.run("useradd admin; echo 'admin ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/admin").await;
        machine
    }

    /// Returns the path on the host of a file in the container. A relative path starts in `admin`'s home.
    pub fn path(&self, inside: &str) -> PathBuf {
        self.folder.path().join(format!("root{}", Path::new(Self::HOME).join(inside).display()))
    }

    pub fn copy_in(&self, file: impl AsRef<Path>, inside: &str) {
        std::fs::copy(file, self.path(inside)).unwrap();
    }

    /// Runs a shell script as root, with the strictest umask.
    pub async fn try_run(&self, script: &str) -> Output {
        self.run_script(&[], script).await
    }

    /// Runs a shell script as `admin`, who is first given every file in the home directory.
    pub async fn try_run_as_admin(&self, script: &str) -> Output {
        self.run("chown -R admin: .").await;
        self.run_script(&["runuser", "-u", "admin", "--", "env", "PATH=/usr/bin"], script).await
    }

    async fn run_script(&self, wrapper: &[&str], script: &str) -> Output {
        let mut command = tool("nsenter");
        command.args([
            "--target",
            &self.init,
            "--all",
            "--root",
            "--wd",
            "/usr/bin/env",
            "PATH=/usr/sbin:/usr/bin",
        ]);
        let script = format!("umask 077\ncd {}\n{script}", Self::HOME);
        Output::of(command.args(wrapper).args(["bash", "-eo", "pipefail", "-c", &script])).await
    }

    pub async fn run(&self, script: &str) -> String {
        let output = self.try_run(script).await;
        if output.status != 0 {
            let journal = self.try_run("journalctl -n 30 --no-pager").await.stdout;
            panic!("{script}\n{output:?}\n{journal}");
        }
        output.stdout.trim().into()
    }

    pub async fn wait_until(&self, script: &str) {
        until(script, async || (self.try_run(script).await.status == 0).then_some(())).await;
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        // Killing the container's init process kills all of its other processes.
        if let Some(init) = self.init.parse().ok().and_then(rustix::process::Pid::from_raw) {
            rustix::process::kill_process(init, rustix::process::Signal::KILL).ok();
        }
        if let Some(mut nspawn) = self.nspawn.take() {
            while !self.init.is_empty() && !nspawn.has_exited() {
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
        }
        for hierarchy in ["", "unified", "systemd"] {
            remove_cgroup(&Path::new("/sys/fs/cgroup").join(hierarchy).join(&self.name));
        }
    }
}

fn remove_cgroup(folder: &Path) {
    let children = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    children.filter(|child| child.is_dir()).for_each(|child| remove_cgroup(&child));
    std::fs::remove_dir(folder).ok();
}
