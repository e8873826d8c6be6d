//! The listener for webhooks from internal systems (LEGATE-SEC-031).
//!
//! The sender gets a 2xx only when the control plane has stored the event. The agent itself stores no body, so after any
//! other response the event is still the sender's to deliver.

mod message;
mod rejection;
mod verify;

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures_util::StreamExt;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use legate_dial::IdentityFiles;
use legate_policy::HookListener;
use legate_state::Counters;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use self::message::Message;
use crate::agent::Agent;

const MAX_SENDERS: usize = 256;
/// One slow or broken sender must not take every socket.
const MAX_SOCKETS_OF_ADDRESS: usize = 64;
/// Bodies that are not yet verified stay out of the memory budget, so that a forger cannot take the jobs' memory.
const MAX_UNVERIFIED_BYTES: usize = 16 << 20;
const MAX_UNVERIFIED_BYTES_OF_ADDRESS: usize = 4 << 20;
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(20);
const REFUSAL_LINES_PER_MINUTE: u32 = 60;

pub(crate) struct Listener {
    socket: TcpListener,
    identity: Option<IdentityFiles>,
    /// The sender on each open socket.
    senders: Mutex<Vec<Sender>>,
    unverified_bytes: Semaphore,
    /// Counts each hook's messages by the hook's name, and the lines about refusals by the empty name.
    counters: Counters,
}

#[derive(Clone)]
struct Sender {
    address: IpAddr,
    /// All sockets from one address share this.
    unverified_bytes: Arc<Semaphore>,
}

impl Listener {
    pub(crate) async fn bind(HookListener { address, identity, .. }: &HookListener) -> anyhow::Result<Self> {
        if let Some(identity) = identity {
            identity.acceptor().await.context("`cert_file` and `key_file` under [hooks] cannot be used")?;
        }
        let socket = TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address}; change `listen` under [hooks]"))?;
        let scheme = if identity.is_some() { "https" } else { "http" };
        tracing::info!("hooks are at {scheme}://{}/hooks/NAME", socket.local_addr()?);
        Ok(Self {
            socket,
            identity: identity.clone(),
            senders: Mutex::default(),
            unverified_bytes: Semaphore::new(MAX_UNVERIFIED_BYTES),
            counters: Counters::default(),
        })
    }

    pub(crate) async fn serve(&self, agent: &Agent) {
        let senders = futures_util::stream::poll_fn(|context| self.socket.poll_accept(context).map(Some));
        let serve_one = async |accepted: std::io::Result<(TcpStream, std::net::SocketAddr)>| {
            // The process is probably out of file descriptors. An immediate retry would spin.
            let Ok((stream, peer)) = accepted else {
                return tokio::time::sleep(Duration::from_secs(1)).await;
            };
            let address = peer.ip().to_canonical();
            if !agent.executor.policy().hooks().any(|hook| hook.admits(address)) {
                return self.warn(format_args!(
                    "a socket from {address} was closed, because no hook that loads has that address in its `networks`; see `legate check`"
                ));
            }
            if let Some(sender) = self.add_sender(address) {
                timeout(TIMEOUT, self.serve_socket(stream, &sender, agent)).await.ok();
                let mut senders = self.senders.lock();
                senders
                    .iter()
                    .position(|open| open.address == address)
                    .map(|index| senders.swap_remove(index));
            }
        };
        senders.for_each_concurrent(MAX_SENDERS, serve_one).await;
    }

    /// Returns `None` if the address has too many sockets.
    fn add_sender(&self, address: IpAddr) -> Option<Sender> {
        let mut senders = self.senders.lock();
        let mut same = senders.iter().filter(|open| open.address == address);
        let sender = same.next().cloned().unwrap_or_else(|| Sender {
            address,
            unverified_bytes: Semaphore::new(MAX_UNVERIFIED_BYTES_OF_ADDRESS).into(),
        });
        (1 + same.count() < MAX_SOCKETS_OF_ADDRESS).then(|| senders.push(sender.clone()))?;
        Some(sender)
    }

    async fn serve_socket(&self, stream: TcpStream, sender: &Sender, agent: &Agent) {
        let Some(identity) = &self.identity else { return self.serve_http(stream, sender, agent).await };
        let handshake =
            async { anyhow::Ok(timeout(HEAD_TIMEOUT, identity.acceptor().await?.accept(stream)).await??) };
        match handshake.await {
            Ok(stream) => self.serve_http(stream, sender, agent).await,
            Err(error) => {
                self.warn(format_args!("TLS with the sender at {} failed: {error}", sender.address))
            }
        }
    }

    async fn serve_http(&self, stream: impl AsyncRead + AsyncWrite + Unpin, sender: &Sender, agent: &Agent) {
        let service = service_fn(|request| async move {
            Ok::<_, Infallible>(Message::new(self, agent, sender).respond(request).await)
        });
        let mut http = Builder::new();
        // With `half_close`, a message is seen through to its last audit line even if its sender hangs up.
        http.keep_alive(false)
            .half_close(true)
            .max_buf_size(64 << 10)
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT);
        http.serve_connection(TokioIo::new(stream), service).await.ok();
    }

    /// Anyone who can reach the port can cause refusals, so only some of them are logged.
    fn may_log_refusal(&self) -> bool {
        self.counters
            .take(String::new(), REFUSAL_LINES_PER_MINUTE, Duration::from_mins(1), Instant::now().into_std())
            .is_ok()
    }

    fn warn(&self, warning: std::fmt::Arguments<'_>) {
        if self.may_log_refusal() {
            tracing::warn!("{warning}");
        }
    }
}
