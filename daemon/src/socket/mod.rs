//! The admin socket, a Unix socket in the state directory (LEGATE-SEC-013).
//!
//! Each connection carries one JSON request and one JSON response.

mod client;
mod request;

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

pub use self::client::{RequestError, send_request};
pub use self::request::{AdminRequest, SeenCertificate};
use crate::agent::Agent;

const FILE: &str = "agent.sock";
const MAX_REQUEST_BYTES: u64 = 64 << 10;
const MAX_CLIENTS: usize = 16;
const TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Listener {
    listener: UnixListener,
    path: PathBuf,
}

impl Listener {
    /// Binds the socket. The caller holds the state directory's lock, so an existing socket file can only
    /// belong to an agent that has died.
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
            Ok((stream, _)) => drop(timeout(TIMEOUT, serve_client(stream, agent)).await),
            // The process is probably out of file descriptors. An immediate retry would spin.
            Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
        };
        callers.for_each_concurrent(MAX_CLIENTS, serve_one).await;
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}

async fn serve_client(mut stream: UnixStream, agent: &Agent) -> io::Result<()> {
    let caller = stream.peer_cred()?.uid();
    let request = read_json(&mut stream, MAX_REQUEST_BYTES).await;
    let response = match request {
        _ if !is_authorized(caller, rustix::process::geteuid().as_raw()) => Err("only root and the agent's own user may ask; use sudo".into()),
        Ok(request) => request::handle(agent, request).await,
        Err(_) => Err("the running agent does not know this request; restart it, so that it has the same version as this command".into()),
    };
    stream.write_all(&serde_json::to_vec(&response)?).await
}

fn is_authorized(caller: u32, own_user: u32) -> bool {
    caller == 0 || caller == own_user
}

async fn read_json<T: DeserializeOwned>(stream: &mut UnixStream, limit: u64) -> io::Result<T> {
    let mut bytes = Vec::new();
    stream.take(limit).read_to_end(&mut bytes).await?;
    Ok(serde_json::from_slice(&bytes)?)
}

/// A socket's path is limited to 107 bytes, so the path goes through the open directory's descriptor.
fn short_path(folder: &File) -> String {
    format!("/proc/self/fd/{}/{FILE}", folder.as_raw_fd())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_root_and_the_agents_own_user_may_ask() {
        assert_eq!([0, 990, 1000].map(|caller| super::is_authorized(caller, 990)), [true, true, false]);
        assert!(!super::is_authorized(1000, 0));
    }
}
