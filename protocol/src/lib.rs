//! The link between an agent and its control plane: records, framing, signatures and error codes.
//!
//! This crate does no I/O. `docs/reference/protocol.md` describes the same bytes in prose.

mod budget;
mod check;
mod enrolment;
mod event;
mod failure;
mod flow_control;
mod frame;
mod headers;
mod job;
mod job_header;
mod key;
mod link_token;
mod login;
mod mac;
mod numbers;
mod parsed_size;
mod proposal;
mod record;
mod signature;
mod steady_clock;
mod stream;
mod strict_json;
mod waiting;
pub mod webhook;

pub use budget::{Budget, Reservation};
pub use check::{Check, CheckKind};
pub use enrolment::{EnrolmentToken, InvalidToken};
pub use event::{HookEvent, MAX_EVENT_BYTES, Receipt, ReceiptStatus};
pub use failure::{Code, Failure, Sent};
pub use flow_control::{Credit, Overrun, ReceiveWindow, Received};
pub use frame::{Frame, FrameError, Frames, MAX_HEADER_BYTES, MAX_MESSAGE_BYTES, SIGNATURE_BYTES, sha256};
pub use headers::{is_routine_header, map_link_targets};
pub use job::{
    Audience, HttpRequest, HttpResponse, InvalidJobId, Job, JobId, JobResult, Outcome, StreamOptions, Task,
};
pub use key::{InvalidKey, PublicKey, SigningKey, random_bytes, random_secret};
pub use link_token::{InvalidLinkToken, LinkToken};
pub use login::{CLOSE_REVOKED, LoginProof, LoginRefusal, Purpose, REFUSAL_HEADER};
pub use mac::{BadMac, InvalidKeyShare, KeyAgreement, KeyShare, LinkMac};
pub use numbers::keeps_every_digit;
pub use parsed_size::{MAX_PARSED_BYTES, parsed_size};
pub use proposal::{MAX_PROPOSAL_BYTES, ProposalStatus, Propose, Proposed};
pub use record::{AgentRecord, BrokenJob, Hello, PlaneRecord, RecordError, Welcome};
pub use signature::{MessageError, Signer, Verifier};
pub use steady_clock::SteadyClock;
pub use stream::{INITIAL_WINDOW_BYTES, PIECE_BYTES, StreamHead};
pub use strict_json::parse_unambiguous;
pub use waiting::{ApproverSignature, Challenge, SignatureOutcome, Waiting};

/// The websocket subprotocol, which is also the prefix of every signed message.
pub const SUBPROTOCOL: &str = "legate.v1";

/// How far a job's `sent_at` may be from the control plane's clock.
pub const CLOCK_TOLERANCE_MS: u64 = 5 * 60 * 1000;

/// The largest body that travels in one record. A larger body must be streamed.
pub const MAX_WHOLE_BODY_BYTES: usize = 8 << 20;

/// A large message is split into websocket fragments of this size, so that pings can be sent in between.
pub const FRAGMENT_BYTES: usize = 64 * 1024;
