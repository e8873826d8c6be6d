//! What the agent exports for monitoring: metrics, traces and a copy of the audit log.

mod audit_copy;
mod metrics;
mod span;
mod traces;

pub(crate) use audit_copy::AuditCopier;
pub(crate) use metrics::Metrics;
pub(crate) use traces::Traces;
