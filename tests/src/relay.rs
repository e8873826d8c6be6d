//! A TCP path that a test can cut, and lead somewhere else.

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

pub struct Relay {
    pub address: SocketAddr,
    shared: Arc<Mutex<(String, JoinSet<()>)>>,
    _server: JoinSet<()>,
}

impl Relay {
    pub async fn to(url: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, shared) =
            (listener.local_addr().unwrap(), Arc::<Mutex<(String, JoinSet<()>)>>::default());
        let (mut server, accepted) = (JoinSet::new(), shared.clone());
        server.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (onward, flows) = &mut *accepted.lock();
                let onward = onward.clone();
                flows.spawn(async move { carry(stream, &onward).await.unwrap_or_default() });
            }
        });
        let relay = Self { address, shared, _server: server };
        relay.lead_to(url);
        relay
    }

    pub fn lead_to(&self, url: &str) {
        self.shared.lock().0 = url.split('/').nth(2).unwrap().into();
    }

    /// Drops every flow, with whatever is on its way.
    pub fn cut(&self) {
        self.shared.lock().1 = JoinSet::new();
    }
}

async fn carry(mut stream: TcpStream, onward: &str) -> std::io::Result<()> {
    let mut onward = TcpStream::connect(onward).await?;
    stream.set_nodelay(true).and(onward.set_nodelay(true))?;
    tokio::io::copy_bidirectional(&mut stream, &mut onward).await.map(drop)
}
