//! A connection in plain words. They come from the file as it would load, never from what a proposal
//! says of itself (LEGATE-SEC-018).

use std::fmt::Display;

use legate_allowlist::{Method, Scheme};
use serde::Serialize;

use super::UNSET;
use crate::connection::Scope;
use crate::{Action, Class, Connection, Policy, SecretRef, Template};

/// What an admin should know before saying yes. Any of it may hold the platform's text.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Review {
    /// Which secret may go where, and what else is sent.
    pub sends: Vec<String>,
    /// What the platform can read.
    pub reads: Vec<String>,
    /// What it can change, and on whose yes.
    pub writes: Vec<String>,
    /// What deserves a second look.
    pub warnings: Vec<String>,
    /// What the admin must agree to one by one.
    pub confirmations: Vec<Confirmation>,
}

/// One thing to agree to.
#[derive(Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Confirmation {
    /// What `--confirm` takes. It is safe in a shell.
    pub id: String,
    /// What is agreed.
    pub statement: String,
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn requests(scope: &Scope, is_meant: impl Fn(Method) -> bool) -> Option<String> {
    let methods = scope.methods.as_deref().unwrap_or(&Method::ALL).iter().filter(|&&method| is_meant(method));
    let paths = scope.paths.as_ref().map_or_else(|| "any path".into(), list);
    Some(list(methods)).filter(|methods| !methods.is_empty()).map(|methods| format!("{methods} on {paths}"))
}

fn usually_reads(method: Method) -> bool {
    matches!(method, Method::Get | Method::Head)
}

fn spell(template: &Template) -> String {
    let parts = template.parts().iter().map(|part| match part {
        crate::Part::Literal(text) => text.clone(),
        crate::Part::Field(name) => format!("{{{{{name}}}}}"),
        crate::Part::BasicCredentials => "{{username}}:{{password}} in base64".into(),
    });
    parts.collect()
}

impl Review {
    /// Of `connection`, among the others of `policy`.
    pub fn of(connection: &Connection, policy: &Policy) -> Self {
        let mut review = Self::default();
        let places = match connection.is_for_devices() {
            true => format!("the devices {}", list(&connection.devices)),
            false => list(&connection.origins),
        };
        review.note_secrets(connection, policy, &places);
        review.note_headers(connection, &places);
        review.note_reads(connection, &places);
        review.note_writes(connection);
        if connection.is_for_devices() {
            let today = list(policy.devices_of(connection).map(|device| &device.name));
            review.sends.push(format!(
                "Those devices are today: {}.",
                if today.is_empty() { "none" } else { &today }
            ));
        }
        let in_the_clear = connection.origins.iter().filter(|origin| origin.scheme() == Scheme::Http);
        review.warnings.extend(
            in_the_clear.map(|origin| format!("{origin} is plain HTTP, so all of it travels in the clear.")),
        );
        review.sends.push(match &connection.consumers {
            Some(consumers) => format!("It is for these users of the platform: {}.", list(consumers)),
            None => "It is for every user of the platform.".into(),
        });
        review.sends.extend(connection.expires.map(|expires| format!("It stops serving at {expires}.")));
        review
    }

    fn confirm(&mut self, kind: &str, name: &str, statement: String) -> String {
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"_-.".contains(c), "_");
        let mut id = format!("{kind}:{name}");
        while self.confirmations.iter().any(|earlier| earlier.id == id) {
            id.push('_');
        }
        self.confirmations.push(Confirmation { id, statement: statement.clone() });
        statement
    }

    fn note_secrets(&mut self, connection: &Connection, policy: &Policy, places: &str) {
        if connection.credential.secrets.is_empty() {
            self.sends.push(format!("No secret is sent. Calls go to {places}."));
        }
        for (field, reference) in &connection.credential.secrets {
            let source = reference.to_string();
            let source =
                if source.starts_with(UNSET) { "a place that you have yet to name" } else { &source };
            let statement = self.confirm(
                "secret",
                field,
                format!("The secret `{field}`, from {source}, may go to {places}."),
            );
            self.sends.push(statement);
            // Another field or version of a secret is as much a reason to look.
            let is_same = |other: &SecretRef| {
                (other.location().store(), other.location().path())
                    == (reference.location().store(), reference.location().path())
            };
            let others = policy.connections().filter(|other| other.name != connection.name);
            for other in others.filter(|other| other.credential.secrets.values().any(is_same)) {
                let theirs = if other.is_for_devices() { list(&other.devices) } else { list(&other.origins) };
                self.warnings.push(format!(
                    "{source} is already bound to {theirs}, by the connection `{}`.",
                    other.name
                ));
            }
        }
    }

    fn note_headers(&mut self, connection: &Connection, places: &str) {
        let credential = &connection.credential;
        let has_secret =
            |template: &Template| template.fields().any(|field| credential.secrets.contains_key(field));
        for (name, template) in &credential.headers {
            let statement = format!("Each request has the header {name}: {:?}.", spell(template));
            let is_usual = ["accept", "content-type"].contains(&name.as_str())
                || (has_secret(template) && ["authorization", "x-api-key"].contains(&name.as_str()));
            let statement =
                if is_usual { statement } else { self.confirm("header", name.as_str(), statement) };
            self.sends.push(statement);
        }
        for (key, template) in &credential.query {
            self.sends.push(format!("Each request has the query key {key}={:?}.", spell(template)));
            if has_secret(template) {
                self.warnings
                    .push(format!("A secret goes in the query as {key}, where servers tend to log it."));
            }
        }
        self.sends.extend(
            credential.values.iter().map(|(field, text)| format!("The field `{field}` is {text:?}.")),
        );
        for name in &connection.request_headers {
            let statement = format!("The platform may set the header {name} on requests to {places}.");
            let statement = self.confirm("header", name.as_str(), statement);
            self.sends.push(statement);
        }
        if !connection.response_headers.is_empty() {
            self.reads
                .push(format!("It also sees the response headers {}.", list(&connection.response_headers)));
        }
    }

    fn note_reads(&mut self, connection: &Connection, places: &str) {
        if connection.takes_raw_http {
            self.reads.extend(
                requests(&connection.scope, usually_reads).map(|requests| format!("Any {requests}.")),
            );
        }
        let milder = connection.classify.iter().filter(|entry| entry.class == Class::Read);
        for (number, requests) in
            (1..).zip(milder.filter_map(|entry| requests(&entry.scope, |method| !usually_reads(method))))
        {
            let statement = format!("{requests} at {places} counts as a read, and runs with no approval.");
            let statement = self.confirm("read", &number.to_string(), statement);
            self.reads.push(statement);
        }
        for (name, action) in connection.actions.iter().filter(|(_, action)| action.class == Class::Read) {
            self.reads.push(describe(name, action));
            if !usually_reads(action.method) {
                let Action { method, path, .. } = action;
                let statement = format!(
                    "`{name}`, a {method} of {path} at {places} with the input {}, counts as a read, and runs with no approval.",
                    action.input_schema()
                );
                self.confirm("read", name, statement);
            }
        }
    }

    fn note_writes(&mut self, connection: &Connection) {
        if connection.takes_raw_http {
            self.writes.extend(
                requests(&connection.scope, |method| !usually_reads(method))
                    .map(|requests| format!("Any {requests}.")),
            );
        }
        for entry in connection.classify.iter().filter(|entry| entry.class != Class::Read) {
            self.writes.extend(
                requests(&entry.scope, |_| true)
                    .map(|requests| format!("{requests} is {}.", entry.class.as_str())),
            );
        }
        let writing = connection.actions.iter().filter(|(_, action)| action.class != Class::Read);
        self.writes.extend(writing.map(|(name, action)| describe(name, action)));
        if self.writes.is_empty() {
            self.writes.push("Nothing.".into());
            let idle = connection
                .standing()
                .iter()
                .map(|standing| format!("A standing approval stays in the file: {standing}."));
            return self.writes.extend(idle);
        }
        self.writes.extend(
            connection.standing().iter().map(|standing| format!("Runs with nobody asked: {standing}.")),
        );
        let rest = if connection.standing().is_empty() { "Each write" } else { "Each other write" };
        self.writes.push(match &connection.asking {
            None => format!(
                "{rest} is refused, until you add a standing approval or `unapproved_writes = \"ask\"`."
            ),
            Some(asking) if asking.approvers.is_empty() => format!("{rest} waits for an admin here."),
            Some(asking) => {
                format!(
                    "{rest} waits for an admin here, or for {}.",
                    list(asking.approvers.iter().map(crate::Approver::name))
                )
            }
        });
    }
}

/// The description comes last and in quotes, so that it cannot pass for the review's own words.
fn describe(name: &str, action: &Action) -> String {
    format!(
        "`{name}`: {} {} ({}), described as {:?}",
        action.method,
        action.path,
        action.class.as_str(),
        action.description
    )
}
