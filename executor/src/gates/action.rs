//! Before gate 1: an action becomes a request, which then meets every gate as a raw one would (LEGATE-SEC-004).

use std::borrow::Cow;

use bytes::Bytes;
use legate_policy::{Action, Filled, Policy};
use legate_protocol::{Code, HttpRequest, Task};
use legate_state::JobFacts;

use super::{binding, grant};
use crate::Call;
use crate::refusal::Refusal;

/// Parsed, JSON can take thirty times its size.
const LARGEST_INPUT: usize = 1 << 20;

/// The request that a job stands for.
pub(crate) struct Asked<'a> {
    pub(crate) call: &'a Call,
    pub(crate) http: Cow<'a, HttpRequest>,
    pub(crate) body: Bytes,
    pub(crate) action: Option<(&'a str, &'a Action)>,
}

pub(crate) fn expand<'a>(
    call: &'a Call,
    policy: &'a Policy,
    facts: &mut JobFacts,
) -> Result<Asked<'a>, Refusal> {
    let name = match &call.job.task {
        Task::Http(http) => {
            return Ok(Asked { call, http: Cow::Borrowed(http), body: call.body.clone(), action: None });
        }
        Task::Action { name } => name,
    };
    facts.action = Some(format!("{name:.64}"));
    let unnamed = || Refusal::new(Code::InvalidRequest, "connection", "an action needs its connection named");
    let connection = grant::by_name(call.job.connection.as_deref().ok_or_else(unnamed)?, policy)?;
    // So that a stranger to the connection learns nothing of its actions.
    binding::check_consumer(connection, &call.job.consumer)?;
    let action = connection.actions.get(name).ok_or_else(|| {
        let detail = format!("connections/{}.toml has no action `{name:.64}`", connection.name);
        Refusal::new(Code::OutsideConnection, "action", detail)
    })?;
    if call.body.len() > connection.max_request_bytes.min(LARGEST_INPUT) {
        let detail = format!("the input is over 1 MiB, or the `max_request_bytes` of `{}`", connection.name);
        return Err(Refusal::new(Code::SizeExceeded, "request", detail));
    }

    let bad_input = |why: &str| Refusal::new(Code::InvalidRequest, "input", format!("`{name}`: {why}"));
    let input = legate_protocol::parse_unambiguous(if call.body.is_empty() { b"{}" } else { &call.body });
    let input = input.ok_or_else(|| bad_input("its input must be JSON, with no key repeated"))?;
    let Filled { url, body } = action.fill(input).map_err(|why| bad_input(&why))?;
    let names = ["accept"].into_iter().chain((!body.is_empty()).then_some("content-type"));
    let is_left_to_us = |name: &&str| connection.credential.headers.iter().all(|(set, _)| set != name);
    let headers = names.filter(is_left_to_us).map(|name| (name.into(), "application/json".into())).collect();
    let http = Cow::Owned(HttpRequest { method: action.method.to_string(), url, headers });
    Ok(Asked { call, http, body: body.into(), action: Some((name, action)) })
}
