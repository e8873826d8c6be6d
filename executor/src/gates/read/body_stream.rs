//! Reads a response's body in steps. Each step is decoded and redacted, and the size limit applies three times, as
//! it does to a whole body (LEGATE-SEC-007, LEGATE-SEC-009).

use bytes::Bytes;
use futures_util::FutureExt;

use http::response::Parts;
use hyper::body::{Body, Incoming};
use legate_egress::HttpSocket;
use legate_protocol::{PIECE_BYTES, Reservation};
use legate_redact::{BodyType, FilteredStream, Redacted, Redactor};

use super::body::over_limit;
use super::coding::Coding;
use super::decoder::{Decoded, Decoder, Input};
use super::format::{body_type, refusal_for, response_format};
use crate::gates::inject::Authenticated;
use crate::job_stream::SharedProgress;
use crate::memory::{SPARE_PERCENT, USUAL_HELD_BYTES, reserve_memory};
use crate::offload;
use crate::refusal::Refusal;
use crate::stream_limits::{BulkMemory, StreamLimits};

/// A step of this size needs no memory beyond what every stream has reserved.
const SMALL_STEP_BYTES: usize = 8 << 10;
const LARGE_STEP_BYTES: usize = 4 * PIECE_BYTES;
/// A step exists as decoded text, as redacted text, and as records for the link.
const COPIES_OF_A_STEP: usize = 3;

pub(super) struct BodyStream<'a> {
    socket: HttpSocket,
    incoming: Incoming,
    is_verbatim: bool,
    /// An error here counts only once the body turns out not to be empty.
    coding: Result<Option<Coding>, Refusal>,
    decoder: Decoder,
    needs_input: bool,
    /// The redactor is away while it works on another thread, and is gone once the body has ended.
    redactor: Option<Box<FilteredStream>>,
    upload: Option<SharedProgress>,
    read_bytes: Total,
    decoded_bytes: Total,
    redacted_bytes: Total,
    /// A failure that was met after some bytes had been read. Those bytes are sent first.
    failure: Option<Refusal>,
    limits: &'a StreamLimits,
    decoder_memory: Reservation,
    /// This covers what the redactor holds beyond [`USUAL_HELD_BYTES`].
    held_memory: Reservation,
}

/// A redacted part of the body, and the memory that it holds until it has been sent.
#[derive(Default)]
pub(super) struct Step {
    pub(super) body: Redacted,
    pub(super) memory: Option<StepMemory>,
}

pub(super) struct StepMemory {
    /// A large step has a share of the memory for fast downloads.
    pub(super) bulk: Option<BulkMemory>,
    pub(super) reserved: Reservation,
}

impl<'a> BodyStream<'a> {
    pub(super) fn new(
        socket: HttpSocket,
        incoming: Incoming,
        head: &Parts,
        request: &Authenticated<'_>,
        upload: Option<SharedProgress>,
        limits: &'a StreamLimits,
        memory: &Reservation,
    ) -> Result<Self, Refusal> {
        let limit = request.connection.max_response_bytes;
        if incoming.size_hint().lower() > limit as u64 {
            return Err(over_limit(limit));
        }
        let mut redactor = FilteredStream::new(Redactor::clone(&request.redactor), body_type(&head.headers));
        if let Some(filter) = &request.filter {
            redactor = redactor.with_filter(filter.clone(), response_format(head), memory.sibling());
        }
        let coding = Coding::of(&head.headers, &request.redactor);
        Ok(Self {
            redactor: Some(redactor.into()),
            socket,
            incoming,
            is_verbatim: body_type(&head.headers) == BodyType::Binary && matches!(coding, Ok(None)),
            coding,
            decoder: Decoder::Identity(Input::default()),
            needs_input: true,
            upload,
            read_bytes: Total { bytes: 0, limit },
            decoded_bytes: Total { bytes: 0, limit },
            redacted_bytes: Total { bytes: 0, limit },
            failure: None,
            limits,
            decoder_memory: memory.sibling(),
            held_memory: memory.sibling(),
        })
    }

    /// The length that the body has before it is decoded, if the target has declared it. Call this before any step.
    pub(super) fn declared_bytes(&self) -> Option<u64> {
        self.incoming.size_hint().exact()
    }

    /// Whether a body that is complete has exactly the bytes that the target sent.
    pub(super) fn is_verbatim(&self) -> bool {
        self.is_verbatim
    }

    pub(super) fn has_ended(&self) -> bool {
        self.redactor.is_none()
    }

    pub(super) fn into_socket(self) -> HttpSocket {
        self.socket
    }

    /// Waits until a step can make progress. This may be cancelled without losing data.
    pub(super) async fn readable(&mut self) -> Result<(), Refusal> {
        self.failure.take().map_or(Ok(()), Err)?;
        while self.needs_input {
            let chunk = self.socket.next_chunk(&mut self.incoming).await?;
            self.accept(chunk)?;
        }
        Ok(())
    }

    /// Decodes and redacts what has arrived, up to about `wanted` bytes. The step may be empty.
    pub(super) async fn step(&mut self, wanted: usize) -> Result<Step, Refusal> {
        let Some(mut redactor) = self.redactor.take() else { return Ok(Step::default()) };
        let held_before = redactor.buffered_bytes();
        let mut has_ended = self.fill(&mut redactor, SMALL_STEP_BYTES)?;
        let large = wanted.min(LARGE_STEP_BYTES);
        let has_more = !has_ended && !self.needs_input && large > SMALL_STEP_BYTES;
        let bulk = has_more
            .then(|| self.limits.reserve_bulk(COPIES_OF_A_STEP * large, &self.decoder_memory))
            .flatten();
        if bulk.is_some() {
            has_ended = self.fill(&mut redactor, large - SMALL_STEP_BYTES)?;
        }
        if let Some(upload) = &self.upload {
            redactor.copy_request_notes(&upload.lock().redactor);
        }

        let searched = redactor.buffered_bytes();
        let redact = move || (redactor.release(has_ended), redactor);
        let (body, redactor) = offload::run_on_text(searched, &self.decoder_memory, redact).await?;
        let body =
            body.map_err(|withheld| refusal_for(withheld, || over_limit(self.redacted_bytes.limit)))?;
        // The text that was held before stays reserved, because this step may have released it for sending.
        self.reserve_held(held_before.max(redactor.buffered_bytes()))?;
        self.redactor = (!has_ended).then_some(redactor);
        self.redacted_bytes.add(body.as_bytes().len())?;
        // Replacing a very short secret can make the text several times as long.
        let mut growth = self.decoder_memory.sibling();
        reserve_memory(body.as_bytes().len().saturating_sub(searched + SMALL_STEP_BYTES), &mut growth)?;
        tokio::task::coop::consume_budget().await;
        Ok(Step { body, memory: Some(StepMemory { bulk, reserved: growth }) })
    }

    fn reserve_held(&mut self, held_bytes: usize) -> Result<(), Refusal> {
        let excess = held_bytes.saturating_sub(USUAL_HELD_BYTES);
        self.held_memory.shrink_to(excess);
        let more = excess - self.held_memory.bytes();
        let is_reserved = more == 0 || self.held_memory.grow_leaving(more, SPARE_PERCENT);
        is_reserved.then_some(()).ok_or_else(Refusal::out_of_memory)
    }

    /// Gives the redactor up to `max_bytes` without waiting. Returns whether the body has ended.
    fn fill(&mut self, redactor: &mut FilteredStream, max_bytes: usize) -> Result<bool, Refusal> {
        // Compressed data can decode to nothing, so the input is limited too.
        let (mut left, max_read) = (max_bytes, self.read_bytes.bytes.saturating_add(max_bytes));
        while left > 0 && self.failure.is_none() {
            if self.needs_input {
                let next = (self.read_bytes.bytes < max_read)
                    .then(|| self.socket.next_chunk(&mut self.incoming).now_or_never());
                match next.flatten() {
                    Some(Ok(chunk)) => self.accept(chunk)?,
                    Some(Err(error)) => self.failure = Some(error.into()),
                    None => break,
                }
                continue;
            }
            match self.decoder.decode(left, |bytes| redactor.push(bytes))? {
                Decoded::Bytes(length) => {
                    left -= length;
                    self.decoded_bytes.add(length)?;
                }
                Decoded::NeedsInput => self.needs_input = true,
                Decoded::End => return Ok(true),
            }
        }
        Ok(false)
    }

    /// Takes the next chunk from the socket. `None` is the end of the body.
    fn accept(&mut self, chunk: Option<Bytes>) -> Result<(), Refusal> {
        let (has_ended, chunk) = (chunk.is_none(), chunk.unwrap_or_default());
        // An empty body needs no decoder, whatever its headers say.
        if let (0, Some(&first_byte)) = (self.read_bytes.bytes, chunk.first())
            && let Some(coding) = self.coding.clone()?
        {
            reserve_memory(coding.decompressor_bytes(), &mut self.decoder_memory)?;
            self.decoder = Decoder::new(coding, first_byte)?;
        }
        self.read_bytes.add(chunk.len())?;
        self.needs_input = chunk.is_empty() && !has_ended;
        *self.decoder.input() = Input { chunk, has_ended };
        Ok(())
    }
}

/// A count of bytes that may not exceed the connection's limit.
struct Total {
    bytes: usize,
    limit: usize,
}

impl Total {
    fn add(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.bytes = self.bytes.saturating_add(bytes);
        if self.bytes > self.limit { Err(over_limit(self.limit)) } else { Ok(()) }
    }
}
