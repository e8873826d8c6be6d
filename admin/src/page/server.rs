//! The HTTP server. It accepts connections, and reads requests within limits of size and time.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use http::{HeaderMap, Method, Request, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::form::Fields;
use super::reply::Reply;
use super::request::PageRequest;
use super::{Page, guard, routes};

const MAX_SOCKETS: usize = 256;
const READ_TIMEOUT: Duration = Duration::from_secs(10);
const FORM_TIMEOUT: Duration = Duration::from_secs(60);
/// This is long enough to export the whole audit log through a tunnel.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const MAX_FORM_BYTES: usize = 8 << 20;

/// A view holds its permit until it ends, even if its browser has disconnected.
static VIEW_PERMITS: Semaphore = Semaphore::const_new(16);

impl Page {
    /// Serves the page on `listener`, which must be on loopback. This never returns.
    pub async fn serve(self: &Arc<Self>, listener: &TcpListener) {
        let callers = futures_util::stream::poll_fn(|context| listener.poll_accept(context).map(Some));
        let serve_one = async |caller| {
            // The process is probably out of file descriptors. An immediate retry would spin.
            let Ok((stream, _)) = caller else { return tokio::time::sleep(Duration::from_secs(1)).await };
            let service = service_fn(|request| async {
                let mut response =
                    self.respond(request).await.unwrap_or_else(|refusal| refusal).into_response();
                guard::add_security_headers(response.headers_mut());
                Ok::<_, Infallible>(response)
            });
            let exchange = Builder::new()
                .keep_alive(false)
                .timer(TokioTimer::new())
                .header_read_timeout(READ_TIMEOUT)
                .max_buf_size(64 << 10)
                .serve_connection(TokioIo::new(stream), service);
            timeout(CONNECTION_TIMEOUT, exchange).await.ok();
        };
        callers.for_each_concurrent(MAX_SOCKETS, serve_one).await;
    }

    async fn respond(self: &Arc<Self>, request: Request<Incoming>) -> Result<Reply, Reply> {
        let (head, body) = request.into_parts();
        let admitted = guard::admit(&self.sessions, &head)?;
        let fields = match head.method {
            Method::GET => Fields::parse(head.uri.query().unwrap_or_default().as_bytes()),
            Method::POST => {
                let fields = read_form(&head.headers, body).await?;
                admitted.session.csrf.is(fields.get("csrf")).then_some(fields).ok_or_else(guard::forged)?
            }
            _ => return Err(Reply::Plain(StatusCode::METHOD_NOT_ALLOWED, "Use GET or POST.")),
        };
        let page_request = PageRequest::new(self.clone(), admitted, head.method, fields);
        let (permit, runtime) = (VIEW_PERMITS.acquire().await, Handle::current());
        // Views read and parse files, so each view runs on a blocking thread and does not delay other
        // requests.
        let viewing = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            routes::respond(&page_request, &runtime)
        });
        viewing.await.map_err(|_| {
            Reply::Plain(
                StatusCode::INTERNAL_SERVER_ERROR,
                "The request failed. See the terminal of `legate admin`.",
            )
        })
    }
}

async fn read_form(headers: &HeaderMap, body: Incoming) -> Result<Fields, Reply> {
    let Ok(Ok(form)) = timeout(FORM_TIMEOUT, Limited::new(body, MAX_FORM_BYTES).collect()).await else {
        return Err(Reply::Plain(
            StatusCode::PAYLOAD_TOO_LARGE,
            "A form, with its file, must be at most 8 MiB and arrive within a minute. Nothing was done. For a larger file, use the `legate` command.",
        ));
    };
    let content_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    match multer::parse_boundary(content_type.unwrap_or_default()) {
        Ok(boundary) => Fields::parse_multipart(form.to_bytes(), boundary).await.map_err(|_| {
            Reply::Plain(StatusCode::BAD_REQUEST, "The form cannot be read, so nothing was done.")
        }),
        Err(_) => Ok(Fields::parse(&form.to_bytes())),
    }
}
