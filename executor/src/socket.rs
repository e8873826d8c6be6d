//! HTTP/1.1 on a socket that we dialled.
//!
//! No background task owns the socket: whoever holds it drives it, and dropping it closes it at once.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Waker};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, Connection, SendRequest};
use hyper_util::rt::TokioIo;
use legate_dial::Stream;
use zeroize::Zeroizing;

use crate::reach::Hop;

/// Also the limit on a response's status line and headers together.
const BUFFER_BYTES: usize = 48 << 10;

pub(crate) struct Socket {
    pub(crate) hop: Hop,
    sender: SendRequest<Full<Bytes>>,
    /// Gone once either end has closed.
    driver: Option<Box<Connection<TokioIo<Stream>, Full<Bytes>>>>,
}

/// A request that got no response.
pub(crate) struct Unanswered {
    pub(crate) cause: hyper::Error,
    /// Not one byte of it was written.
    pub(crate) unsent: bool,
}

impl Socket {
    pub(crate) async fn over(stream: Stream, hop: Hop) -> hyper::Result<Self> {
        let mut builder = Builder::new();
        // Some embedded servers know header names only in Title-Case, and no server minds it.
        builder
            .title_case_headers(true)
            .max_buf_size(BUFFER_BYTES)
            .allow_obsolete_multiline_headers_in_responses(true);
        let (sender, driver) = builder.handshake(TokioIo::new(stream)).await?;
        Ok(Self { hop, sender, driver: Some(Box::new(driver)) })
    }

    pub(crate) async fn send(
        &mut self,
        request: Request<Full<Bytes>>,
    ) -> Result<Response<Incoming>, Unanswered> {
        let response = self.sender.try_send_request(request);
        let unanswered = |mut error: hyper::client::conn::TrySendError<_>| Unanswered {
            unsent: error.take_message().is_some(),
            cause: error.into_error(),
        };
        self.drive(response).await.map_err(unanswered)
    }

    /// The next piece of the body. Trailers are passed over.
    pub(crate) async fn next_chunk(&mut self, body: &mut Incoming) -> hyper::Result<Option<Bytes>> {
        let frame = self.drive(body.frame()).await.transpose()?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }

    /// All of a small body, which may hold a secret. It is none if it is longer than `limit`.
    pub(crate) async fn whole_body(
        &mut self,
        mut body: Incoming,
        limit: usize,
    ) -> hyper::Result<Option<Zeroizing<Vec<u8>>>> {
        let mut bytes = Zeroizing::new(Vec::new());
        while let Some(chunk) = self.next_chunk(&mut body).await? {
            if bytes.len() + chunk.len() > limit {
                return Ok(None);
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(Some(bytes))
    }

    /// Whether it is open and between requests, going by what has arrived so far.
    pub(crate) fn is_reusable(&mut self) -> bool {
        self.poll_driver(&mut Context::from_waker(Waker::noop()));
        self.driver.is_some() && self.sender.is_ready()
    }

    async fn drive<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|context| {
            self.poll_driver(context);
            work.as_mut().poll(context)
        })
        .await
    }

    fn poll_driver(&mut self, context: &mut Context<'_>) {
        // The driver's error also reaches whoever waits on the response or its body.
        self.driver.take_if(|driver| Pin::new(driver).poll(context).is_ready());
    }
}
