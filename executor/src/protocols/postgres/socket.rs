//! A socket to the server: verified TLS before the first word of the login, and a limit on all that is read.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};

use legate_dial::Stream;
use legate_protocol::Code;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};

use crate::gates::send;
use crate::pipeline::Trail;
use crate::protocols::{Line, garbled};
use crate::reach::Hop;
use crate::refusal::Refusal;

const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

/// How many more bytes may be read. The driver would buffer a row of any size.
#[derive(Clone)]
pub(super) struct Meter(Arc<AtomicUsize>);

impl Meter {
    pub(super) fn is_spent(&self) -> bool {
        self.0.load(Ordering::Relaxed) == 0
    }
}

pub(super) struct Metered(Stream, Meter);

pub(super) async fn open(
    line: &Line<'_>,
    most_bytes: usize,
    trail: &mut Trail<'_>,
) -> Result<(Metered, Meter, Hop), Refusal> {
    let (job, dialer) = (&line.job, &line.executor.services.dialer);
    let destination = job
        .destination(job.client.as_ref())
        .map_err(|_| Refusal::plain(Code::Internal, "a database is no helper"))?;
    let tls = destination.tls_client(dialer)?.offering(&[b"postgresql"]);
    let (mut stream, hop) = destination.connect(dialer).await?;
    job.route.note_hop(hop, &mut trail.facts);
    // One byte only: whatever came with it would be read as if TLS had protected it.
    let agreed =
        async { stream.write_all(&SSL_REQUEST).await.and(stream.flush().await).and(stream.read_u8().await) };
    match agreed.await {
        Ok(b'S') => {}
        Ok(b'N') => {
            return Err(Refusal::plain(
                Code::TlsFailed,
                "the server offers no TLS, so no password is sent; set `ssl = on` there",
            ));
        }
        _ => return Err(garbled("what listens there is not PostgreSQL; check the port")),
    }
    let stream = tls.handshake(&job.origin.host().to_string(), stream).await?;
    send::check_again(job, None, line.executor, hop)?;
    let meter = Meter(Arc::new(most_bytes.into()));
    Ok((Metered(stream, meter.clone()), meter, hop))
}

impl AsyncRead for Metered {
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

impl AsyncWrite for Metered {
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
