//! Serves `/healthz`, `/readyz` and `/metrics`.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::StreamExt;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

use crate::agent::Agent;

const MAX_CLIENTS: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(5);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) async fn serve(listener: &TcpListener, agent: &Agent) {
    let callers = futures_util::stream::poll_fn(|context| listener.poll_accept(context).map(Some));
    let serve_one = async |caller| {
        // The process is probably out of file descriptors. An immediate retry would spin.
        let Ok((stream, _)) = caller else { return tokio::time::sleep(Duration::from_secs(1)).await };
        let service = service_fn(|request| std::future::ready(Ok::<_, Infallible>(respond(&request, agent))));
        let exchange = Builder::new()
            .keep_alive(false)
            .max_buf_size(16 << 10)
            .serve_connection(TokioIo::new(stream), service);
        tokio::time::timeout(TIMEOUT, exchange).await.ok();
    };
    callers.for_each_concurrent(MAX_CLIENTS, serve_one).await;
}

fn respond<B>(request: &Request<B>, agent: &Agent) -> Response<String> {
    let plain = |status, text: &str| (status, "text/plain", format!("{text}\n"));
    let (status, content_type, body) = match request.uri().path() {
        _ if !matches!(*request.method(), Method::GET | Method::HEAD) => {
            plain(StatusCode::METHOD_NOT_ALLOWED, "use GET")
        }
        "/healthz" => plain(StatusCode::OK, "alive"),
        "/readyz" => match agent.dispatcher.status() {
            (_, load) if load.draining => plain(StatusCode::SERVICE_UNAVAILABLE, "draining"),
            _ if agent.executor.services().audit.status().stops_jobs() => {
                plain(StatusCode::SERVICE_UNAVAILABLE, "the audit log cannot be written")
            }
            (link, _) if link.connected => plain(StatusCode::OK, "ready"),
            _ => plain(StatusCode::SERVICE_UNAVAILABLE, "no link"),
        },
        "/metrics" => (StatusCode::OK, OPEN_METRICS, agent.metrics.render(&agent.status())),
        _ => plain(StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics"),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
