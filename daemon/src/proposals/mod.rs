//! Connection proposals: how they arrive, where they wait for review, and the status of each name.

mod inbox;
mod status;
mod store;

pub(crate) use inbox::ProposalInbox;
pub use inbox::submit_proposal;
pub use status::{ConnectionStatus, connection_statuses};
pub use store::{PendingProposal, Proposals};
