//! The Unix socket in the state directory: one JSON request in, one answer out (LEGATE-SEC-013).

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

use super::Request;
use crate::daemon::Agent;

const FILE: &str = "agent.sock";
const MAX_REQUEST_BYTES: u64 = 64 << 10;
const MAX_ANSWER_BYTES: u64 = 64 << 20;
const MAX_CALLERS: usize = 16;
const TIME_LIMIT: Duration = Duration::from_secs(30);

pub(crate) struct Listener {
    listener: UnixListener,
    path: PathBuf,
}

impl Listener {
    /// The caller holds the state directory's lock, so a socket that is there is a dead agent's.
    pub(crate) fn bind(state_dir: &Path) -> anyhow::Result<Self> {
        let path = state_dir.join(FILE);
        let bind = || {
            fs::remove_file(&path).ok();
            let listener = UnixListener::bind(short_path(&File::open(state_dir)?))?;
            fs::set_permissions(&path, Permissions::from_mode(0o600)).map(|()| listener)
        };
        let listener = bind().with_context(|| {
            format!("cannot listen on {}; keep the state directory on a local disk", path.display())
        })?;
        Ok(Self { listener, path })
    }

    pub(crate) async fn serve(&self, agent: &Agent) {
        let callers = futures_util::stream::poll_fn(|context| self.listener.poll_accept(context).map(Some));
        let serve_one = async |caller: io::Result<(UnixStream, _)>| match caller {
            Ok((stream, _)) => drop(timeout(TIME_LIMIT, answer(stream, agent)).await),
            // Out of descriptors, most likely. Trying again at once would spin.
            Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
        };
        callers.for_each_concurrent(MAX_CALLERS, serve_one).await;
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}

async fn answer(mut stream: UnixStream, agent: &Agent) -> io::Result<()> {
    let caller = stream.peer_cred()?.uid();
    let request = read_json(&mut stream, MAX_REQUEST_BYTES).await;
    let answer = match request {
        _ if !may_ask(caller, rustix::process::geteuid().as_raw()) => Err("only root and the agent's own user may ask; use sudo".into()),
        Ok(request) => agent.answer(request).await,
        Err(_) => Err("the running agent does not know this request; restart it, so that it is the same release as this command".into()),
    };
    stream.write_all(&serde_json::to_vec(&answer)?).await
}

fn may_ask(caller: u32, own_user: u32) -> bool {
    caller == 0 || caller == own_user
}

/// Asks the agent that runs on `state_dir`.
pub(crate) async fn ask<T: DeserializeOwned>(state_dir: &Path, request: &Request) -> anyhow::Result<T> {
    let exchange = async {
        let mut stream = UnixStream::connect(short_path(&File::open(state_dir)?)).await?;
        stream.write_all(&serde_json::to_vec(request)?).await?;
        stream.shutdown().await?;
        read_json::<Result<T, String>>(&mut stream, MAX_ANSWER_BYTES).await
    };
    let answer = timeout(TIME_LIMIT, exchange).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
    let answer = answer.map_err(|error| match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
            anyhow!("no agent is running on {}; start it, or give its --state-dir", state_dir.display())
        }
        io::ErrorKind::PermissionDenied => {
            anyhow!("only root and the agent's own user may use {}; use sudo", state_dir.display())
        }
        io::ErrorKind::InvalidData => {
            anyhow!(
                "the agent on {} is of another release than this command; restart it",
                state_dir.display()
            )
        }
        _ => anyhow!("the agent on {} did not answer: {error}", state_dir.display()),
    });
    answer?.map_err(|refusal| anyhow!(refusal))
}

async fn read_json<T: DeserializeOwned>(stream: &mut UnixStream, limit: u64) -> io::Result<T> {
    let mut bytes = Vec::new();
    stream.take(limit).read_to_end(&mut bytes).await?;
    Ok(serde_json::from_slice(&bytes)?)
}

/// A socket's path may have only 107 bytes, so it is reached through its open folder.
fn short_path(folder: &File) -> String {
    format!("/proc/self/fd/{}/{FILE}", folder.as_raw_fd())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_root_and_the_agents_own_user_may_ask() {
        assert_eq!([0, 990, 1000].map(|caller| super::may_ask(caller, 990)), [true, true, false]);
        assert!(!super::may_ask(1000, 0));
    }
}
