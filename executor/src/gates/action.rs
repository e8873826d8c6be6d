//! Before gate 1: an action becomes a request, which then meets every gate as a raw one would (LEGATE-SEC-004).

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use legate_allowlist::Scheme;
use legate_policy::{Action, Connection, Filled, Policy};
use legate_protocol::{Check, CheckKind, Code, HttpRequest, Lease, MAX_PARSED_BYTES, Task, parsed_size};
use legate_state::JobFacts;

use super::consumer;
use crate::call::Call;
use crate::memory::reserve_memory;
use crate::offload::SerialWorker;
use crate::refusal::Refusal;

const LARGEST_INPUT: usize = 1 << 20;
const LARGEST_MATCHED_INPUT: usize = 32 << 10;
/// Up to this, and with no pattern, checking is quicker than handing it to another thread.
const QUICK_INPUT: usize = 4 << 10;

/// The request that a job stands for.
#[derive(Clone)]
pub(crate) struct JobRequest<'a> {
    pub(crate) call: &'a Call,
    pub(crate) http: Cow<'a, HttpRequest>,
    pub(crate) body: Bytes,
    pub(crate) action: Option<(&'a str, &'a Action)>,
    pub(crate) check: Option<&'a Check>,
    /// Otherwise only the origin of `http` counts: the allowlist is told no method and no path.
    pub(crate) is_http: bool,
}

impl<'a> JobRequest<'a> {
    fn of_check(call: &'a Call, check: &'a Check, action: Option<(&'a str, &'a Action)>) -> Self {
        let http =
            Cow::Owned(HttpRequest { method: "GET".into(), url: check.url().into(), headers: Vec::new() });
        Self {
            call,
            http,
            body: Bytes::new(),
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
    memory: &Lease,
) -> Result<JobRequest<'a>, Refusal> {
    let name = match &call.job.task {
        Task::Http(http) => {
            return Ok(JobRequest {
                call,
                http: Cow::Borrowed(http),
                body: call.body.clone(),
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
    let unnamed = || Refusal::new(Code::InvalidRequest, "connection", "an action needs its connection named");
    let connection = super::connection::by_name(call.job.connection.as_deref().ok_or_else(unnamed)?, policy)?;
    // So that a stranger to the connection learns nothing of its actions.
    consumer::check_consumer(connection, &call.job.consumer)?;
    let is_admin = call.approved_by.is_some();
    let admin_action = connection.protocol.as_ref().and_then(|protocol| protocol.admin_action(name));
    let action = connection.actions.get(name).or(admin_action.filter(|_| is_admin)).ok_or_else(|| {
        let detail = format!("connections/{}.toml has no action `{name:.64}`", connection.name);
        Refusal::new(Code::OutsideConnection, "action", detail)
    })?;
    let largest = if action.patterns() > 0 { LARGEST_MATCHED_INPUT } else { LARGEST_INPUT };
    let largest = largest.min(connection.max_request_bytes);
    if call.body.len() > largest {
        return Err(Refusal::new(
            Code::SizeExceeded,
            "request",
            format!("`{name}` takes {largest} bytes of input"),
        ));
    }

    let Filled { url, body } = if !action.is_costly_to_check() && call.body.len() <= QUICK_INPUT {
        fill(action, &call.body).map_err(|why| bad_input(name, &why))?
    } else {
        fill_aside(connection.clone(), name, call.body.clone(), memory.sibling()).await?
    };
    if let Some(check) = &action.check {
        return Ok(JobRequest::of_check(call, check, Some((name, action))));
    }
    let names = ["accept"].into_iter().chain((!body.is_empty()).then_some("content-type"));
    let is_left_to_us = |name: &&str| connection.credential.headers.iter().all(|(set, _)| set != name);
    let headers = names.filter(is_left_to_us).map(|name| (name.into(), "application/json".into())).collect();
    let http = Cow::Owned(HttpRequest { method: action.method.to_string(), url, headers });
    let is_http = connection.protocol.is_none()
        || connection.origins.iter().all(|origin| origin.scheme() != Scheme::Tcp);
    Ok(JobRequest { call, http, body: body.into(), action: Some((name, action)), check: None, is_http })
}

fn fill(action: &Action, body: &[u8]) -> Result<Filled, String> {
    let input = legate_protocol::parse_unambiguous(if body.is_empty() { b"{}" } else { body });
    let input = input.ok_or("its input must be JSON, with no key repeated or reserved")?;
    if !legate_protocol::keeps_every_digit(body) {
        return Err("a number in its input has more digits than can be kept; pass it as a string".into());
    }
    action.fill(input)
}

/// Apart from the work on answers, which a costly input must not hold up.
async fn fill_aside(
    connection: Arc<Connection>,
    name: &str,
    body: Bytes,
    mut room: Lease,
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
            reserve_memory(size, &mut room)?;
            let action = connection.actions.get(&name).ok_or_else(|| bad_input(&name, UNCHECKED))?;
            fill(action, &body).map_err(|why| bad_input(&name, &why))
        }
    });
    filling.await.map_err(|_| bad_input(name, UNCHECKED))?
}

fn bad_input(action: &str, why: &str) -> Refusal {
    Refusal::new(Code::InvalidRequest, "input", format!("`{action}`: {why}"))
}
