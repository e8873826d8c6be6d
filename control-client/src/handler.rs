//! The interface between the link and the rest of the agent.

use legate_protocol::{ApproverSignature, BrokenJob, Frame, Job, JobId, Propose, Receipt, SigningKey};
use zeroize::Zeroizing;

use crate::{Link, LinkError};

/// What the agent logs in with.
pub enum Credential {
    /// A key that signs a JWT for each login. Only a link that was opened with a key can be authenticated.
    Key(SigningKey),
    /// A bearer token, which is sent unchanged.
    Bearer(Zeroizing<Vec<u8>>),
}

/// The credential for one login, or the reason why it is unavailable.
pub type Token = Result<Credential, String>;

/// The callbacks into the rest of the agent. A record is passed on only after its whole message has been
/// verified.
pub trait Handler: Sync {
    /// Returns the credential for the next login.
    fn token(&self) -> impl Future<Output = Token> + Send;
    /// Whether the agent has stopped taking jobs.
    fn is_draining(&self) -> bool;
    /// A link came up, and is now the current link. After a handover, the link that it replaces stays open as the old
    /// link.
    fn link_up(&self, link: &Link);
    /// The current link ended, or could not be made. No link is open.
    fn link_down(&self, why: &LinkError);
    /// The old link of a handover ended. The current link is not affected.
    fn old_link_down(&self);
    /// A job arrived in `frame`. Its result is to be sent on `link`.
    fn job(&self, job: Job, frame: &Frame, link: &Link);
    /// A malformed job arrived, whose id is still readable.
    fn broken_job(&self, job: BrokenJob, link: &Link);
    /// The control plane no longer wants this job.
    fn cancel(&self, id: &JobId);
    /// The control plane has received this job's result.
    fn ack(&self, id: &JobId);
    /// A piece of a job's upload arrived on `link`.
    fn data(&self, id: &JobId, piece: &[u8], is_last: bool, link: &Link);
    /// The control plane can take `bytes` more of a job's response on `link`.
    fn credit(&self, id: &JobId, bytes: u32, link: &Link);
    /// The control plane proposes a connection. `body` is the connection's JSON.
    fn propose(&self, propose: Propose, body: &[u8], link: &Link);
    /// The control plane delivers an approver's signature.
    fn approver_signature(&self, signature: &ApproverSignature, link: &Link);
    /// The control plane says what became of an event.
    fn receipt(&self, receipt: Receipt);
}
