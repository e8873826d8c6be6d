//! Receives the platform's proposals. A proposal can do nothing here but join a bounded list
//! (LEGATE-SEC-018).

use std::sync::Arc;
use std::time::{Duration, Instant};

use legate_authoring::{Objection, Proposal};
use legate_control_client::{Link, Outgoing};
use legate_executor::{Alert, Executor, SerialWorker};
use legate_policy::{ConnectionState, Inert, NotifyEvent, Policy};
use legate_protocol::{
    AgentRecord, Budget, Code, Failure, MAX_PROPOSAL_BYTES, ProposalStatus, Propose, Proposed, Reservation,
    Sent,
};
use legate_state::{Counters, Retention, StateDir, StateError};
use serde_json::json;
use tokio::sync::{Notify, mpsc};

use super::store::{AddOutcome, Proposals};

const QUEUE_SIZE: usize = 128;
/// The rate is limited because each proposal can add an audit line, and can test a guess about a local file.
const MAX_PER_MINUTE: u32 = 128;
/// This is one byte more than a proposal may have, so that an oversized proposal is still detected.
const MAX_COPIED_BYTES: usize = MAX_PROPOSAL_BYTES + 1;
/// A larger proposal counts as several against the rate limit.
const BYTES_PER_COUNT: usize = 64 << 10;
const MAX_NAME_BYTES: usize = 64;

struct QueuedProposal {
    propose: Propose,
    json: Vec<u8>,
    link: Link,
    _memory: Reservation,
}

pub(crate) struct ProposalInbox {
    sender: mpsc::Sender<QueuedProposal>,
    receiver: tokio::sync::Mutex<mpsc::Receiver<QueuedProposal>>,
    rate_limit: Counters,
    memory: Budget,
}

impl ProposalInbox {
    pub(crate) fn new() -> Arc<Self> {
        let (sender, receiver) = mpsc::channel(QUEUE_SIZE);
        Arc::new(Self {
            sender,
            receiver: receiver.into(),
            rate_limit: Counters::default(),
            memory: Budget::new(QUEUE_SIZE * BYTES_PER_COUNT),
        })
    }

    pub(crate) fn receive(&self, mut propose: Propose, json: &[u8], link: &Link) {
        propose.name.truncate(propose.name.floor_char_boundary(MAX_NAME_BYTES));
        let minute = Duration::from_secs(60);
        let json = &json[..json.len().min(MAX_COPIED_BYTES)];
        let counts = json.len().div_ceil(BYTES_PER_COUNT).max(1);
        let within_limit =
            self.rate_limit.take_several(counts, String::new(), MAX_PER_MINUTE, minute, Instant::now());
        let reserve = || self.sender.try_reserve().ok().zip(self.memory.reserve(json.len())).ok_or(minute);
        match within_limit.and_then(|()| reserve()) {
            Ok((slot, _memory)) => {
                // Only whether there is an unknown key matters.
                propose.unknown = propose.unknown.keys().take(1).map(|_| Default::default()).collect();
                slot.send(QueuedProposal { propose, json: json.into(), link: link.clone(), _memory });
            }
            Err(wait) => respond(
                link,
                refused(propose.name, Failure::new(Code::Busy, Sent::No).because("limit").retry_after(wait)),
            ),
        }
    }

    /// Processes queued proposals one at a time. The work runs off the jobs' thread, because each proposal
    /// compiles schemas and writes a file.
    pub(crate) async fn serve(&self, executor: &Executor, state: &StateDir, inventory_changed: &Notify) {
        static PROPOSALS: SerialWorker = SerialWorker::new("proposals");
        let mut receiver = self.receiver.lock().await;
        while let Some(QueuedProposal { propose, json, link, _memory }) = receiver.recv().await {
            let (policy, state) = (executor.policy(), state.clone());
            let processed = PROPOSALS.run(move || process(propose, &json, &policy, &state)).await;
            let Ok((proposed, is_new)) = processed else { continue };
            if is_new {
                tracing::info!(
                    "the platform proposes a connection; see `legate connections show {}`",
                    proposed.name
                );
                let details = vec![("connection", proposed.name.clone())];
                (executor.services().alert)(Alert {
                    event: NotifyEvent::Proposal,
                    subject: String::new(),
                    details,
                });
                let facts = json!({ "connection": proposed.name, "digest": proposed.digest });
                if let Err(error) =
                    executor.services().audit.note_as(Retention::Attempt, "proposal", &facts).await
                {
                    tracing::error!("a proposal is missing from the audit log: {error}");
                }
            }
            inventory_changed.notify_one();
            respond(&link, proposed);
        }
    }
}

/// Returns the response for the platform, and whether the proposal is newly pending.
fn process(propose: Propose, json: &[u8], policy: &Policy, state: &StateDir) -> (Proposed, bool) {
    let name = propose.name;
    if !propose.unknown.is_empty() {
        return (refused(name, Failure::new(Code::Unsupported, Sent::No).because("key")), false);
    }
    let proposal = match Proposal::parse(&name, json) {
        Ok(proposal) => proposal,
        Err(Objection { code, reason, detail }) => {
            let detail = format!("{detail:.500}");
            tracing::info!("a proposal was refused: {}", Inert(&detail));
            return (
                Proposed {
                    detail: Some(detail),
                    ..refused(name, Failure::new(code, Sent::No).because(reason))
                },
                false,
            );
        }
    };
    let digest = Some(proposal.digest());
    match submit_proposal(proposal, false, policy, state) {
        Ok((ProposalStatus::Refused, _)) => {
            (refused(name, Failure::new(Code::Busy, Sent::No).because("proposals")), false)
        }
        Ok((status, is_new)) => (Proposed { name, digest, status, error: None, detail: None }, is_new),
        Err(error) => {
            tracing::error!("a proposal cannot be saved: {error}");
            (refused(name, Failure::new(Code::Internal, Sent::No)), false)
        }
    }
}

/// Adds `proposal` to the proposals that wait for review. Nothing is added if the name is revoked, or if the
/// approved connection already has this content.
///
/// Returns the proposal's status, and whether the proposal is newly pending.
pub fn submit_proposal(
    proposal: Proposal,
    imported: bool,
    policy: &Policy,
    state: &StateDir,
) -> Result<(ProposalStatus, bool), StateError> {
    Proposals::update(state, |proposals| match policy.connection_state(proposal.name()) {
        Some(ConnectionState::Revoked) => (ProposalStatus::Revoked, false),
        Some(ConnectionState::Approved(connection)) if connection.grants_proposal(&proposal.digest()) => {
            // The sender has returned to the approved content, so the sender's pending change is obsolete.
            if proposals.get(proposal.name()).is_some_and(|change| change.imported == imported) {
                proposals.remove(proposal.name(), None);
            }
            (ProposalStatus::Approved, false)
        }
        _ => match proposals.add(proposal, imported) {
            AddOutcome::New => (ProposalStatus::Pending, true),
            AddOutcome::Known => (ProposalStatus::Pending, false),
            AddOutcome::Rejected => (ProposalStatus::Rejected, false),
            AddOutcome::Full => (ProposalStatus::Refused, false),
        },
    })
}

fn refused(name: String, error: Failure) -> Proposed {
    Proposed { name, digest: None, status: ProposalStatus::Refused, error: Some(error), detail: None }
}

fn respond(link: &Link, proposed: Proposed) {
    if let Ok(frame) = AgentRecord::Proposed(proposed).encode(&[]) {
        link.send(Outgoing { frame, memory: None });
    }
}
