//! Before gate 1: turns an action into a request. That request then goes through every gate, as a raw request does
//! (LEGATE-SEC-004).

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use legate_allowlist::Scheme;
use legate_policy::{Action, Connection, Filled, Policy};
use legate_protocol::{
    Check, CheckKind, Code, HttpRequest, MAX_PARSED_BYTES, Reservation, Task, parsed_size,
};
use legate_state::JobFacts;

use super::consumer;
use crate::call::Call;
use crate::memory::reserve_memory;
use crate::offload::SerialWorker;
use crate::refusal::Refusal;

const MAX_INPUT_BYTES: usize = 1 << 20;
const MAX_PATTERN_INPUT_BYTES: usize = 32 << 10;
/// For an input up to this size with no pattern to match, validating it is quicker than handing it to another thread.
const LIGHT_INPUT_BYTES: usize = 4 << 10;

/// The request that a job wants to make.
#[derive(Clone)]
pub(crate) struct JobRequest<'a> {
    pub(crate) call: &'a Call,
    pub(crate) http: Cow<'a, HttpRequest>,
    pub(crate) body: Bytes,
    /// Whether the body is still to come in pieces. `body` is then empty.
    pub(crate) has_unread_upload: bool,
    pub(crate) action: Option<(&'a str, &'a Action)>,
    pub(crate) check: Option<&'a Check>,
    /// Whether the request is HTTP. If not, only the origin in `http` counts, and the allowlist sees no method or
    /// path.
    pub(crate) is_http: bool,
}

impl<'a> JobRequest<'a> {
    pub(crate) fn consumer(&self) -> &'a str {
        &self.call.job.consumer
    }

    /// Whether a redirect is returned, with `Location` and `Link` reduced to paths. Only a raw request may ask for that.
    pub(crate) fn has_relative_links(&self) -> bool {
        self.call.job.task.http().is_some()
            && self.call.streaming().is_some_and(|streaming| streaming.options.relative_links)
    }

    fn of_check(call: &'a Call, check: &'a Check, action: Option<(&'a str, &'a Action)>) -> Self {
        let http =
            Cow::Owned(HttpRequest { method: "GET".into(), url: check.url().into(), headers: Vec::new() });
        Self {
            call,
            http,
            body: Bytes::new(),
            has_unread_upload: false,
            action,
            check: Some(check),
            is_http: check.kind == CheckKind::Http,
        }
    }
}

pub(crate) async fn build_request<'a>(
    call: &'a Call,
    policy: &'a Policy,
    facts: &mut JobFacts,
    memory: &Reservation,
) -> Result<JobRequest<'a>, Refusal> {
    let name = match &call.job.task {
        Task::Http(http) => {
            return Ok(JobRequest {
                call,
                http: Cow::Borrowed(http),
                body: call.body.clone(),
                has_unread_upload: call.uploading().is_some(),
                action: None,
                check: None,
                is_http: true,
            });
        }
        Task::Check(check) => {
            check.validate().map_err(|why| Refusal::new(Code::InvalidRequest, "check", why))?;
            return Ok(JobRequest::of_check(call, check, None));
        }
        Task::Action { name } => name,
    };
    facts.action = Some(format!("{name:.128}"));
    let unnamed =
        || Refusal::new(Code::InvalidRequest, "connection", "a job for an action must name its connection");
    let connection = super::connection::by_name(call.job.connection.as_deref().ok_or_else(unnamed)?, policy)?;
    // The consumer is checked first, so that one that may not use the connection learns nothing about its actions.
    consumer::check_consumer(connection, &call.job.consumer)?;
    let is_admin = call.approved_by.is_some();
    let admin_action = connection.protocol.as_ref().and_then(|protocol| protocol.admin_action(name));
    let action = connection.actions.get(name).or(admin_action.filter(|_| is_admin)).ok_or_else(|| {
        let detail = format!("connections/{}.toml has no action `{name:.64}`", connection.name);
        Refusal::new(Code::OutsideConnection, "action", detail)
    })?;
    let max_bytes = if action.patterns() > 0 { MAX_PATTERN_INPUT_BYTES } else { MAX_INPUT_BYTES };
    let max_bytes = max_bytes.min(connection.max_request_bytes);
    if call.body.len() > max_bytes {
        return Err(Refusal::new(
            Code::SizeExceeded,
            "request",
            format!("`{name}` takes at most {max_bytes} bytes of input"),
        ));
    }

    let Filled { url, mut headers, body } =
        if !action.is_costly_to_check() && call.body.len() <= LIGHT_INPUT_BYTES {
            fill(action, &call.body).map_err(|why| bad_input(name, &why))?
        } else {
            fill_on_worker(connection.clone(), name, call.body.clone(), memory.sibling()).await?
        };
    if let Some(check) = &action.check {
        return Ok(JobRequest::of_check(call, check, Some((name, action))));
    }
    headers.retain(|(name, _)| connection.credential.headers.iter().all(|(set, _)| set != name.as_str()));
    let http = Cow::Owned(HttpRequest { method: action.method.to_string(), url, headers });
    let is_http = connection.protocol.is_none()
        || connection.origins.iter().all(|origin| origin.scheme() != Scheme::Tcp);
    Ok(JobRequest {
        call,
        http,
        body: body.into(),
        has_unread_upload: false,
        action: Some((name, action)),
        check: None,
        is_http,
    })
}

fn fill(action: &Action, body: &[u8]) -> Result<Filled, String> {
    let input = legate_protocol::parse_unambiguous(if body.is_empty() { b"{}" } else { body });
    let input = input.ok_or("its input must be JSON, with no key repeated or reserved")?;
    if !legate_protocol::keeps_every_digit(body) {
        return Err("a number in its input has more digits than can be kept; pass it as a string".into());
    }
    action.fill(input)
}

/// Validates the input on a thread of its own, so that a costly input cannot delay the work on responses.
async fn fill_on_worker(
    connection: Arc<Connection>,
    name: &str,
    body: Bytes,
    mut memory: Reservation,
) -> Result<Filled, Refusal> {
    const UNCHECKED: &str = "its input could not be checked";
    static INPUTS: SerialWorker = SerialWorker::new("inputs");
    let filling = INPUTS.run({
        let name = name.to_owned();
        move || {
            let size = parsed_size(&body);
            if size > MAX_PARSED_BYTES {
                let detail =
                    format!("`{name}`: its input has too many objects and items to be checked; send less");
                return Err(Refusal::new(Code::SizeExceeded, "structure", detail));
            }
            reserve_memory(size, &mut memory)?;
            let action = connection.actions.get(&name).ok_or_else(|| bad_input(&name, UNCHECKED))?;
            fill(action, &body).map_err(|why| bad_input(&name, &why))
        }
    });
    filling.await.map_err(|_| bad_input(name, UNCHECKED))?
}

fn bad_input(action: &str, why: &str) -> Refusal {
    let refusal = Refusal::new(Code::InvalidRequest, "input", format!("`{action}`: {why}"));
    Refusal { failure: refusal.failure.about_input(&refusal.detail), ..refusal }
}
