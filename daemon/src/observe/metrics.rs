//! Prometheus metrics. Every label value comes from the admin's files or from a fixed list, never from the
//! platform.

use std::collections::BTreeMap;
use std::sync::Arc;

use legate_state::JobFacts;
use parking_lot::Mutex;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use crate::status::{DeviceStatus, Status};

const DURATION_BUCKETS: [f64; 11] = [0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 120.0];

type Labels<const N: usize> = [(&'static str, String); N];

/// The metrics that are updated when a job ends. All other metrics are read from the status at each scrape.
pub(crate) struct Metrics {
    jobs: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram>,
    /// Handles to the series in `jobs` and `durations`, by connection, so that a job need not build their labels.
    job_series: Mutex<BTreeMap<String, JobSeries>>,
    hook_messages: Family<Labels<2>, Counter>,
    redactions: Counter,
    pub(super) spans_dropped: Counter,
    pub(crate) notifications_failed: Counter,
}

#[derive(Default)]
struct JobSeries {
    outcomes: BTreeMap<&'static str, Counter>,
    durations: Option<Histogram>,
}

impl Metrics {
    pub(crate) fn new() -> Arc<Self> {
        let durations = Family::new_with_constructor((|| Histogram::new(DURATION_BUCKETS)) as fn() -> _);
        Arc::new(Self {
            jobs: Family::default(),
            durations,
            job_series: Mutex::default(),
            hook_messages: Family::default(),
            redactions: Counter::default(),
            spans_dropped: Counter::default(),
            notifications_failed: Counter::default(),
        })
    }

    /// Counts a finished job. `connection` is empty unless the job named a connection that has a file.
    pub(crate) fn count(&self, connection: &str, facts: &JobFacts) {
        let (outcome, mut by_connection) = (facts.outcome.unwrap_or_default(), self.job_series.lock());
        let series = match by_connection.get_mut(connection) {
            Some(series) => series,
            None => by_connection.entry(connection.into()).or_default(),
        };
        let label = || ("connection", connection.to_owned());
        let new_counter = || self.jobs.get_or_create_owned(&[label(), ("outcome", outcome.into())]);
        series.outcomes.entry(outcome).or_insert_with(new_counter).inc();
        if let Some(ms) = facts.duration_ms {
            series
                .durations
                .get_or_insert_with(|| self.durations.get_or_create_owned(&[label()]))
                .observe(ms / 1000.0);
        }
        self.redactions.inc_by(facts.redactions.unwrap_or(0));
    }

    /// Counts a message to the hook listener. `hook` is empty unless the sender may use that hook.
    pub(crate) fn count_hook_message(&self, hook: &str, outcome: &str) {
        self.hook_messages.get_or_create(&[("hook", hook.into()), ("outcome", outcome.into())]).inc();
    }

    pub(crate) fn render(&self, status: &Status) -> String {
        let mut registry = Registry::with_prefix("legate");
        registry.register("jobs", "Jobs that have ended", self.jobs.clone());
        registry.register(
            "job_duration_seconds",
            "The time from a job's arrival to its result",
            self.durations.clone(),
        );
        registry.register("hook_messages", "Messages to hooks", self.hook_messages.clone());
        registry.register("redactions", "Redactions made in responses", self.redactions.clone());
        registry.register("spans_dropped", "Spans that could not be exported", self.spans_dropped.clone());
        registry.register(
            "notifications_failed",
            "Attempts to send a notification that failed",
            self.notifications_failed.clone(),
        );
        registry.register(
            "link_failures",
            "Links that ended or could not be made",
            ConstCounter::new(status.link.failures),
        );
        registry.register(
            "build",
            "The version, and the digest of the policy",
            Info::new([("version", status.version.clone()), ("policy", status.policy.digest.clone())]),
        );

        let devices =
            |is: fn(&DeviceStatus) -> bool| status.devices.iter().filter(|device| is(device)).count();
        for (name, help, value) in [
            (
                "link_up",
                "Whether there is a link that the platform has accepted",
                status.link.connected.into(),
            ),
            ("link_revoked", "Whether the platform has revoked this agent", status.link.revoked.into()),
            ("paused", "Whether writes are paused", status.paused.into()),
            ("reads_paused", "Whether reads are paused too", status.reads_paused.into()),
            (
                "audit_failing",
                "Whether the audit log cannot be written",
                status.audit.failure.is_some().into(),
            ),
            (
                "audit_evidence_bytes",
                "The size of the archived evidence",
                status.audit.evidence_bytes as usize,
            ),
            (
                "audit_evidence_limit_bytes",
                "The size at which writes are refused",
                status.audit.evidence_limit_bytes as usize,
            ),
            ("writes_waiting", "Writes that wait for a person", status.jobs.waiting),
            ("draining", "Whether the agent is stopping", status.jobs.draining.into()),
            ("jobs_running", "Jobs that have no result yet", status.jobs.running),
            ("streams_open", "Running jobs that are open streams", status.jobs.streams),
            ("results_unacknowledged", "Results of writes that wait for an ack", status.jobs.unacknowledged),
            ("memory_free_bytes", "The free part of the memory budget", status.jobs.memory_free),
            (
                "policy_problems",
                "Problems that keep edits on the disk from taking effect",
                status.policy.problems.len(),
            ),
            (
                "restart_needed",
                "Whether agent.toml has changed since the start",
                status.policy.needs_restart.into(),
            ),
            ("connections", "Connections in force", status.connections.len()),
            (
                "devices_unpinned",
                "Devices that wait for their first contact",
                devices(|device| device.pin.is_none()),
            ),
            (
                "devices_mismatched",
                "Devices that last showed a certificate that does not match their pin",
                devices(|device| device.shown.is_some()),
            ),
        ] {
            registry.register(name, help, ConstGauge::new(i64::try_from(value).unwrap_or(i64::MAX)));
        }
        let mut text = String::new();
        encode(&mut text, &registry).ok();
        text
    }
}
