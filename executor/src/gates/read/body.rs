//! Reads a response's body. One size limit applies three times: as it is read, after decoding, and after redaction
//! (LEGATE-SEC-009).
//!
//! The body is redacted as a whole, so a secret that is split across chunks is still found.

use bytes::Bytes;
use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use hyper::body::{Body, Incoming};
use legate_egress::HttpSocket;
use legate_protocol::{Code, MAX_WHOLE_BODY_BYTES, Reservation};
use legate_redact::{BodyType, Format, Redacted, Redactor, Withheld};

use super::JobRedactor;
use super::coding::Coding;
use super::decoder::{Decoded, Decoder, Input};
use super::format::{body_type, refusal_for};
use crate::memory::reserve_memory;
use crate::offload;
use crate::refusal::Refusal;
use crate::response_memory::{ResponseMemory, SMALL_BYTES};

const INPUT_BYTES: usize = 32 << 10;
/// A job holds at most this much of a body while it waits for more memory.
const START_BYTES: usize = 32 << 10;
/// A body of unknown length grows step by step only while this percentage of the budget stays free.
const STEPWISE_SPARE_PERCENT: usize = 75;

pub(crate) struct BodyReader<'m, 's> {
    bytes: Vec<u8>,
    limit: usize,
    share: &'m mut ResponseMemory<'s>,
    memory: &'m mut Reservation,
    /// How many bytes of `memory` are reserved for this body.
    reserved: usize,
}

impl<'m, 's> BodyReader<'m, 's> {
    pub(crate) fn new(
        limit: usize,
        share: &'m mut ResponseMemory<'s>,
        memory: &'m mut Reservation,
        reserved: usize,
    ) -> Self {
        Self { bytes: Vec::new(), limit, share, memory, reserved }
    }

    /// Wraps a body that is in memory already. It does not wait, because the body is outside the budget until then.
    pub(crate) fn of(
        bytes: Vec<u8>,
        limit: usize,
        share: &'m mut ResponseMemory<'s>,
        memory: &'m mut Reservation,
    ) -> Result<Self, Refusal> {
        if bytes.len() > limit {
            return Err(too_large(limit));
        }
        let mut reader = Self { bytes, ..Self::new(limit, share, memory, 0) };
        reader.bytes.shrink_to_fit();
        reader.reserve_up_to(reader.bytes.len()).map(|()| reader)
    }

    /// Reads the whole body from `socket`.
    pub(crate) async fn read(
        &mut self,
        socket: &mut HttpSocket,
        headers: &HeaderMap,
        mut incoming: Incoming,
    ) -> Result<(), Refusal> {
        let declared = usize::try_from(incoming.size_hint().lower()).unwrap_or(usize::MAX);
        if declared > self.limit {
            return Err(too_large(self.limit));
        }
        // The length of a compressed body says nothing about the memory that it needs.
        let is_encoded = headers.get(CONTENT_ENCODING).is_some_and(|coding| coding != "identity");
        self.wait_for(if is_encoded && declared > START_BYTES { self.limit } else { declared }).await?;
        self.bytes.reserve_exact(declared);
        while let Some(chunk) = socket.next_chunk(&mut incoming).await? {
            let length = self.bytes.len() + chunk.len();
            if length > self.bytes.capacity() {
                self.grow(length, is_encoded).await?;
            }
            self.bytes.extend_from_slice(&chunk);
        }
        Ok(())
    }

    /// Makes room for `length` bytes of a body whose whole length is unknown.
    async fn grow(&mut self, length: usize, is_encoded: bool) -> Result<(), Refusal> {
        if length > self.limit {
            return Err(too_large(self.limit));
        }
        let capacity = length.max(self.bytes.capacity() * 2).min(self.limit);
        let more = capacity.saturating_sub(self.reserved);
        if capacity <= START_BYTES {
            self.wait_for(capacity).await?;
        } else if !is_encoded && self.memory.grow_leaving(more, STEPWISE_SPARE_PERCENT) {
            self.reserved += more;
        } else {
            // Half-read bodies could fill the budget and wait for each other. So when the budget is busy, a body gets all
            // that it could need, and never waits again.
            self.wait_for(self.limit).await?;
        }
        self.bytes.reserve_exact(capacity - self.bytes.len());
        Ok(())
    }

    async fn wait_for(&mut self, bytes: usize) -> Result<(), Refusal> {
        if bytes > self.reserved {
            self.share.reserve(bytes - self.reserved, self.memory).await?;
            self.reserved = bytes;
        }
        Ok(())
    }

    /// Decodes, filters and redacts the body. Only a filter needs to know the `format`.
    pub(super) async fn redact(
        mut self,
        headers: &HeaderMap,
        format: impl FnOnce() -> Format,
        redactor: &JobRedactor,
    ) -> Result<Redacted, Refusal> {
        let (limit, secrets) = (self.limit, redactor.secrets.clone());
        let filter = redactor.filter.clone().map(|filter| (filter, format(), self.memory.sibling()));
        let is_declared_json = body_type(headers) == BodyType::Json;
        let redact = move |bytes| match filter {
            Some((filter, format, memory)) => filter.apply(bytes, format, &secrets, limit, memory),
            None => secrets.redact_body(bytes, limit, is_declared_json).ok_or(Withheld::TooLarge),
        };
        let body = self.decode_then(headers, &redactor.secrets, redact).await?;
        let body = body.map_err(|withheld| refusal_for(withheld, || too_large(limit)))?;
        self.reserve_up_to(body.as_bytes().len())?;
        Ok(body)
    }

    /// Decodes the body, for a protocol to parse. The bytes may hold a secret, so no result accepts them.
    pub(crate) async fn unredacted(
        mut self,
        headers: &HeaderMap,
        redactor: &JobRedactor,
    ) -> Result<Vec<u8>, Refusal> {
        let bytes = self.decode_then(headers, &redactor.secrets, |bytes| bytes).await?;
        self.reserve_up_to(bytes.capacity().min(self.limit))?;
        self.memory
            .shrink_to(self.memory.bytes().saturating_sub(self.reserved.saturating_sub(bytes.capacity())));
        Ok(bytes)
    }

    /// Decodes the body and then calls `then`. Both steps run as one piece of work, because the memory budget covers
    /// only one decoded body at a time.
    async fn decode_then<T: Send + 'static>(
        &mut self,
        headers: &HeaderMap,
        redactor: &Redactor,
        then: impl FnOnce(Vec<u8>) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let (mut bytes, limit) = (std::mem::take(&mut self.bytes), self.limit);
        let mut coding = if bytes.is_empty() { None } else { Coding::of(headers, redactor)? };
        if let Some(first_try) = coding.filter(|_| self.reserved < limit) {
            // Most short compressed bodies are small when decoded too, and need not queue for memory.
            let (small, compressed) = (SMALL_BYTES.min(limit), bytes.clone());
            let decoded = offload::run(false, move || decode(first_try, &compressed, small).ok()).await?;
            match decoded.filter(|decoded| self.reserve_up_to(decoded.len()).is_ok()) {
                Some(decoded) => (bytes, coding) = (decoded, None),
                // A decoded body cannot wait for memory, so the memory is reserved first.
                None => self.wait_for(limit).await?,
            }
        }
        let length = bytes.len();
        let work = move || {
            let decoded = match coding {
                Some(coding) => {
                    let compressed = bytes;
                    decode(coding, &compressed, limit)?
                }
                None => bytes,
            };
            Ok(then(decoded))
        };
        match coding {
            Some(_) => offload::run(false, work).await?,
            None => offload::run_on_text(length, self.memory, work).await?,
        }
    }

    fn reserve_up_to(&mut self, bytes: usize) -> Result<(), Refusal> {
        reserve_memory(bytes.saturating_sub(self.reserved), self.memory)?;
        self.reserved = self.reserved.max(bytes);
        Ok(())
    }
}

pub(crate) fn decode(coding: Coding, bytes: &[u8], limit: usize) -> Result<Vec<u8>, Refusal> {
    let (mut decoder, mut decoded) =
        (Decoder::new(coding, bytes.first().copied().unwrap_or_default())?, Vec::new());
    // The decoder needs to own its input, so the input is copied a little at a time.
    let mut chunks = bytes.chunks(INPUT_BYTES);
    loop {
        match decoder.decode(limit + 1 - decoded.len(), |piece| decoded.extend_from_slice(piece))? {
            Decoded::Bytes(_) if decoded.len() > limit => return Err(too_large(limit)),
            Decoded::Bytes(_) => {}
            Decoded::NeedsInput => {
                let chunk = chunks.next().unwrap_or_default();
                *decoder.input() =
                    Input { chunk: Bytes::copy_from_slice(chunk), has_ended: chunk.is_empty() };
            }
            Decoded::End => return Ok(decoded),
        }
    }
}

/// The refusal of a response that is read whole.
pub(crate) fn too_large(limit: usize) -> Refusal {
    if limit < MAX_WHOLE_BODY_BYTES {
        return over_limit(limit);
    }
    let detail = "the response is over 8 MiB; ask for less, or fetch it as a stream and raise the connection's `max_response_bytes`";
    Refusal::new(Code::SizeExceeded, "response", detail)
}

pub(super) fn over_limit(limit: usize) -> Refusal {
    let detail = format!(
        "the response is over {limit} bytes; ask for less, or raise the connection's `max_response_bytes`"
    );
    Refusal::new(Code::SizeExceeded, "response", detail)
}
