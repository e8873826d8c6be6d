//! Gate 6: a write has a yes from this side (LEGATE-SEC-005).

use http::header::CONTENT_TYPE;
use legate_policy::{Class, Opinion, Standing, Write};
use legate_protocol::Code;
use legate_state::JobFacts;

use super::network::Cleared;
use super::{ask, reads_as};
use crate::Executor;
use crate::pipeline::Trail;
use crate::refusal::Refusal;

/// The job may be given a credential. Nothing before this touches a store.
pub(crate) struct Permit<'a> {
    cleared: Cleared<'a>,
    class: Class,
}

reads_as!(Permit.cleared: Cleared);

impl Permit<'_> {
    pub(crate) fn is_write(&self) -> bool {
        self.class != Class::Read
    }
}

/// What the files say of a request.
pub(crate) enum Verdict<'a> {
    Read,
    /// These standing approvals cover it, if their limits have room.
    Standing(Vec<&'a Standing>),
    /// Only a person can say yes. This is the answer if none is asked.
    Unapproved(Refusal),
}

pub(crate) async fn check<'a>(
    cleared: Cleared<'a>,
    executor: &Executor,
    trail: &mut Trail<'_>,
) -> Result<Permit<'a>, Refusal> {
    let class = classify(&cleared, &mut trail.facts);
    if class != Class::Read && cleared.call.job.failover {
        return Err(Refusal::no_failover());
    }
    if class != Class::Read {
        executor.kill_switch.check_write()?;
        executor.services.audit.admit(true)?;
    }
    let standing = match verdict(&cleared, class)? {
        Verdict::Read => return Ok(Permit { cleared, class }),
        Verdict::Standing(approvals) => {
            executor.limits.charge_standing(&cleared.connection.name, &approvals, &mut trail.charges)
        }
        Verdict::Unapproved(refusal) => {
            executor.limits.refund_standing(&mut trail.charges);
            Err(refusal)
        }
    };
    trail.facts.approval = Some(match (standing, &cleared.connection.asking) {
        (Ok(()), _) => "standing".into(),
        (Err(_), Some(asking)) => Box::pin(ask::a_person(&cleared, class, asking, executor, trail)).await?,
        (Err(refusal), None) => return Err(refusal),
    });
    Ok(Permit { cleared, class })
}

pub(crate) fn classify(cleared: &Cleared<'_>, facts: &mut JobFacts) -> Class {
    let action = cleared.action.map(|(_, action)| action);
    let class = match cleared.is_http {
        true => cleared.connection.class_of(action, cleared.method, cleared.url.path()),
        false => action.map_or(Class::Read, |action| action.class),
    };
    let class = class.max(cleared.least_class());
    facts.class = Some(class.as_str());
    class
}

pub(crate) fn verdict<'a>(cleared: &Cleared<'a>, class: Class) -> Result<Verdict<'a>, Refusal> {
    let name = &cleared.connection.name;
    let unapproved =
        |reason, detail: String| Ok(Verdict::Unapproved(Refusal::new(Code::ConfirmDenied, reason, detail)));
    match class {
        Class::Read => return Ok(Verdict::Read),
        Class::WriteReversible => {}
        Class::WriteIrreversible => {
            let detail = format!(
                "the write is irreversible, so it needs a person; connections/{name}.toml asks one with `unapproved_writes = \"ask\"`"
            );
            return unapproved("irreversible", detail);
        }
    }
    let content_types = cleared.asked_headers().iter().filter(|(name, _)| name == CONTENT_TYPE);
    let fixed = cleared.connection.credential.content_type();
    let write = Write {
        consumer: &cleared.call.job.consumer,
        action: cleared.action.map(|(name, _)| name),
        method: cleared.method,
        url: &cleared.url,
        content_types: match &fixed {
            Some(fixed) => vec![fixed],
            None => content_types.map(|(_, value)| value.to_str().unwrap_or_default()).collect(),
        },
        body: &cleared.body,
        now: jiff::Timestamp::now(),
    };
    match cleared.connection.opinion_on(&write) {
        Opinion::Approved(approvals) => Ok(Verdict::Standing(approvals)),
        Opinion::Contradictory => {
            let detail = format!(
                "its path and its JSON body do not name one `target`, as a standing approval in `{name}` requires"
            );
            Err(Refusal::new(Code::ConfirmDenied, "target", detail))
        }
        Opinion::None => unapproved(
            "unapproved",
            format!(
                "no [[standing]] entry in connections/{name}.toml covers this write; add one if it should run{}",
                cleared.write_note()
            ),
        ),
    }
}
