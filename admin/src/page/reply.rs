//! The kinds of reply, and their conversion to HTTP responses.

use std::io;

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use tokio::sync::mpsc;

const HTML: &str = "text/html; charset=utf-8";
const TEXT: &str = "text/plain; charset=utf-8";

type Body = UnsyncBoxBody<Bytes, io::Error>;
type Producer = Box<dyn FnOnce(&mut dyn io::Write) -> io::Result<()> + Send>;

pub(super) enum Reply {
    Plain(StatusCode, &'static str),
    Html(StatusCode, String),
    /// A static file: the content type and the text.
    Asset(&'static str, &'static str),
    /// A redirect to this route, which may have a query.
    SeeOther(String),
    /// A successful sign-in, with the `Set-Cookie` value.
    SignedIn(String),
    /// A download with this file name. The file is produced as fast as the browser reads it.
    Download(String, Producer),
}

impl Reply {
    pub(super) fn file(name: &str, text: String) -> Self {
        Self::Download(name.into(), Box::new(move |out| out.write_all(text.as_bytes())))
    }

    pub(super) fn into_response(self) -> Response<Body> {
        let (status, content_type, headers, body) = match self {
            Self::Plain(status, text) => (status, TEXT, vec![], whole(text)),
            Self::Html(status, html) => (status, HTML, vec![], whole(html)),
            Self::Asset(content_type, text) => (StatusCode::OK, content_type, vec![], whole(text)),
            Self::SeeOther(route) => (StatusCode::SEE_OTHER, TEXT, vec![("location", route)], whole("")),
            // This uses a refresh, not a redirect. A browser treats a redirect as coming from the site where
            // the link was clicked, and so would not send a `SameSite=Strict` cookie.
            Self::SignedIn(cookie) => {
                let headers = vec![("set-cookie", cookie), ("refresh", "0; url=overview".into())];
                (
                    StatusCode::OK,
                    HTML,
                    headers,
                    whole("<!doctype html><title>Legate</title><a href=overview>Continue</a>"),
                )
            }
            Self::Download(name, produce) => {
                let disposition = ("content-disposition", format!("attachment; filename=\"{name}\""));
                let content_type = if name.ends_with(".csv") { "text/csv; charset=utf-8" } else { TEXT };
                (StatusCode::OK, content_type, vec![disposition], streamed(produce))
            }
        };
        let mut response = Response::new(body);
        *response.status_mut() = status;
        for (name, value) in headers.into_iter().chain([("content-type", content_type.into())]) {
            HeaderValue::try_from(value)
                .into_iter()
                .for_each(|value| drop(response.headers_mut().insert(name, value)));
        }
        response
    }
}

fn whole(text: impl Into<Bytes>) -> Body {
    Full::new(text.into()).map_err(|never| match never {}).boxed_unsync()
}

fn streamed(produce: Producer) -> Body {
    let (pieces, mut receiver) = mpsc::channel(4);
    tokio::task::spawn_blocking(move || {
        let mut pipe = Pipe(pieces);
        // The error aborts the download, so that a partial file does not look complete.
        if let Err(error) = produce(&mut pipe) {
            pipe.0.blocking_send(Err(error)).ok();
        }
    });
    StreamBody::new(futures_util::stream::poll_fn(move |context| receiver.poll_recv(context))).boxed_unsync()
}

struct Pipe(mpsc::Sender<io::Result<Frame<Bytes>>>);

impl io::Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(Ok(Frame::data(Bytes::copy_from_slice(bytes))));
        sent.map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
