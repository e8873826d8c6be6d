//! A fake DNS server.

use std::sync::atomic::{AtomicU8, Ordering};

use tokio::net::UdpSocket;
use tokio::task::JoinHandle;

/// A name server that plays the DNS service of a Kubernetes cluster.
pub struct Dns {
    /// The `resolv.conf` that the kubelet would give to a pod in the namespace `legate`.
    pub resolv_conf: String,
    server: JoinHandle<()>,
}

impl Dns {
    /// Starts a server that resolves each of `names` to 127.0.0.1. No other name exists.
    pub async fn start(names: &'static [&str]) -> Self {
        // resolv.conf cannot name a port, so each server listens on its own address.
        static NEXT: AtomicU8 = AtomicU8::new(1);
        let address = format!("127.0.53.{}", NEXT.fetch_add(1, Ordering::Relaxed));
        let socket = UdpSocket::bind((&*address, 53)).await.unwrap();
        let server = tokio::spawn(async move {
            let mut query = [0; 512];
            while let Ok((length, peer)) = socket.recv_from(&mut query).await {
                socket.send_to(&build_response(&query[..length], names), peer).await.ok();
            }
        });
        let search = "legate.svc.cluster.local svc.cluster.local cluster.local";
        Self { resolv_conf: format!("nameserver {address}\nsearch {search}\noptions ndots:5\n"), server }
    }
}

fn build_response(query: &[u8], names: &[&str]) -> Vec<u8> {
    const NO_SUCH_NAME: u8 = 3;
    const TYPE_A: [u8; 2] = [0, 1];
    /// An A record for the queried name, with a TTL of one second.
    const RECORD: [u8; 16] = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 1, 0, 4, 127, 0, 0, 1];

    let (mut labels, mut at) = (Vec::new(), 12);
    while query[at] != 0 {
        let end = at + 1 + usize::from(query[at]);
        labels.push(String::from_utf8_lossy(&query[at + 1..end]));
        at = end;
    }
    let exists = names.contains(&&*labels.join("."));
    let found = exists && query[at + 1..at + 3] == TYPE_A;
    let header = [0x85, 0x80 | if exists { 0 } else { NO_SUCH_NAME }, 0, 1, 0, found.into(), 0, 0, 0, 0];
    [&query[..2], &header, &query[12..at + 5], if found { &RECORD } else { &[] }].concat()
}

impl Drop for Dns {
    fn drop(&mut self) {
        self.server.abort();
    }
}
