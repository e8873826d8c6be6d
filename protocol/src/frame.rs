//! Framing: `u32 header length | u32 body length | header | body`, repeated.

use aws_lc_rs::digest::{SHA256, digest};
use bytes::{Buf, Bytes};
use serde::Serialize;
use serde::de::IgnoredAny;

/// The largest websocket message, in either direction.
pub const MAX_MESSAGE_BYTES: usize = 16 * 1024 * 1024;
/// The largest header of a record.
pub const MAX_HEADER_BYTES: usize = 64 * 1024;
/// The length of the signature that starts each of the control plane's messages.
pub const SIGNATURE_BYTES: usize = 64;

const PREFIX_BYTES: usize = 8;
/// Most headers fit in this, so most records are encoded with one allocation.
const USUAL_HEADER_BYTES: usize = 512;

/// A framing error. It ends the link, and no record of the message is processed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    /// There was no record at all.
    #[error("the message holds no record")]
    Empty,
    /// A length points past the end of the message.
    #[error("a record is cut short")]
    Truncated,
    /// A header is over [`MAX_HEADER_BYTES`].
    #[error("a record's header is larger than 64 KiB")]
    HeaderTooLarge,
    /// A record cannot fit in [`MAX_MESSAGE_BYTES`].
    #[error("a record is larger than a message may be (16 MiB)")]
    RecordTooLarge,
    /// A header is not a JSON object.
    #[error("a record's header is not a JSON object")]
    HeaderNotJson,
}

/// The bytes of one record. Clones share the bytes.
#[derive(Clone, PartialEq, Eq)]
pub struct Frame {
    bytes: Bytes,
    body_start: usize,
}

impl Frame {
    pub(crate) fn encode(header: &impl Serialize, body: &[u8]) -> Result<Self, FrameError> {
        let mut bytes = Vec::with_capacity(USUAL_HEADER_BYTES + body.len());
        bytes.resize(PREFIX_BYTES, 0);
        serde_json::to_writer(&mut bytes, header).map_err(|_| FrameError::HeaderNotJson)?;
        let body_start = bytes.len();
        if body_start - PREFIX_BYTES > MAX_HEADER_BYTES {
            return Err(FrameError::HeaderTooLarge);
        }
        if SIGNATURE_BYTES + body_start + body.len() > MAX_MESSAGE_BYTES {
            return Err(FrameError::RecordTooLarge);
        }
        bytes[..4].copy_from_slice(&((body_start - PREFIX_BYTES) as u32).to_be_bytes());
        bytes[4..PREFIX_BYTES].copy_from_slice(&(body.len() as u32).to_be_bytes());
        bytes.reserve_exact(body.len());
        bytes.extend_from_slice(body);
        Ok(Self { bytes: bytes.into(), body_start })
    }

    fn split_from(message: &mut Bytes) -> Result<Self, FrameError> {
        let mut prefix = message.get(..PREFIX_BYTES).ok_or(FrameError::Truncated)?;
        let (header_bytes, body_bytes) = (prefix.get_u32() as usize, prefix.get_u32() as usize);
        if header_bytes > MAX_HEADER_BYTES {
            return Err(FrameError::HeaderTooLarge);
        }
        let body_start = PREFIX_BYTES + header_bytes;
        match body_start.checked_add(body_bytes) {
            Some(end) if end <= message.len() => Ok(Self { bytes: message.split_to(end), body_start }),
            _ => Err(FrameError::Truncated),
        }
    }

    /// The whole record, including its two lengths.
    pub fn as_bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The JSON header.
    pub fn header(&self) -> &[u8] {
        &self.bytes[PREFIX_BYTES..self.body_start]
    }

    /// The body. It shares the buffer of the whole message, so copy the body if you keep it for long.
    pub fn body(&self) -> Bytes {
        self.bytes.slice(self.body_start..)
    }

    /// SHA-256 of the whole record.
    pub fn digest(&self) -> [u8; 32] {
        sha256(&self.bytes)
    }
}

impl std::fmt::Debug for Frame {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Frame({} bytes)", self.bytes.len())
    }
}

/// The records of one message, whose framing has already been checked.
///
/// The records are split off one at a time, because a message can hold a million records.
pub struct Frames {
    rest: Bytes,
}

impl Frames {
    /// Checks the framing of every record before any record is used.
    pub fn parse(records: Bytes) -> Result<Self, FrameError> {
        if records.is_empty() {
            return Err(FrameError::Empty);
        }
        let mut rest = records.clone();
        while !rest.is_empty() {
            let frame = Frame::split_from(&mut rest)?;
            let header = std::str::from_utf8(frame.header()).map_err(|_| FrameError::HeaderNotJson)?;
            if !header.trim_start().starts_with('{') || serde_json::from_str::<IgnoredAny>(header).is_err() {
                return Err(FrameError::HeaderNotJson);
            }
        }
        Ok(Self { rest: records })
    }
}

impl Iterator for Frames {
    type Item = Frame;

    fn next(&mut self) -> Option<Frame> {
        Frame::split_from(&mut self.rest).ok()
    }
}

/// Computes SHA-256, which is the hash that the protocol uses throughout.
pub fn sha256(bytes: &[u8]) -> [u8; 32] {
    let mut hash = [0; 32];
    hash.copy_from_slice(digest(&SHA256, bytes).as_ref());
    hash
}
