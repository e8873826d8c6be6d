//! Resolves names through the system's resolver. Results are never cached.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

use crate::DialError;
use crate::step::with_step_timeout;

const MAX_ADDRESSES: usize = 32;
/// A caller joins a running lookup only if the lookup is younger than this. An older lookup may have lost a
/// packet, so a new lookup is likely to be faster.
const MAX_JOIN_AGE: Duration = Duration::from_millis(100);

type PendingLookup = watch::Receiver<Option<Result<Vec<IpAddr>, Arc<io::Error>>>>;

/// The system's resolver blocks a thread and cannot be cancelled, so the number of concurrent calls is
/// limited.
static THREADS: Semaphore = Semaphore::const_new(128);
/// The newest running lookup of each name, and when that lookup began.
static IN_FLIGHT: Mutex<BTreeMap<String, (Instant, PendingLookup)>> = Mutex::new(BTreeMap::new());

/// Returns the addresses of `name`, in the system's order of preference. A literal address is returned as it
/// is.
pub async fn resolve(name: &str) -> Result<Vec<IpAddr>, DialError> {
    if let Ok(address) = name.parse() {
        return Ok(vec![address]);
    }
    with_step_timeout(shared_lookup(name, system_lookup))
        .await
        .map_err(|cause| DialError::Dns { name: name.to_owned(), cause })
}

/// Callers that resolve the same name at the same moment share one lookup.
async fn shared_lookup(
    name: &str,
    look_up: impl FnOnce(&str) -> io::Result<Vec<IpAddr>> + Send + 'static,
) -> io::Result<Vec<IpAddr>> {
    let thread = THREADS.acquire().await.map_err(io::Error::other)?;
    let mut pending = {
        let (thread, mut in_flight) = (thread, IN_FLIGHT.lock());
        match in_flight.get(name).filter(|(began, _)| began.elapsed() < MAX_JOIN_AGE) {
            Some((_, pending)) => pending.clone(),
            None => {
                let ((sender, pending), name) = (watch::channel(None), name.to_owned());
                in_flight.insert(name.clone(), (Instant::now(), pending.clone()));
                tokio::task::spawn_blocking(move || {
                    let (found, _thread) = (look_up(&name), thread);
                    IN_FLIGHT.lock().remove(&name);
                    sender.send_replace(Some(found.map_err(Arc::new)));
                });
                pending
            }
        }
    };
    let found = pending.wait_for(Option::is_some).await.map_err(io::Error::other)?.clone();
    found.unwrap_or(Ok(Vec::new())).map_err(|error| io::Error::new(error.kind(), error))
}

fn system_lookup(name: &str) -> io::Result<Vec<IpAddr>> {
    let mut addresses = Vec::new();
    for address in (name, 0).to_socket_addrs()?.map(|socket| socket.ip()) {
        if addresses.len() < MAX_ADDRESSES && !addresses.contains(&address) {
            addresses.push(address);
        }
    }
    if addresses.is_empty() { Err(io::Error::other("no address")) } else { Ok(addresses) }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    fn address(last: u8) -> Vec<IpAddr> {
        vec![IpAddr::from([192, 0, 2, last])]
    }

    #[tokio::test]
    async fn only_a_fresh_look_up_of_the_same_name_is_shared_and_nothing_is_kept() {
        let (release, held) = std::sync::mpsc::channel::<()>();
        let mut first =
            pin!(shared_lookup("a.test", move |_| held.recv().map_or(Ok(address(1)), |()| Ok(address(0)))));
        assert!(first.as_mut().now_or_never().is_none());
        let set_start = |began| IN_FLIGHT.lock().get_mut("a.test").unwrap().0 = began;

        set_start(Instant::now() + Duration::from_secs(60));
        let mut joined = pin!(shared_lookup("a.test", |_| Ok(address(2))));
        assert!(joined.as_mut().now_or_never().is_none());
        assert_eq!(shared_lookup("b.test", |_| Ok(address(3))).await.unwrap(), address(3));
        set_start(Instant::now() - MAX_JOIN_AGE);
        assert_eq!(shared_lookup("a.test", |_| Ok(address(4))).await.unwrap(), address(4));

        drop(release);
        assert_eq!([first.await.unwrap(), joined.await.unwrap()], [address(1), address(1)]);
        assert_eq!(shared_lookup("a.test", |_| Ok(address(5))).await.unwrap(), address(5));
    }
}
