//! What all jobs share: the policy in force, the limits, the caches and the pool of sockets.

use std::sync::Arc;

use legate_egress::Pool;
use legate_policy::Policy;
use tokio::sync::watch;

use crate::approvals::ApprovalQueue;
use crate::auth::{PreparedCredentials, TokenCache};
use crate::byte_limits::ByteLimits;
use crate::concurrency::ConcurrencyLimits;
use crate::header_hints::HeaderHints;
use crate::kill_switch::KillSwitch;
use crate::leak_warnings::LeakWarnings;
use crate::rate_limits::RateLimits;
use crate::response_memory::MemoryQueues;
use crate::services::Services;
use crate::stream_limits::StreamLimits;

pub(crate) struct Resources {
    /// The agent's id.
    pub(crate) agent: String,
    pub(crate) policy: watch::Sender<Arc<Policy>>,
    pub(crate) kill_switch: KillSwitch,
    pub(crate) approvals: ApprovalQueue,
    pub(crate) services: Arc<Services>,
    pub(crate) tokens: TokenCache,
    pub(crate) prepared_credentials: PreparedCredentials,
    pub(crate) rate_limits: RateLimits,
    pub(crate) byte_limits: ByteLimits,
    pub(crate) concurrency: ConcurrencyLimits,
    pub(crate) memory_queues: MemoryQueues,
    pub(crate) streams: StreamLimits,
    pub(crate) pool: Arc<Pool>,
    pub(crate) leak_warnings: LeakWarnings,
    pub(crate) header_hints: HeaderHints,
}

impl Resources {
    /// The policy in force.
    pub(crate) fn policy(&self) -> Arc<Policy> {
        self.policy.borrow().clone()
    }
}
