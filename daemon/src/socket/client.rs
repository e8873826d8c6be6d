//! Sends a request over the admin socket.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::{AdminRequest, TIMEOUT, read_json, short_path};

const MAX_RESPONSE_BYTES: u64 = 64 << 20;
/// An agent that takes longer than this to answer a ping counts as hung.
const PING_TIMEOUT: Duration = Duration::from_secs(5);

/// Why a request has no response. Each message tells the admin what to do.
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    /// No agent is running.
    #[error("no agent is running on {0}; start it, or give its --state-dir")]
    NotRunning(PathBuf),
    /// This user may not use the socket.
    #[error("only root and the agent's own user may use {0}; use sudo")]
    NotPermitted(PathBuf),
    /// The response could not be parsed.
    #[error("the agent on {0} has a different version from this command; restart the agent")]
    OtherVersion(PathBuf),
    /// The agent did not answer a ping, so the request was never sent.
    #[error("the agent on {0} does not respond; see its log")]
    Hung(PathBuf),
    /// The request was sent, and may or may not have been carried out.
    #[error("the agent on {0} did not respond to the request, but may still carry it out: {1}")]
    Unanswered(PathBuf, io::Error),
    /// The agent refused the request.
    #[error("{0}")]
    Refused(String),
}

/// Sends `request` to the agent that runs on `state_dir`, and returns the agent's response.
pub async fn send_request<T: DeserializeOwned>(
    state_dir: &Path,
    request: &AdminRequest,
) -> Result<T, RequestError> {
    // A hung agent is found out quickly, and is not left with a request that it would carry out much later.
    match exchange(state_dir, &AdminRequest::Ping, PING_TIMEOUT).await {
        // An agent that refuses the ping is alive too.
        Ok(()) | Err(RequestError::Refused(_)) => exchange(state_dir, request, TIMEOUT).await,
        Err(RequestError::Unanswered(folder, _)) => Err(RequestError::Hung(folder)),
        Err(error) => Err(error),
    }
}

async fn exchange<T: DeserializeOwned>(
    state_dir: &Path,
    request: &AdminRequest,
    limit: Duration,
) -> Result<T, RequestError> {
    let exchange = async {
        #[allow(clippy::disallowed_methods, reason = "the admin socket is not a target")]
        let mut stream = UnixStream::connect(short_path(&File::open(state_dir)?)).await?;
        stream.write_all(&serde_json::to_vec(request)?).await?;
        stream.shutdown().await?;
        read_json::<Result<T, String>>(&mut stream, MAX_RESPONSE_BYTES).await
    };
    let response = timeout(limit, exchange).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
    let response = response.map_err(|error| match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
            RequestError::NotRunning(state_dir.into())
        }
        io::ErrorKind::PermissionDenied => RequestError::NotPermitted(state_dir.into()),
        io::ErrorKind::InvalidData => RequestError::OtherVersion(state_dir.into()),
        _ => RequestError::Unanswered(state_dir.into(), error),
    });
    response?.map_err(RequestError::Refused)
}
