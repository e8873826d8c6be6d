//! An HTTP client for the agent's own services, which uses the [`Dialer`]'s sockets.
//!
//! The client follows no redirects, reads no proxy settings of its own, and limits the size of every
//! response.

use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};

use crate::{DialError, Dialer, Stream};

const MAX_RESPONSE_BYTES: usize = 2 << 20;
/// Load balancers tend to drop an idle connection silently after one minute, so this is shorter.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// Why a service gave no response. The error never contains the request or the response.
#[derive(Debug, thiserror::Error)]
pub enum ServiceError {
    /// The socket could not be opened, so the service received nothing.
    #[error("{0}")]
    Unreachable(String),
    /// The exchange was interrupted, so the service may have acted.
    #[error("the connection was interrupted ({0})")]
    Broken(String),
    /// The service did not finish in time, and may have acted.
    #[error("no response within {0:?}")]
    TimedOut(Duration),
}

/// A pooling HTTP/1.1 client. Clones share the pool.
#[derive(Clone)]
pub struct ServiceClient(Client<Connector, Full<Bytes>>);

impl ServiceClient {
    /// Creates a client whose sockets come from `dialer`.
    pub fn new(dialer: Dialer) -> Self {
        let mut builder = Client::builder(TokioExecutor::new());
        builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIMEOUT).pool_max_idle_per_host(16);
        Self(builder.build(Connector(dialer)))
    }

    /// Sends one request and reads the whole response, all within `timeout`.
    pub async fn send(
        &self,
        request: Request<Bytes>,
        timeout: Duration,
    ) -> Result<Response<Bytes>, ServiceError> {
        let exchange = async {
            let response = self.0.request(request.map(Full::new)).await.map_err(|error| describe(&error))?;
            let (head, body) = response.into_parts();
            let body =
                Limited::new(body, MAX_RESPONSE_BYTES).collect().await.map_err(|error| describe(&*error))?;
            Ok(Response::from_parts(head, body.to_bytes()))
        };
        tokio::time::timeout(timeout, exchange).await.unwrap_or(Err(ServiceError::TimedOut(timeout)))
    }
}

fn describe(error: &(dyn Error + 'static)) -> ServiceError {
    let root = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    if root.is::<DialError>() {
        ServiceError::Unreachable(root.to_string())
    } else {
        ServiceError::Broken(root.to_string())
    }
}

#[derive(Clone)]
struct Connector(Dialer);

impl tower_service::Service<Uri> for Connector {
    type Response = TokioIo<Stream>;
    type Error = DialError;
    type Future = BoxFuture<'static, Result<TokioIo<Stream>, DialError>>;

    fn poll_ready(&mut self, _: &mut std::task::Context<'_>) -> std::task::Poll<Result<(), DialError>> {
        Ok(()).into()
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let dialer = self.0.clone();
        Box::pin(async move { dialer.open(&uri).await.map(TokioIo::new) })
    }
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}
