//! A TCP relay that delays every byte, to stand in for a long path.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

const READ_BYTES: usize = 256 << 10;
/// The relay holds at most this many reads in each direction.
const MAX_READS: usize = 4096;

/// Starts a relay to `to`, and returns its address.
pub async fn delaying_relay(to: SocketAddr, round_trip: Duration) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((near, _)) = listener.accept().await {
            let far = TcpStream::connect(to).await.unwrap();
            near.set_nodelay(true).and(far.set_nodelay(true)).unwrap();
            let (near, far) = (near.into_split(), far.into_split());
            tokio::spawn(carry(near.0, far.1, round_trip / 2));
            tokio::spawn(carry(far.0, near.1, round_trip / 2));
        }
    });
    address
}

async fn carry(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, delay: Duration) {
    let (sender, mut in_flight) = mpsc::channel(MAX_READS);
    let read = async move {
        let mut buffer = vec![0; READ_BYTES];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            sender.send((Instant::now() + delay, buffer[..length].to_vec())).await.ok();
        }
    };
    let write = async move {
        while let Some((due, bytes)) = in_flight.recv().await {
            if due > Instant::now() {
                sleep_until(due).await;
            }
            to.write_all(&bytes).await.ok();
        }
    };
    tokio::join!(read, write);
}
