//! Reads a response's body. One size limit applies three times: as it is read, after decoding, and after redaction
//! (LEGATE-SEC-009).
//!
//! The body is redacted as a whole, so a secret that is split across chunks is still found.

use std::io::Read;

use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, TRANSFER_ENCODING};
use legate_protocol::{Code, MAX_WHOLE_BODY_BYTES, Reservation};
use legate_redact::{BodyType, Format, Redacted, Withheld};

use super::JobRedactor;
use super::format::{body_type, refusal_for};
use crate::memory::reserve_memory;
use crate::offload::{self, LIGHT_BYTES};
use crate::refusal::Refusal;

/// With a second layer of compression, a few bytes on the wire could expand to a full-sized input for the decoder.
const MAX_CODINGS: usize = 1;

pub(crate) struct BodyReader<'m> {
    bytes: Vec<u8>,
    limit: usize,
    memory: &'m mut Reservation,
    /// How many bytes of `memory` are reserved for this body.
    reserved: usize,
}

impl<'m> BodyReader<'m> {
    pub(crate) fn new(limit: usize, memory: &'m mut Reservation, reserved: usize) -> Self {
        Self { bytes: Vec::new(), limit, memory, reserved }
    }

    /// Reserves memory for a body of at least `length` bytes.
    pub(crate) fn expect(&mut self, length: u64) -> Result<(), Refusal> {
        let length = usize::try_from(length)
            .ok()
            .filter(|&length| length <= self.limit)
            .ok_or_else(|| too_large(self.limit))?;
        if length > self.bytes.capacity() {
            let capacity = length.max(self.bytes.capacity() * 2).min(self.limit);
            self.reserve_up_to(capacity)?;
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        Ok(())
    }

    pub(crate) fn push(&mut self, chunk: &[u8]) -> Result<(), Refusal> {
        self.expect((self.bytes.len() + chunk.len()) as u64)?;
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }

    /// Decodes, filters and redacts the body.
    pub(super) async fn redact(
        mut self,
        headers: &HeaderMap,
        format: Format,
        redactor: &JobRedactor,
    ) -> Result<Redacted, Refusal> {
        let (limit, secrets) = (self.limit, redactor.secrets.clone());
        let filter = redactor.filter.clone().map(|filter| (filter, self.memory.sibling()));
        let is_declared_json = body_type(headers) == BodyType::Json;
        let redact = move |bytes| match filter {
            Some((filter, memory)) => filter.apply(bytes, format, &secrets, limit, memory),
            None => secrets.redact_body(bytes, limit, is_declared_json).ok_or(Withheld::TooLarge),
        };
        let body = self.decode_then(headers, redact).await?;
        let body = body.map_err(|withheld| refusal_for(withheld, || too_large(limit)))?;
        self.reserve_up_to(body.as_bytes().len())?;
        Ok(body)
    }

    /// Decodes the body, for a protocol to parse. The bytes may hold a secret, so no result accepts them.
    pub(crate) async fn unredacted(mut self, headers: &HeaderMap) -> Result<Vec<u8>, Refusal> {
        let bytes = self.decode_then(headers, |bytes| bytes).await?;
        self.reserve_up_to(bytes.len())?;
        Ok(bytes)
    }

    /// Decodes the body and then calls `then`. Both steps run as one piece of work, because the memory budget covers
    /// only one decoded body at a time.
    async fn decode_then<T: Send + 'static>(
        &mut self,
        headers: &HeaderMap,
        then: impl FnOnce(Vec<u8>) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let (mut bytes, limit) = (std::mem::take(&mut self.bytes), self.limit);
        let codings = if bytes.is_empty() { Vec::new() } else { codings(headers)? };
        let is_light = codings.is_empty() && bytes.len() <= LIGHT_BYTES;
        let work = move || {
            for coding in codings.iter().rev() {
                bytes = decode(coding, &bytes, limit)?;
            }
            Ok(then(bytes))
        };
        offload::run(is_light, work).await?
    }

    fn reserve_up_to(&mut self, bytes: usize) -> Result<(), Refusal> {
        reserve_memory(bytes.saturating_sub(self.reserved), self.memory)?;
        self.reserved = self.reserved.max(bytes);
        Ok(())
    }
}

/// Returns the codings in the order that they were applied. A final `chunked` is left out, because hyper has already
/// decoded it.
pub(super) fn codings(headers: &HeaderMap) -> Result<Vec<String>, Refusal> {
    let listed = |name| {
        let words =
            headers.get_all(name).iter().flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
        words.map(|word| String::from_utf8_lossy(word.trim_ascii()).to_lowercase())
    };
    let mut transfer: Vec<_> = listed(TRANSFER_ENCODING).collect();
    transfer.pop_if(|last| last == "chunked");
    let codings: Vec<_> = listed(CONTENT_ENCODING)
        .chain(transfer)
        // GraphQL Yoga and other servers send `none`, to keep a proxy from compressing their events.
        .filter(|coding| !matches!(coding.as_str(), "" | "identity" | "none"))
        .collect();
    if codings.len() > MAX_CODINGS { Err(unreadable()) } else { Ok(codings) }
}

pub(crate) fn decode(coding: &str, bytes: &[u8], limit: usize) -> Result<Vec<u8>, Refusal> {
    let has_zlib_header = matches!(bytes, &[first, second, ..] if first & 0x0f == 8 && u16::from_be_bytes([first, second]) % 31 == 0);
    let decoder: Box<dyn Read> = match coding {
        "gzip" | "x-gzip" => Box::new(MultiGzDecoder::new(bytes)),
        "deflate" if has_zlib_header => Box::new(ZlibDecoder::new(bytes)),
        "deflate" => Box::new(DeflateDecoder::new(bytes)),
        _ => return Err(unreadable()),
    };
    let mut decoded = Vec::new();
    decoder.take(limit as u64 + 1).read_to_end(&mut decoded).map_err(|_| unreadable())?;
    if decoded.len() > limit { Err(too_large(limit)) } else { Ok(decoded) }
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

/// The message does not name the coding. The target chose that text, so it could hold the secret.
pub(super) fn unreadable() -> Refusal {
    let detail = "the response is not returned, because it cannot be decoded for redaction: it is damaged, is compressed more than once, or uses a coding other than gzip or deflate";
    Refusal::new(Code::FetchFailed, "encoding", detail)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use legate_protocol::Budget;
    use legate_redact::Redactor;
    use legate_redact::testing::{echo, seeded};
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    fn read(wire: &[u8], cuts: &[Index], coding: &str, secret: &[u8]) -> Result<Vec<u8>, Code> {
        let mut memory = Budget::new(1 << 20).empty_reservation();
        let mut reader = BodyReader::new(4096, &mut memory, 0);
        let mut redactor = Redactor::default();
        redactor.add(secret);
        let mut rest = wire;
        for cut in cuts {
            let (chunk, after) = rest.split_at(cut.index(rest.len() + 1));
            reader.push(chunk).map_err(|refusal| refusal.failure.code)?;
            rest = after;
        }
        reader.push(rest).map_err(|refusal| refusal.failure.code)?;
        let headers = HeaderMap::from_iter([(CONTENT_ENCODING, coding.parse().unwrap())]);
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime
            .block_on(reader.redact(
                &headers,
                Format::Plain,
                &JobRedactor { secrets: redactor.into(), filter: None },
            ))
            .map(|body| body.as_bytes().to_vec())
            .map_err(|refusal| refusal.failure.code)
    }

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_chunking_is_redacted_alike((secret, echoed) in echo(), cuts in any::<Vec<Index>>(), compressed: bool) {
            let body = format!("<<< {echoed} >>>").into_bytes();
            let (wire, coding) = if compressed { (gzip(&body), "gzip") } else { (body, "identity") };
            prop_assert_eq!(read(&wire, &cuts, coding, secret.as_bytes()), Ok(b"<<< [REDACTED] >>>".to_vec()));
        }
    }

    #[test]
    fn the_limit_holds_as_read_decoded_and_redacted() {
        assert_eq!(read(&[b'a'; 4096], &[], "", b"x").map(|body| body.len()), Ok(4096));
        assert_eq!(read(&[b'a'; 4097], &[], "", b"x"), Err(Code::SizeExceeded));
        assert_eq!(read(&gzip(&[b'a'; 4097]), &[], "gzip", b"x"), Err(Code::SizeExceeded));
        assert_eq!(read(&b"x ".repeat(1000), &[], "", b"x"), Err(Code::SizeExceeded));
    }

    #[test]
    fn what_cannot_be_decoded_is_not_returned() {
        let whole = gzip(b"the secret");
        assert_eq!(read(&whole, &[], "identity, GZIP", b"secret"), Ok(b"the [REDACTED]".to_vec()));
        assert_eq!(read(&gzip(&whole), &[], "gzip, gzip", b"secret"), Err(Code::FetchFailed));
        assert_eq!(read(&whole[..whole.len() - 1], &[], "gzip", b"secret"), Err(Code::FetchFailed));
        assert_eq!(read(&whole, &[], "br", b"secret"), Err(Code::FetchFailed));
    }

    #[test]
    fn a_large_plain_body_is_redacted_on_another_thread() {
        let (_release, held) = std::sync::mpsc::channel::<()>();
        let mut blocker = Box::pin(offload::run(false, move || held.recv()));
        assert!(futures_util::FutureExt::now_or_never(&mut blocker).is_none());
        let mut memory = Budget::new(1 << 20).empty_reservation();
        let mut is_done_here = |length| {
            let mut reader = BodyReader::new(1 << 20, &mut memory, 0);
            reader.push(&vec![b'a'; length]).unwrap();
            let (headers, redactor) =
                (HeaderMap::new(), JobRedactor { secrets: Default::default(), filter: None });
            futures_util::FutureExt::now_or_never(reader.redact(&headers, Format::Plain, &redactor)).is_some()
        };
        assert_eq!([is_done_here(LIGHT_BYTES), is_done_here(LIGHT_BYTES + 1)], [true, false]);
    }
}
