//! Gate 6: a write has a yes from this side (LEGATE-SEC-005).

use http::header::CONTENT_TYPE;
use legate_policy::{Class, Opinion, Standing, Write};
use legate_protocol::Code;
use legate_state::JobFacts;

use super::network::Routed;
use super::{ask, reads_as};
use crate::context::JobContext;
use crate::refusal::Refusal;
use crate::resources::Resources;

/// The job may be given a credential. Nothing before this touches a store.
pub(crate) struct Permit<'a> {
    routed: Routed<'a>,
    class: Class,
}

reads_as!(Permit.routed: Routed);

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
    routed: Routed<'a>,
    resources: &Resources,
    context: &mut JobContext<'_>,
) -> Result<Permit<'a>, Refusal> {
    let class = classify(&routed, &mut context.facts);
    if class != Class::Read && routed.call.job.failover {
        return Err(Refusal::no_failover());
    }
    if class != Class::Read {
        resources.kill_switch.check_write()?;
        resources.services.audit.admit(true)?;
    }
    let standing = match verdict(&routed, class)? {
        Verdict::Read => return Ok(Permit { routed, class }),
        Verdict::Standing(approvals) => {
            resources.rate_limits.charge_standing(&routed.connection.name, &approvals, &mut context.charges)
        }
        Verdict::Unapproved(refusal) => {
            resources.rate_limits.refund_standing(&mut context.charges);
            Err(refusal)
        }
    };
    context.facts.approval = Some(match (standing, &routed.connection.asking) {
        (Ok(()), _) => "standing".into(),
        (Err(_), Some(asking)) => Box::pin(ask::a_person(&routed, class, asking, resources, context)).await?,
        (Err(refusal), None) => return Err(refusal),
    });
    Ok(Permit { routed, class })
}

pub(crate) fn classify(routed: &Routed<'_>, facts: &mut JobFacts) -> Class {
    let action = routed.action.map(|(_, action)| action);
    let class = match routed.is_http {
        true => routed.connection.class_of(action, routed.method, routed.url.path()),
        false => action.map_or(Class::Read, |action| action.class),
    };
    let class = class.max(routed.least_class());
    facts.class = Some(class.as_str());
    class
}

pub(crate) fn verdict<'a>(routed: &Routed<'a>, class: Class) -> Result<Verdict<'a>, Refusal> {
    let name = &routed.connection.name;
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
    let content_types = routed.asked_headers().iter().filter(|(name, _)| name == CONTENT_TYPE);
    let fixed = routed.connection.credential.content_type();
    let write = Write {
        consumer: &routed.call.job.consumer,
        action: routed.action.map(|(name, _)| name),
        method: routed.method,
        url: &routed.url,
        content_types: match &fixed {
            Some(fixed) => vec![fixed],
            None => content_types.map(|(_, value)| value.to_str().unwrap_or_default()).collect(),
        },
        body: &routed.body,
        now: jiff::Timestamp::now(),
    };
    match routed.connection.opinion_on(&write) {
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
                routed.write_note()
            ),
        ),
    }
}
