//! The parts of a running agent, which its background tasks share.

use std::sync::Arc;

use jiff::Timestamp;
use legate_executor::{AlertSink, Executor, Observer};
use legate_policy::{AgentConfig, Paused};
use legate_state::{Journal, StateDir};
use tokio::net::TcpListener;

use crate::dispatch::Dispatcher;
use crate::login::Login;
use crate::notify::Notifier;
use crate::observe::{Metrics, Traces};
use crate::proposals::ProposalInbox;
use crate::reload::{Reloader, Watch};
use crate::replica::Replica;
use crate::sandbox::SandboxStatus;
use crate::setup::Setup;
use crate::status::{DeviceStatus, Status};

pub(crate) struct Agent {
    pub(crate) config: Arc<AgentConfig>,
    pub(crate) started_at: Timestamp,
    pub(crate) executor: Arc<Executor>,
    pub(crate) dispatcher: Dispatcher,
    pub(crate) reloader: Reloader,
    /// The connections that did not fit in the last inventory.
    pub(crate) not_in_inventory: parking_lot::Mutex<Vec<String>>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) state: StateDir,
    pub(crate) inbox: Arc<ProposalInbox>,
    pub(crate) traces: Option<Arc<Traces>>,
    pub(crate) notifier: Option<Arc<Notifier>>,
    pub(crate) sandbox: SandboxStatus,
    pub(crate) replica: Replica,
}

impl Agent {
    pub(crate) fn new(
        setup: Setup,
        watch: Watch,
        state: &StateDir,
        port: Option<&TcpListener>,
        sandbox: SandboxStatus,
    ) -> anyhow::Result<Self> {
        let (config, journal, metrics) =
            (Arc::new(setup.config.clone()), Journal::open(state)?, Metrics::new());
        let traces = Traces::new(&config, &setup.dialer, journal.instance(), metrics.clone());
        let (job_metrics, tracing) = (metrics.clone(), traces.clone());
        let observer: Observer = Box::new(move |connection, job, facts| {
            job_metrics.count(connection, facts);
            tracing.iter().zip(job).for_each(|(traces, job)| traces.record(connection, job, facts));
        });
        let notifier = Notifier::new(&config, &setup.dialer, journal.instance(), metrics.clone());
        let listener = notifier.clone();
        let alert: AlertSink = Arc::new(move |alert| {
            if let Some(notifier) = &listener {
                notifier.add(alert);
            }
        });
        let own_listener = port.map(TcpListener::local_addr).transpose()?;
        let replica = Replica::from_environment(config.replicas)?;
        let executor =
            Arc::new(setup.into_executor(state, journal, replica.share, own_listener, observer, alert)?);
        let reloader =
            Reloader::new(watch, state.clone(), sandbox.writable(), config.clone(), executor.clone());
        let (login, inbox) = (Login::new(&config, state.path()), ProposalInbox::new());
        Ok(Self {
            started_at: Timestamp::now(),
            dispatcher: Dispatcher::new(
                executor.clone(),
                login,
                inbox.clone(),
                reloader.inventory_changed.clone(),
                &config.limits,
            ),
            reloader,
            inbox,
            not_in_inventory: Default::default(),
            state: state.clone(),
            config,
            executor,
            metrics,
            traces,
            notifier,
            sandbox,
            replica,
        })
    }

    pub(crate) fn status(&self) -> Status {
        let (policy, services) = (self.executor.policy(), self.executor.services());
        let (link, jobs) = self.dispatcher.status();
        let (audit, paused) = (services.audit.status(), self.executor.kill_switch().paused());
        Status {
            agent: self.config.id.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            instance: services.journal.instance().into(),
            started_at: self.started_at,
            ready: link.connected && !jobs.draining && !audit.stops_jobs(),
            paused: paused >= Paused::Writes,
            reads_paused: paused == Paused::All,
            replica: self.replica.clone(),
            needs_link: self.executor.connections_to_relink(),
            changed_tools: self.executor.changed_tools(),
            not_in_inventory: self.not_in_inventory.lock().clone(),
            first_use_pins: self.config.first_use_pins,
            link,
            jobs,
            policy: self.reloader.report(),
            sandbox: self.sandbox.clone(),
            audit_head: services.audit.head(),
            audit,
            connections: policy.connections().map(|connection| connection.name.clone()).collect(),
            devices: policy.devices().iter().map(|device| DeviceStatus::of(device, &services.pins)).collect(),
        }
    }
}
