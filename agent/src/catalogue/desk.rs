//! Where the platform's proposals come in. All that it can do is add to a bounded list (LEGATE-SEC-018).

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::catalogue::{Proposals, Staging};
use legate_authoring::{Objection, Proposal};
use legate_control_client::{Link, Outgoing};
use legate_executor::Lane;
use legate_policy::{Grant, Inert, Policy};
use legate_protocol::{AgentRecord, Code, Failure, ProposalStatus, Propose, Proposed, Sent};
use legate_state::{Counters, Retention, StateDir, StateError};
use serde_json::json;
use tokio::sync::mpsc;

use crate::daemon::Agent;

const QUEUE: usize = 128;
/// Each can cost a line of the audit record, and is a guess at what a local file says.
const PER_MINUTE: u32 = 128;
/// One byte more than a proposal may have.
const KEPT_BYTES: usize = (64 << 10) + 1;
const LONGEST_NAME: usize = 64;

struct Arrival {
    propose: Propose,
    json: Vec<u8>,
    link: Link,
}

pub(crate) struct Desk {
    inbox: mpsc::Sender<Arrival>,
    arrivals: tokio::sync::Mutex<mpsc::Receiver<Arrival>>,
    recent: Counters,
}

impl Desk {
    pub(crate) fn new() -> Arc<Self> {
        let (inbox, arrivals) = mpsc::channel(QUEUE);
        Arc::new(Self { inbox, arrivals: arrivals.into(), recent: Counters::default() })
    }

    pub(crate) fn receive(&self, mut propose: Propose, json: &[u8], link: &Link) {
        propose.name.truncate(propose.name.floor_char_boundary(LONGEST_NAME));
        let minute = Duration::from_secs(60);
        let room = self.recent.take(String::new(), PER_MINUTE, minute, Instant::now());
        match room.and_then(|()| self.inbox.try_reserve().map_err(|_| minute)) {
            Ok(place) => {
                // Only whether there is an unknown key matters.
                propose.unknown = propose.unknown.keys().take(1).map(|_| Default::default()).collect();
                place.send(Arrival {
                    propose,
                    json: json[..json.len().min(KEPT_BYTES)].into(),
                    link: link.clone(),
                });
            }
            Err(wait) => answer(
                link,
                refused(propose.name, Failure::new(Code::Busy, Sent::No).because("limit").retry_after(wait)),
            ),
        }
    }

    /// One at a time and off the jobs' thread, since each compiles schemas and writes a file.
    pub(crate) async fn serve(&self, agent: &Agent) {
        static PROPOSALS: Lane = Lane::new("proposals");
        let mut arrivals = self.arrivals.lock().await;
        while let Some(Arrival { propose, json, link }) = arrivals.recv().await {
            let (policy, state) = (agent.executor.policy(), agent.state.clone());
            let considered = PROPOSALS.run(move || consider(propose, &json, &policy, &state)).await;
            let Ok((proposed, is_new)) = considered else { continue };
            if is_new {
                tracing::info!(
                    "the platform proposes a connection; see `legate connections show {}`",
                    proposed.name
                );
                let facts = json!({ "connection": proposed.name, "digest": proposed.digest });
                if let Err(error) =
                    agent.executor.services().audit.note_as(Retention::Attempt, "proposal", &facts).await
                {
                    tracing::error!("a proposal is missing from the audit record: {error}");
                }
            }
            agent.reloader.news.notify_one();
            answer(&link, proposed);
        }
    }
}

/// Also says whether it is a new one that waits.
fn consider(propose: Propose, json: &[u8], policy: &Policy, state: &StateDir) -> (Proposed, bool) {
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
    match offer(proposal, false, policy, state) {
        Ok((ProposalStatus::Refused, _)) => {
            (refused(name, Failure::new(Code::Busy, Sent::No).because("proposals")), false)
        }
        Ok((status, is_new)) => (Proposed { name, digest, status, error: None, detail: None }, is_new),
        Err(error) => {
            tracing::error!("a proposal cannot be kept: {error}");
            (refused(name, Failure::new(Code::Internal, Sent::No)), false)
        }
    }
}

/// Puts `proposal` up for review, unless its name is revoked or the grant says just that. Returns where
/// it stands, and whether it is a new one that waits.
pub(crate) fn offer(
    proposal: Proposal,
    imported: bool,
    policy: &Policy,
    state: &StateDir,
) -> Result<(ProposalStatus, bool), StateError> {
    Proposals::update(state, |proposals| match policy.grant(proposal.name()) {
        Some(Grant::Revoked) => (ProposalStatus::Revoked, false),
        Some(Grant::Approved(connection)) if connection.grants_proposal(&proposal.digest()) => {
            // The sender has gone back on a change that still waited.
            if proposals.get(proposal.name()).is_some_and(|change| change.imported == imported) {
                proposals.remove(proposal.name(), None);
            }
            (ProposalStatus::Approved, false)
        }
        _ => match proposals.stage(proposal, imported) {
            Staging::New => (ProposalStatus::Pending, true),
            Staging::Known => (ProposalStatus::Pending, false),
            Staging::Rejected => (ProposalStatus::Rejected, false),
            Staging::Full => (ProposalStatus::Refused, false),
        },
    })
}

fn refused(name: String, error: Failure) -> Proposed {
    Proposed { name, digest: None, status: ProposalStatus::Refused, error: Some(error), detail: None }
}

fn answer(link: &Link, proposed: Proposed) {
    if let Ok(frame) = AgentRecord::Proposed(proposed).encode(&[]) {
        link.send(Outgoing { frame, memory: None });
    }
}
