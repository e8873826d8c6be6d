//! Follows manual pages as a reader would: in one bash, as an ordinary user, with a new home directory.

use std::fs;
use std::io::{PipeWriter, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use legate_tests::lab::tool;
use legate_tests::{Process, WAIT_TIMEOUT, binary, in_checkout, until};
use tempfile::TempDir;

use super::network::Network;
use super::page::{Commands, Step, missing_line, steps};

/// In a user namespace, uid 1000 owns the files of whoever runs the tests, and that may be root. So the
/// mounts are what stops a page from using /etc/legate and /var/lib/legate.
const BECOME_AN_ORDINARY_USER: &str = r#"
for directory in /etc /var/lib; do
    mount --rbind $directory $directory
    mount -o remount,bind,ro $directory
done
exec unshare --user --map-user=1000 --map-group=1000 bash --noprofile --norc
"#;

const IS_AN_ORDINARY_USER: &str = "
test $(id -u) = 1000
test ! -w /etc -a ! -w /etc/legate -a ! -w /var/lib -a ! -w /var/lib/legate
";

pub(super) struct Reader {
    input: PipeWriter,
    /// The shell has a PID namespace of its own, so whatever a page starts ends with the shell.
    _shell: Process,
    home: TempDir,
    /// Holds each block's text, output and exit status.
    blocks: TempDir,
    blocks_saved: usize,
}

impl Reader {
    pub(super) async fn start(network: &Network) -> Self {
        let (home, blocks) = (TempDir::new().unwrap(), TempDir::new().unwrap());
        let (stdin, mut input) = std::io::pipe().unwrap();
        let path =
            format!("{}:{}", binary("legate").parent().unwrap().display(), std::env::var("PATH").unwrap());
        let shell = Process::start(
            tool("unshare")
                .args([
                    "--pid",
                    "--fork",
                    "--kill-child",
                    "--mount-proc",
                    "sh",
                    "-ec",
                    BECOME_AN_ORDINARY_USER,
                ])
                .env("PATH", path)
                .env("HOME", home.path())
                .env("SSL_CERT_FILE", network.ca_file())
                .current_dir(home.path())
                .stdin(stdin),
        );
        writeln!(input, "set -o pipefail; trap 'last_failure=$?' ERR").unwrap();
        let mut reader = Self { input, _shell: shell, home, blocks, blocks_saved: 0 };
        reader.run(IS_AN_ORDINARY_USER).await;
        reader
    }

    /// A path in the reader's home directory.
    pub(super) fn path(&self, file: &str) -> PathBuf {
        self.home.path().join(file)
    }

    /// Runs commands that are on no page, and returns their output. Each must succeed.
    pub(super) async fn run(&mut self, script: &str) -> String {
        let (status, output) = self.execute(script).await;
        assert_eq!(status, 0, "{script}\n{output}");
        output
    }

    pub(super) async fn follow(&mut self, page: &str) {
        self.follow_text(page, &fs::read_to_string(in_checkout(page)).unwrap()).await;
    }

    /// Follows the part of a page that comes before `heading`.
    pub(super) async fn follow_until(&mut self, page: &str, heading: &str) {
        self.follow_text(page, &split_page(page, heading).0).await;
    }

    /// Follows the part of a page that comes after `heading`.
    pub(super) async fn follow_from(&mut self, page: &str, heading: &str) {
        self.follow_text(page, &split_page(page, heading).1).await;
    }

    /// A wrong output does not stop the page, so that one run reports every output that has changed.
    async fn follow_text(&mut self, page: &str, markdown: &str) {
        let (steps, mut mismatches) = (steps(markdown), Vec::new());
        assert!(!steps.is_empty(), "{page} has no steps");
        for step in steps {
            match step {
                Step::Write { path, text, append } => {
                    let (block, redirect) = (self.save(&text), if append { ">>" } else { ">" });
                    self.run(&format!("cat {block} {redirect} '{path}'")).await;
                }
                Step::Run(commands) => mismatches.extend(self.check(&commands).await.err()),
            }
        }
        assert!(mismatches.is_empty(), "{page} does not match what happens:\n\n{}", mismatches.join("\n"));
    }

    async fn check(&mut self, commands: &Commands) -> Result<(), String> {
        let Commands { script, shown_output, .. } = commands;
        let background_output = commands.background.then(|| self.start_in_background(script));
        let deadline = Instant::now() + WAIT_TIMEOUT;
        loop {
            let (status, output) = match &background_output {
                Some(file) => (0, fs::read_to_string(file).unwrap_or_default()),
                None => self.execute(script).await,
            };
            let problem = match missing_line(shown_output, &output) {
                _ if status != commands.status => format!("exit status {status}, not {}", commands.status),
                Some(line) => format!("no line matches {line:?}"),
                None => {
                    println!("$ {script}{output}");
                    return Ok(());
                }
            };
            if !(commands.retry || commands.background) || Instant::now() > deadline {
                return Err(format!("$ {script}--- {problem}. The real output is:\n{output}"));
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    /// Returns the status of the last command that failed, or 0, and all that the commands printed.
    async fn execute(&mut self, script: &str) -> (i32, String) {
        let block = self.save(script);
        let line =
            format!("last_failure=0; . {block} </dev/null &>{block}.out; echo $last_failure >{block}.status");
        writeln!(self.input, "{line}").unwrap();
        let status = until(&format!("these commands to end:\n{script}"), async || {
            fs::read_to_string(format!("{block}.status")).ok()?.strip_suffix('\n')?.parse().ok()
        })
        .await;
        (status, fs::read_to_string(format!("{block}.out")).unwrap())
    }

    /// Returns the path of the file that collects the output.
    fn start_in_background(&mut self, script: &str) -> String {
        let block = self.save(script);
        writeln!(self.input, ". {block} </dev/null &>{block}.out &").unwrap();
        format!("{block}.out")
    }

    /// Returns the path of a new file that holds `text`.
    fn save(&mut self, text: &str) -> String {
        self.blocks_saved += 1;
        let path = self.blocks.path().join(self.blocks_saved.to_string());
        fs::write(&path, text).unwrap();
        path.display().to_string()
    }
}

fn split_page(page: &str, heading: &str) -> (String, String) {
    let text = fs::read_to_string(in_checkout(page)).unwrap();
    let (before, after) = text.split_once(heading).unwrap_or_else(|| panic!("{page} lacks {heading:?}"));
    (before.to_owned(), after.to_owned())
}
