//! The link between an agent and its control plane: records, framing, signatures and error codes.
//!
//! Nothing here does I/O. `docs/protocol.md` describes the same bytes in prose.

mod budget;
mod failure;
mod frame;
mod job;
mod record;
mod signature;
mod strict_json;

pub use budget::{Budget, Lease};
pub use failure::{Code, Failure, Sent};
pub use frame::{Frame, FrameError, Frames, MAX_HEADER_BYTES, MAX_MESSAGE_BYTES, sha256};
pub use job::{Audience, HttpRequest, HttpResponse, InvalidJobId, Job, JobId, JobResult, Outcome};
pub use record::{AgentRecord, BrokenJob, Hello, PlaneRecord, RecordError, Welcome};
pub use signature::{
    InvalidKey, MessageError, PlaneKey, SIGNATURE_BYTES, Signer, SigningKey, Verifier, random_bytes,
};

/// The websocket subprotocol, which is also the prefix of every signed message.
pub const SUBPROTOCOL: &str = "legate.v1";

/// The size of the websocket fragments that a large message is cut into, so that pings get through.
pub const FRAGMENT_BYTES: usize = 64 * 1024;
