//! The part of a review that says what can be read and written, and on whose yes.

use legate_allowlist::Method;

use super::{Review, list, places};
use legate_policy::connection::Scope;
use legate_policy::{Action, Class, Connection};

impl Review {
    pub(super) fn note_reads(&mut self, connection: &Connection) {
        let places = destination(connection);
        self.reads.extend(connection.remarks.iter().cloned());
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
            if !usually_reads(action.method) && action.does.is_none() {
                let statement = format!(
                    "`{name}`, a {}, at {places} counts as a read, and runs with no approval.",
                    action.shape()
                );
                self.confirm("read", name, statement);
            }
        }
    }

    pub(super) fn note_writes(&mut self, connection: &Connection) {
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
                    list(asking.approvers.iter().map(legate_policy::Approver::name))
                )
            }
        });
    }

    /// A standing approval knows an action only by name or method, and a proposal says what those do.
    pub(super) fn note_unattended(&mut self, connection: &Connection) {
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
}

fn requests(scope: &Scope, is_meant: impl Fn(Method) -> bool) -> Option<String> {
    let methods = scope.methods.as_deref().unwrap_or(&Method::ALL).iter().filter(|&&method| is_meant(method));
    let paths = scope.paths.as_ref().map_or_else(|| "any path".into(), list);
    Some(list(methods)).filter(|methods| !methods.is_empty()).map(|methods| format!("{methods} on {paths}"))
}

pub(super) fn usually_reads(method: Method) -> bool {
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

/// An action, or raw requests.
pub(super) fn way_of<'a>(action: Option<(&'a String, &Action)>) -> (&'a str, String) {
    action.map_or(("raw-http", "A raw request".into()), |(name, action)| {
        (name, format!("`{name}`, a {},", action.shape()))
    })
}

/// The description comes last and in quotes, so that it cannot pass for the review's own words.
fn describe(name: &str, action: &Action) -> String {
    format!(
        "`{name}`: {} ({}{}), described as {:?}",
        action.in_words(),
        action.class.as_str(),
        action.input_schema()["properties"]
            .as_object()
            .map(|named| format!("; takes {:?}", Vec::from_iter(named.keys())))
            .unwrap_or_default(),
        action.description
    )
}
