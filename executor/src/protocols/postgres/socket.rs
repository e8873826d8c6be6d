//! Opens a socket to the server. TLS is verified before the login starts, and the number of bytes read is limited.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};

use legate_egress::Hop;
use legate_protocol::Code;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::context::{JobContext, note_hop};
use crate::gates;
use crate::protocols::{TargetSession, protocol_error};
use crate::refusal::Refusal;

const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

/// How many more bytes may be read. Without this limit, the driver would buffer a row of any size.
#[derive(Clone)]
pub(super) struct Meter(Arc<AtomicUsize>);

impl Meter {
    pub(super) fn allow(&self, bytes: usize) {
        self.0.store(bytes, Ordering::Relaxed);
    }

    pub(super) fn left(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    pub(super) fn is_spent(&self) -> bool {
        self.left() == 0
    }
}

pub(super) struct Metered<S>(S, Meter);

pub(super) async fn open(
    session: &TargetSession<'_>,
    max_bytes: usize,
    context: &mut JobContext<'_>,
) -> Result<(Metered<impl AsyncRead + AsyncWrite + Send + Unpin + use<>>, Meter, Hop), Refusal> {
    let (job, egress) = (&session.job, &session.resources.services.egress);
    let handshake = egress.prepare_tls(&job.route, job.tls_options())?.with_alpn(&[b"postgresql"]);
    let mut socket = egress.connect_without_tls(&job.route, &mut context.timings).await?;
    let hop = socket.hop();
    note_hop(&mut context.facts, &job.route, hop);
    match socket.request_tls(&SSL_REQUEST).await {
        Ok(b'S') => {}
        Ok(b'N') => {
            return Err(Refusal::plain(
                Code::TlsFailed,
                "the server offers no TLS, so no password is sent; set `ssl = on` there",
            ));
        }
        _ => return Err(protocol_error("the server at that address is not PostgreSQL; check the port")),
    }
    let socket = handshake.run(socket, &mut context.timings).await?;
    let stream = socket.into_stream(gates::recheck(job, None, session.resources, hop)?);
    let meter = Meter(Arc::new(max_bytes.into()));
    Ok((Metered(stream, meter.clone()), meter, hop))
}

impl<S: AsyncRead + Unpin> AsyncRead for Metered<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.0).poll_read(context, buffer))?;
        let left = self.1.0.load(Ordering::Relaxed).saturating_sub(buffer.filled().len() - before);
        self.1.0.store(left, Ordering::Relaxed);
        if left == 0 {
            buffer.set_filled(before);
            return Poll::Ready(Err(io::ErrorKind::FileTooLarge.into()));
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Metered<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
