//! The loopback listener that a browser is redirected to after a sign-in.

use std::cell::RefCell;
use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::{Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use url::{Host, Url};

/// Several connections are served at once, because browsers open sockets that they never use.
const MAX_CONNECTIONS: usize = 16;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Listens at `redirect`. Returns `None` if `redirect` is not a plain HTTP address on this machine.
pub(super) async fn listen(redirect: &Url) -> Result<Option<TcpListener>, String> {
    let address: IpAddr = match redirect.host() {
        Some(Host::Ipv4(address)) => address.into(),
        Some(Host::Ipv6(address)) => address.into(),
        Some(Host::Domain("localhost")) => Ipv4Addr::LOCALHOST.into(),
        _ => return Ok(None),
    };
    if redirect.scheme() != "http" || !address.is_loopback() {
        return Ok(None);
    }
    let listener = TcpListener::bind((address, redirect.port().unwrap_or(80))).await;
    listener.map(Some).map_err(|error| {
        format!("cannot listen at {redirect} ({error}); give another --redirect-uri, or --paste")
    })
}

/// Waits for a request whose query `read` accepts, and returns the value from `read`. Any other request gets
/// a 404.
pub(super) async fn wait<T>(listener: TcpListener, read: impl Fn(&str) -> Option<T>) -> T {
    let mut connections = FuturesUnordered::new();
    loop {
        tokio::select! {
            Ok((stream, _)) = listener.accept(), if connections.len() < MAX_CONNECTIONS => connections.push(serve_one(stream, &read)),
            Some(found) = connections.next() => if let Some(found) = found { return found },
            else => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn serve_one<T>(stream: TcpStream, read: &impl Fn(&str) -> Option<T>) -> Option<T> {
    let found = RefCell::new(None);
    let service = service_fn(|request| {
        found.replace(request.uri().query().and_then(read));
        let (status, text) = match found.borrow().is_some() {
            true => (StatusCode::OK, "Close this page, and go back to the terminal.\n"),
            false => (StatusCode::NOT_FOUND, "This is not the sign-in that Legate waits for.\n"),
        };
        let mut response = Response::new(text.to_owned());
        *response.status_mut() = status;
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let serving = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
    tokio::time::timeout(REQUEST_TIMEOUT, serving).await.ok();
    found.take()
}
