//! HTTP to the agent's own services, over the [`Dialer`]'s sockets.
//!
//! It follows no redirect, reads no proxy setting of its own, and bounds every answer.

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

const MAX_ANSWER_BYTES: usize = 2 << 20;
/// Below the minute after which load balancers tend to drop an idle flow without a word.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// Why a service gave no answer. It never holds the request or the answer.
#[derive(Debug, thiserror::Error)]
pub enum ServiceError {
    /// No socket could be made, so the service saw nothing.
    #[error("{0}")]
    Unreachable(String),
    /// The exchange broke off, so the service may have acted.
    #[error("the exchange broke off ({0})")]
    Broken(String),
    /// The service did not finish in time, and may have acted.
    #[error("no answer within {0:?}")]
    TimedOut(Duration),
}

/// A pooling HTTP/1.1 client. Clones share the pool.
#[derive(Clone)]
pub struct ServiceClient(Client<Connector, Full<Bytes>>);

impl ServiceClient {
    /// A client whose sockets come from `dialer`.
    pub fn new(dialer: Dialer) -> Self {
        let mut builder = Client::builder(TokioExecutor::new());
        builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIMEOUT).pool_max_idle_per_host(16);
        Self(builder.build(Connector(dialer)))
    }

    /// Sends one request and reads the whole answer, all within `limit`.
    pub async fn send(
        &self,
        request: Request<Bytes>,
        limit: Duration,
    ) -> Result<Response<Bytes>, ServiceError> {
        let exchange = async {
            let response = self.0.request(request.map(Full::new)).await.map_err(|error| describe(&error))?;
            let (head, body) = response.into_parts();
            let body =
                Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(|error| describe(&*error))?;
            Ok(Response::from_parts(head, body.to_bytes()))
        };
        tokio::time::timeout(limit, exchange).await.unwrap_or(Err(ServiceError::TimedOut(limit)))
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
