//! Exports spans to an OTLP/HTTP collector. If the collector is slow or offline, spans are dropped and jobs
//! are not affected.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, ensure};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Request};
use legate_dial::{Dialer, ServiceClient};
use legate_policy::{AgentConfig, ConfigPath};
use legate_protocol::Job;
use legate_state::JobFacts;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::Notify;

use super::{Metrics, span};

const QUEUE_SIZE: usize = 2048;
const BATCH_SIZE: usize = 512;
const INTERVAL: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(10);
const PATH: &str = "/v1/traces";

pub(crate) struct Traces {
    url: String,
    headers_file: Option<ConfigPath>,
    client: ServiceClient,
    resource: Resource,
    queue: Mutex<VecDeque<Span>>,
    batch_ready: Notify,
    is_failing: AtomicBool,
    metrics: Arc<Metrics>,
}

impl Traces {
    pub(crate) fn new(
        config: &AgentConfig,
        dialer: &Dialer,
        instance: &str,
        metrics: Arc<Metrics>,
    ) -> Option<Arc<Self>> {
        let endpoint = config.observe.otlp_endpoint.as_ref()?.as_str();
        let attributes = [
            ("service.name", "legate"),
            ("service.version", env!("CARGO_PKG_VERSION")),
            ("service.instance.id", instance),
            ("legate.agent", &config.id),
        ];
        let attributes = attributes.map(|(key, value)| span::text(key, value)).into();
        Some(Arc::new(Self {
            url: [endpoint.strip_suffix(PATH).unwrap_or(endpoint), PATH].concat(),
            headers_file: config.observe.otlp_headers_file.clone(),
            client: ServiceClient::new(dialer.clone()),
            resource: Resource { attributes, ..Resource::default() },
            queue: Mutex::default(),
            batch_ready: Notify::new(),
            is_failing: false.into(),
            metrics,
        }))
    }

    pub(crate) fn record(&self, connection: &str, job: &Job, facts: &JobFacts) {
        let Some(span) = span::of(connection, job, facts) else { return };
        let mut queue = self.queue.lock();
        if queue.len() >= QUEUE_SIZE {
            self.metrics.spans_dropped.inc();
            return;
        }
        queue.push_back(span);
        if queue.len() == BATCH_SIZE {
            self.batch_ready.notify_one();
        }
    }

    pub(crate) async fn export_loop(&self) {
        loop {
            tokio::time::timeout(INTERVAL, self.batch_ready.notified()).await.ok();
            self.flush().await;
        }
    }

    /// Sends every queued span.
    pub(crate) async fn flush(&self) {
        while let Some(batch) = self.next_batch() {
            let count = batch.len() as u64;
            let sent = self.send(batch).await;
            let was_failing = self.is_failing.swap(sent.is_err(), Ordering::Relaxed);
            if let Err(error) = sent {
                self.metrics.spans_dropped.inc_by(count);
                if !was_failing {
                    tracing::warn!(
                        "spans are being dropped: {error:#}; check `otlp_endpoint` under [observe]"
                    );
                }
            }
        }
    }

    fn next_batch(&self) -> Option<Vec<Span>> {
        let mut queue = self.queue.lock();
        let count = queue.len().min(BATCH_SIZE);
        (count > 0).then(|| queue.drain(..count).collect())
    }

    async fn send(&self, spans: Vec<Span>) -> anyhow::Result<()> {
        let scope = Some(InstrumentationScope { name: "legate".into(), ..InstrumentationScope::default() });
        let resource_spans = vec![ResourceSpans {
            resource: Some(self.resource.clone()),
            scope_spans: vec![ScopeSpans { scope, spans, ..ScopeSpans::default() }],
            ..ResourceSpans::default()
        }];
        let body = ExportTraceServiceRequest { resource_spans }.encode_to_vec();
        let mut request =
            Request::post(&self.url).header(CONTENT_TYPE, "application/x-protobuf").body(body.into())?;
        request.headers_mut().extend(self.headers().await?);
        let status = self.client.send(request, TIMEOUT).await?.status();
        ensure!(status.is_success(), "the collector responded with HTTP {}", status.as_u16());
        Ok(())
    }

    async fn headers(&self) -> anyhow::Result<HeaderMap> {
        let Some(file) = &self.headers_file else { return Ok(HeaderMap::new()) };
        let text = legate_dial::read_small_file(file).await?;
        let parse = |line: &[u8]| {
            let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
            let mut value = HeaderValue::from_bytes(value[1..].trim_ascii()).ok()?;
            value.set_sensitive(true);
            Some((HeaderName::from_bytes(name.trim_ascii()).ok()?, value))
        };
        let lines = text.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
        lines
            .map(parse)
            .collect::<Option<_>>()
            .with_context(|| format!("each line of {} must be `Name: value`", file.display()))
    }
}
