//! What `legate doctor` found.

use std::fmt::Display;

use serde::Serialize;
use serde_json::json;

use crate::cli::output;

/// In the order that they are reported, which is the order that they depend on each other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Step {
    Config,
    Dns,
    Proxy,
    Tls,
    Link,
    Clock,
    Store,
    Secret,
    Route,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Status {
    Ok,
    Warn,
    Fail,
    /// An earlier failure keeps it from being tried.
    Skip,
}

#[derive(Serialize)]
pub(super) struct Finding {
    step: Step,
    pub(super) subject: String,
    pub(super) status: Status,
    detail: String,
}

impl Finding {
    pub(super) fn new(step: Step, subject: impl Display, status: Status, detail: impl Display) -> Self {
        Self { step, subject: subject.to_string(), status, detail: detail.to_string() }
    }

    pub(super) fn of(step: Step, subject: impl Display, outcome: Result<impl Display, impl Display>) -> Self {
        match outcome {
            Ok(detail) => Self::new(step, subject, Status::Ok, detail),
            Err(detail) => Self::new(step, subject, Status::Fail, detail),
        }
    }
}

/// Prints the findings, and says whether none is a failure.
pub(super) fn print(mut findings: Vec<Finding>, as_json: bool) -> bool {
    findings.sort_by_key(|finding| finding.step);
    let first_failure = findings.iter().find(|finding| finding.status == Status::Fail);
    if as_json {
        output::json(
            &json!({ "ok": first_failure.is_none(), "first_failure": first_failure, "checks": findings }),
        );
        return first_failure.is_none();
    }
    for Finding { step, subject, status, detail } in &findings {
        output::line(format!("{:<5}{:<8}{subject}: {detail}", word(status), word(step)));
    }
    output::line("");
    match first_failure {
        Some(Finding { subject, detail, .. }) => output::line(format!("Start with {subject}: {detail}")),
        None => output::line("Every step works."),
    }
    first_failure.is_none()
}

fn word(name: impl Serialize) -> String {
    json!(name).as_str().unwrap_or_default().to_owned()
}
