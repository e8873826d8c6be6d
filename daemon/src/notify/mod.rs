//! Tells a person about events, through Slack, Teams or a signed webhook (LEGATE-SEC-030).
//!
//! A job only adds its event to a small table. One background task sends the messages, so a slow or broken receiver
//! delays no job.

mod message;
mod outbox;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use http::Request;
use http::header::CONTENT_TYPE;
use jiff::Timestamp;
use legate_dial::{Dialer, ServiceClient};
use legate_executor::Alert;
use legate_policy::{AgentConfig, Inert, Notify, is_protected_url};
use legate_protocol::webhook;
use legate_resolvers::Stores;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout_at};

use self::message::{Message, Sender};
use self::outbox::Outbox;
use crate::observe::Metrics;

/// Slack accepts about one message a second on each webhook.
const GAP: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Notifier {
    config: Notify,
    sender: Sender,
    client: ServiceClient,
    outbox: Mutex<Outbox>,
    has_news: tokio::sync::Notify,
    metrics: Arc<Metrics>,
}

impl Notifier {
    pub(crate) fn new(
        config: &AgentConfig,
        dialer: &Dialer,
        instance: &str,
        metrics: Arc<Metrics>,
    ) -> Option<Arc<Self>> {
        Some(Arc::new(Self {
            config: config.notify.clone()?,
            sender: Sender { agent: config.id.clone(), instance: instance.into() },
            client: ServiceClient::new(dialer.clone()),
            outbox: Mutex::default(),
            has_news: tokio::sync::Notify::new(),
            metrics,
        }))
    }

    pub(crate) fn add(&self, alert: Alert) {
        if self.config.reports(alert.event) && self.outbox.lock().add(alert, Instant::now()) {
            self.has_news.notify_one();
        }
    }

    pub(crate) async fn send_loop(&self, stores: &Stores) {
        let mut was_failing = false;
        loop {
            let next = self.outbox.lock().take_due(Instant::now());
            let message = match next {
                Ok(message) => message,
                Err(due_at) => {
                    timeout_at(due_at, self.has_news.notified()).await.ok();
                    continue;
                }
            };
            let sent = self.send(&message, stores).await;
            if let Err(error) = &sent {
                self.metrics.notifications_failed.inc();
                if !was_failing {
                    tracing::warn!(
                        "a notification was not delivered: {}; check [notify] in agent.toml",
                        Inert(format!("{error:#}"))
                    );
                }
                self.outbox.lock().put_back(message, Instant::now());
            }
            was_failing = sent.is_err();
            sleep(GAP).await;
        }
    }

    /// No error holds the URL's path or query, which is where a webhook has its secret.
    async fn send(&self, message: &Message, stores: &Stores) -> anyhow::Result<()> {
        let references =
            [("url", Some(&self.config.url)), ("signing_secret", self.config.signing_secret.as_ref())];
        let references = BTreeMap::from_iter(
            references.into_iter().filter_map(|(key, at)| Some((key.to_owned(), at?.clone()))),
        );
        let secrets = BTreeMap::from_iter(stores.resolve(&references, std::time::Instant::now()).await?);
        let text =
            |key| secrets.get(key).and_then(|secret| str::from_utf8(secret.expose()).ok()).map(str::trim);
        let url = text("url").filter(|url| is_protected_url(url));
        let url = url.context("the secret at `url` is not an https:// URL, or an http:// URL on loopback")?;

        let body = message.render(self.config.format, &self.sender).to_string();
        let mut request = Request::post(url).header(CONTENT_TYPE, "application/json");
        if self.config.signing_secret.is_some() {
            let key = text("signing_secret").and_then(webhook::key_of);
            let key =
                key.context("the secret at `signing_secret` is not `whsec_` and 24 to 64 bytes in base64")?;
            let timestamp = Timestamp::now().as_second().to_string();
            request = request
                .header("webhook-signature", webhook::sign(&key, &message.id, &timestamp, body.as_bytes()))
                .header("webhook-id", &message.id)
                .header("webhook-timestamp", timestamp);
        }
        let status = self.client.send(request.body(body.into())?, TIMEOUT).await?.status();
        ensure!(status.is_success(), "the receiver responded with HTTP {}", status.as_u16());
        Ok(())
    }
}
