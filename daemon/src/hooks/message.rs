//! Takes one message through the checks of its hook, and relays it (LEGATE-SEC-031).

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use legate_executor::{Alert, SerialWorker};
use legate_policy::{Hook, Inert, NotifyEvent, Paused};
use legate_protocol::{HookEvent, JobId, MAX_EVENT_BYTES, ReceiptStatus, Reservation};
use legate_redact::{Format, Redacted, Redactor, ResponseFilter, Withheld};
use legate_state::Retention;
use serde::Serialize;
use tokio::sync::SemaphorePermit;

use super::rejection::Rejection;
use super::verify::{Verified, plain_word, verify};
use super::{Listener, Sender};
use crate::agent::Agent;

const RETRY_DELAY: Duration = Duration::from_secs(10);
/// A body is held as it arrived, and again while it is filtered.
const COPIES_OF_A_BODY: usize = 3;

pub(super) struct Message<'a> {
    listener: &'a Listener,
    agent: &'a Agent,
    sender: &'a Sender,
    facts: Facts,
}

/// The keys of the message's audit lines.
#[derive(Serialize)]
struct Facts {
    hook: Option<String>,
    address: IpAddr,
    /// The message's id, once its sender is verified.
    id: Option<String>,
    kind: Option<String>,
    /// The length of the body that leaves.
    bytes: Option<usize>,
    outcome: &'static str,
    reason: Option<&'static str>,
}

impl<'a> Message<'a> {
    pub(super) fn new(listener: &'a Listener, agent: &'a Agent, sender: &'a Sender) -> Self {
        let facts = Facts {
            hook: None,
            address: sender.address,
            id: None,
            kind: None,
            bytes: None,
            outcome: "relayed",
            reason: None,
        };
        Self { listener, agent, sender, facts }
    }

    pub(super) async fn respond(mut self, request: Request<Incoming>) -> Response<String> {
        let (status, text, wait) = match self.relay(request).await {
            Ok(text) => (StatusCode::OK, text, None),
            Err(rejection) => {
                let (status, reason, text) = rejection.describe();
                self.note_rejection(&rejection, reason, text).await;
                let wait = match rejection {
                    Rejection::Limit(wait) => Some(wait),
                    Rejection::Unavailable(..) => Some(RETRY_DELAY),
                    _ => None,
                };
                (status, text, wait)
            }
        };
        self.agent
            .metrics
            .count_hook_message(self.facts.hook.as_deref().unwrap_or_default(), self.facts.outcome);
        let mut response = Response::new(format!("{text}\n"));
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        response.headers_mut().extend(wait.map(|wait| (RETRY_AFTER, (wait.as_secs() + 1).into())));
        response
    }

    /// No part of the message is used before its sender is verified.
    async fn relay(&mut self, request: Request<Incoming>) -> Result<&'static str, Rejection> {
        let (head, body) = request.into_parts();
        let hook = self.find_hook(head.uri.path()).ok_or(Rejection::Unknown)?;
        self.facts.hook = Some(hook.name.clone());
        if head.method != Method::POST {
            return Err(Rejection::Method);
        }
        let (body, unverified) = self.read(body, &hook).await?;
        let services = self.agent.executor.services();
        let references = [(String::new(), hook.secret.clone())].into();
        let secrets = services.stores.resolve(&references, Instant::now()).await;
        let secrets = secrets.map_err(|error| Rejection::unavailable("secret", error))?;
        let secret = secrets.first().map(|(_, secret)| secret.expose().trim_ascii()).unwrap_or_default();
        let Verified { message_id, kind } = verify(&hook, secret, &head.headers, &body)?;
        (self.facts.id, self.facts.kind) = (Some(message_id.clone()), kind.clone());

        let memory =
            self.agent.dispatcher.reserve(COPIES_OF_A_BODY * body.len()).ok_or_else(out_of_memory)?;
        drop(unverified);

        self.count(&hook)?;
        let is_listed = |events: &Vec<String>| {
            events.iter().any(|listed| kind.as_ref().is_some_and(|kind| listed.eq_ignore_ascii_case(kind)))
        };
        if !hook.events.as_ref().is_none_or(is_listed) {
            self.facts.outcome = "dropped";
            return self.audit().await.map(|()| "dropped, because the hook's `events` do not list this kind");
        }
        let content_type = head
            .headers
            .get(CONTENT_TYPE)
            .and_then(|value| plain_word(value.to_str().ok()?.split(';').next()?.trim()));
        let mut redactor = Redactor::default();
        redactor.add(secret);
        let body = self.filter(body, &head.headers, &hook, redactor, memory.sibling()).await?;
        self.check_still_open(&hook)?;
        self.facts.bytes = Some(body.as_bytes().len());
        self.audit().await?;

        let (id, consumers) = (JobId::random(), hook.consumers.clone());
        let event = HookEvent { id, hook: hook.name.clone(), message_id, kind, content_type, consumers };
        let (reason, detail) = match self.agent.dispatcher.relay(event, &body).await {
            Some(ReceiptStatus::Stored) => return Ok("relayed"),
            Some(ReceiptStatus::Duplicate) => return Ok("the platform already has this event"),
            Some(ReceiptStatus::Unwanted) => (
                "unwanted",
                "no consumer is set up for this hook; ask the platform to create a webhook for it, and check `consumers`",
            ),
            Some(ReceiptStatus::Unauthenticated) => {
                ("unauthenticated", "the link is not authenticated; ask the platform for a new token")
            }
            Some(ReceiptStatus::Busy) => ("busy", "the control plane cannot store the event now"),
            None => (
                "no_receipt",
                "the control plane sent no receipt in time; check the link, and that its release takes events",
            ),
        };
        Err(Rejection::unavailable(reason, detail))
    }

    fn find_hook(&self, path: &str) -> Option<Arc<Hook>> {
        let name = path.strip_prefix("/hooks/")?.trim_end_matches('/');
        self.agent.executor.policy().hook(name).filter(|hook| hook.admits(self.facts.address)).cloned()
    }

    /// Returns the body, and its share of the room for bodies that are not yet verified.
    async fn read(
        &self,
        body: Incoming,
        hook: &Hook,
    ) -> Result<(Vec<u8>, [SemaphorePermit<'a>; 2]), Rejection> {
        if body.size_hint().lower() > hook.max_bytes as u64 {
            return Err(Rejection::TooLarge);
        }
        let (listener, sender) = (self.listener, self.sender);
        let take = |length: usize| {
            let length = u32::try_from(length).unwrap_or(u32::MAX);
            match (
                listener.unverified_bytes.try_acquire_many(length),
                sender.unverified_bytes.try_acquire_many(length),
            ) {
                (Ok(of_all), Ok(of_address)) => Ok([of_all, of_address]),
                _ => Err(Rejection::unavailable("busy", "too many large messages are arriving at once")),
            }
        };
        let (mut body, mut bytes, mut held) = (Limited::new(body, hook.max_bytes), Vec::new(), take(0)?);
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| {
                if error.is::<LengthLimitError>() { Rejection::TooLarge } else { Rejection::Incomplete }
            })?;
            let data = frame.data_ref().map_or(&[][..], |data| data);
            held.iter_mut().zip(take(data.len())?).for_each(|(held, more)| held.merge(more));
            bytes.extend_from_slice(data);
        }
        Ok((bytes, held))
    }

    /// Only verified messages count, so that a forger cannot use up the limit.
    fn count(&self, hook: &Hook) -> Result<(), Rejection> {
        let taken = self.listener.counters.take(
            hook.name.clone(),
            hook.limit.calls,
            hook.limit.window.0,
            Instant::now(),
        );
        taken.map_err(|wait| {
            let (subject, details) = (format!("hooks/{}", hook.name), vec![("limit", "limit".into())]);
            (self.agent.executor.services().alert)(Alert {
                event: NotifyEvent::LimitReached,
                subject,
                details,
            });
            Rejection::Limit(wait)
        })
    }

    /// Applies the hook's filters, and removes its secret, which some senders repeat in the body.
    async fn filter(
        &self,
        body: Vec<u8>,
        headers: &HeaderMap,
        hook: &Hook,
        redactor: Redactor,
        memory: Reservation,
    ) -> Result<Redacted, Rejection> {
        static HOOKS: SerialWorker = SerialWorker::new("hooks");
        if headers.get_all(CONTENT_ENCODING).iter().any(|coding| coding != "identity") {
            return Err(Rejection::Compressed);
        }
        let (keys, format) =
            (&self.agent.executor.services().label_keys, legate_executor::filter_format(headers));
        let key = match hook.filters.iter().any(|filter| filter.rule.masks_values()) {
            true => keys.masks.clone().map_err(|why| Rejection::unavailable("label_key", why))?,
            false => keys.addresses,
        };
        let rules = hook.filters.iter().map(|filter| filter.rule.clone()).collect();
        let filter = ResponseFilter { rules, key, address_key: None, removals: None };
        // An event is one message, and not a stream of them.
        let format = if format == Format::Events { Format::OtherText } else { format };
        match HOOKS.run(move || filter.apply(body, format, &redactor, MAX_EVENT_BYTES, memory)).await {
            Ok(Ok(body)) => Ok(body),
            Ok(Err(Withheld::OutOfMemory)) | Err(_) => Err(out_of_memory()),
            Ok(Err(Withheld::TooLarge)) => Err(Rejection::TooLargeOnceFiltered),
            Ok(Err(_)) => Err(Rejection::Unfilterable),
        }
    }

    /// The message may have taken a while to arrive.
    fn check_still_open(&self, hook: &Hook) -> Result<(), Rejection> {
        let (executor, (link, jobs)) = (&self.agent.executor, self.agent.dispatcher.status());
        let (reason, detail) = if executor.policy().hook(&hook.name).is_none_or(|now| **now != *hook) {
            ("policy", "the hook's file changed while the message arrived")
        } else if executor.kill_switch().paused() == Paused::All {
            ("paused", "the agent is paused")
        } else if jobs.draining {
            ("draining", "the agent is stopping")
        } else if !link.connected {
            ("no_link", "the agent has no link to the control plane")
        } else {
            return Ok(());
        };
        Err(Rejection::unavailable(reason, detail))
    }

    async fn audit(&self) -> Result<(), Rejection> {
        let written =
            self.agent.executor.services().audit.note_as(Retention::Routine, "hook", &self.facts).await;
        written.map_err(|error| Rejection::unavailable("audit", error))
    }

    async fn note_rejection(&mut self, rejection: &Rejection, reason: &'static str, text: &str) {
        let has_left = self.facts.bytes.take().is_some();
        (self.facts.outcome, self.facts.reason) =
            (if has_left { "unconfirmed" } else { "refused" }, Some(reason));
        if has_left || self.listener.may_log_refusal() {
            let detail = if let Rejection::Unavailable(_, detail) = rejection { detail } else { text };
            let Facts { hook, address, .. } = &self.facts;
            tracing::warn!(hook = hook.as_deref(), %address, "a message was not accepted: {}", Inert(detail));
            self.audit().await.ok();
        }
    }
}

fn out_of_memory() -> Rejection {
    Rejection::unavailable(
        "memory",
        "the memory budget is used up; raise `memory` under [limits] if this recurs",
    )
}
