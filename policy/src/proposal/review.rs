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

/// With the query and the content type that it adds, since those can change what a request does.
fn destination(connection: &Connection) -> String {
    let credential = &connection.credential;
    let query =
        credential.query.iter().map(|(key, template)| format!("{key}={:?}", credential.spell(template)));
    let fixed = list(query.chain(credential.content_type().map(|kind| format!("the type {kind:?}"))));
    if fixed.is_empty() { places(connection) } else { format!("{} (with {fixed})", places(connection)) }
}

fn places(connection: &Connection) -> String {
    match connection.is_for_devices() {
        true => format!("the devices {}", list(&connection.devices)),
        false => list(&connection.origins),
    }
}

/// An action, or raw requests.
fn way_of<'a>(action: Option<(&'a String, &Action)>) -> (&'a str, String) {
    action.map_or(("raw-http", "A raw request".into()), |(name, action)| {
        (name, format!("`{name}`, a {},", action.shape()))
    })
}

impl Review {
    /// Of `connection`, among the others of `policy`.
    pub fn of(connection: &Connection, policy: &Policy) -> Self {
        let mut review = Self::default();
        let places = places(connection);
        review.note_secrets(connection, policy, &places);
        review.note_headers(connection, &places);
        review.note_reads(connection, &destination(connection));
        review.note_writes(connection);
        review.note_unattended(connection);
        review.note_milder(connection, connection);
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
        review.sends.extend(connection.limit.map(|limit| format!("It makes at most {limit} calls.")));
        review.sends.extend(
            connection.query_keys.as_ref().map(|keys| format!("A job may use only the query keys {keys:?}.")),
        );
        review.sends.extend(connection.expires.map(|expires| format!("It stops serving at {expires}.")));
        review
    }

    /// The same, where it would replace `granted`. What that allows word for word is not agreed to again.
    pub fn of_change(connection: &Connection, granted: &Connection, policy: &Policy) -> Self {
        let (mut review, agreed) = (Self::of(connection, policy), Self::of(granted, policy).confirmations);
        review.note_milder(connection, granted);
        review.confirmations.retain(|confirmation| !agreed.contains(confirmation));
        review
    }

    /// A standing approval knows an action only by name or method, and a proposal says what those do.
    fn note_unattended(&mut self, connection: &Connection) {
        let is_reversible = |(_, action): &(_, &Action)| action.class == Class::WriteReversible;
        let raw = connection.takes_raw_http.then_some(None);
        for way in connection.actions.iter().filter(is_reversible).map(Some).chain(raw) {
            if connection.standing().iter().any(|standing| standing.may_cover(way)) {
                let (name, what) = way_of(way);
                let statement = format!(
                    "{what} can run at {} with nobody asked, under a standing approval.",
                    destination(connection)
                );
                self.confirm("standing", name, statement);
            }
        }
    }

    /// Finds each way to make a write that `stricter` names, under a milder class than it has there.
    fn note_milder(&mut self, connection: &Connection, stricter: &Connection) {
        for (method, pattern, was) in stricter.named_writes() {
            let own = connection.actions.values().map(|action| &action.pattern);
            for path in own.chain([pattern]).filter_map(|own| own.shared_example(pattern)) {
                for (way, class) in
                    connection.ways_to(method, &path).into_iter().filter(|(_, class)| *class < was)
                {
                    let (name, what) = way_of(way);
                    let statement = format!(
                        "{what} is only {}, though it reaches {method} {pattern}, which is known as {}.",
                        class.as_str(),
                        was.as_str()
                    );
                    if !self.warnings.contains(&statement) {
                        let statement = self.confirm("milder", name, statement);
                        self.warnings.push(statement);
                    }
                }
            }
        }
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
            let statement = format!("The secret `{field}`, from {source}, may go to {places}.");
            let holders = connection
                .credential
                .additions()
                .filter(|(_, template)| template.fields().any(|named| named == field));
            let placement: String = holders.map(|(addition, _)| format!(" It is in {addition}.")).collect();
            self.confirm("secret", field, format!("{statement}{placement}"));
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
            let statement = format!("Each request has the header {name}: {:?}.", credential.spell(template));
            let usual = if has_secret(template) {
                ["authorization", "x-api-key"]
            } else {
                ["accept", "content-type"]
            };
            let is_usual = usual.contains(&name.as_str());
            let statement =
                if is_usual { statement } else { self.confirm("header", name.as_str(), statement) };
            self.sends.push(statement);
        }
        for (key, template) in &credential.query {
            self.sends
                .push(format!("Each request has the query key {key}={:?}.", credential.spell(template)));
            if has_secret(template) {
                self.warnings.push(format!(
                    "A secret goes in the query as {key}, where a server may log it or take it for content."
                ));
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
                let statement = format!(
                    "`{name}`, a {}, at {places} counts as a read, and runs with no approval.",
                    action.shape()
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
        "`{name}`: {} {} ({}{}), described as {:?}",
        action.method,
        action.path,
        action.class.as_str(),
        action.input_schema()["properties"]
            .as_object()
            .map(|named| format!("; takes {:?}", Vec::from_iter(named.keys())))
            .unwrap_or_default(),
        action.description
    )
}
