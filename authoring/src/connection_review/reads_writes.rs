//! The part of a review that says what can be read and written, and who approves the writes.

use legate_allowlist::Method;

use super::actions::{full_description, summary};
use super::groups::{MAX_UNGROUPED, Named, group};
use super::{Review, destinations, list, protocols};
use legate_policy::{Action, Class, Connection, Scope};

impl Review {
    pub(super) fn note_reads(&mut self, connection: &Connection) {
        let destinations = destination_with_additions(connection);
        self.reads.extend(connection.protocol.iter().flat_map(protocols::describe));
        if connection.takes_raw_http {
            self.reads.extend(
                requests(&connection.scope, usually_reads).map(|requests| format!("Any {requests}.")),
            );
        }
        let read_entries = connection.classify.iter().filter(|entry| entry.class == Class::Read);
        for (number, requests) in (1..)
            .zip(read_entries.filter_map(|entry| requests(&entry.scope, |method| !usually_reads(method))))
        {
            let statement =
                format!("{requests} at {destinations} counts as a read, and runs with no approval.");
            let statement = self.confirm("read", &number.to_string(), statement);
            self.reads.push(statement);
        }
        let reading =
            Vec::from_iter(connection.actions.iter().filter(|(_, action)| action.class == Class::Read));
        let lines = self.describe_all(connection, &reading);
        self.reads.extend(lines);
        for (name, action) in reading {
            if !usually_reads(action.method) && action.operation.is_none() {
                let statement = format!(
                    "`{name}`, a {}, at {destinations} counts as a read, and runs with no approval.",
                    full_description(action)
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
        let lines = self.describe_all(connection, &Vec::from_iter(writing));
        self.writes.extend(lines);
        if self.writes.is_empty() {
            self.writes.push("Nothing.".into());
            let idle = connection
                .standing()
                .iter()
                .map(|standing| format!("A standing approval stays in the file: {standing}."));
            return self.writes.extend(idle);
        }
        self.writes.extend(connection.standing().iter().map(|standing| match standing.has_expired() {
            true => format!("This standing approval has expired: {standing}."),
            false => unattended(standing),
        }));
        let rest = if connection.standing().iter().all(legate_policy::StandingApproval::has_expired) {
            "Each write"
        } else {
            "Each other write"
        };
        self.writes.push(match &connection.confirm {
            None => format!(
                "{rest} is refused, until you add a standing approval or `unapproved_writes = \"ask\"`."
            ),
            Some(settings) if settings.approvers.is_empty() => format!("{rest} waits for an admin here."),
            Some(settings) => {
                format!(
                    "{rest} waits for an admin here, or for {}.",
                    list(settings.approvers.iter().map(legate_policy::Approver::name))
                )
            }
        });
    }

    /// Corrects the line about `standing`, once it is known that no write that it covers would be admitted.
    pub fn note_idle_approval(&mut self, standing: &legate_policy::StandingApproval) {
        for line in self.writes.iter_mut().filter(|line| **line == unattended(standing)) {
            *line = format!(
                "This standing approval lets nothing run, because no such write is admitted: {standing}."
            );
        }
    }

    /// A protocol's actions share one path, so they are never grouped.
    fn describe_all(&mut self, connection: &Connection, actions: &[Named<'_>]) -> Vec<String> {
        let each = actions.iter().map(|(name, action)| describe(name, action));
        if actions.len() <= MAX_UNGROUPED || connection.protocol.is_some() {
            return each.collect();
        }
        self.grouped_actions.extend(each);
        group(actions.into()).iter().map(ToString::to_string).collect()
    }

    /// Asks for confirmation of each action that a standing approval could cover. The approval matches only a
    /// name or a method, and a proposal can change what the action does.
    pub(super) fn note_unattended(&mut self, connection: &Connection) {
        let is_reversible = |(_, action): &(_, &Action)| action.class == Class::WriteReversible;
        let raw = connection.takes_raw_http.then_some(None);
        for call in connection.actions.iter().filter(is_reversible).map(Some).chain(raw) {
            if connection.standing().iter().any(|standing| standing.may_cover(call)) {
                let (name, what) = describe_call(call);
                let statement = format!(
                    "{what} can run at {} with nobody asked, under a standing approval.",
                    destination_with_additions(connection)
                );
                self.confirm("standing", name, statement);
            }
        }
    }
}

fn unattended(standing: &legate_policy::StandingApproval) -> String {
    format!("Runs with nobody asked: {standing}.")
}

fn requests(scope: &Scope, is_meant: impl Fn(Method) -> bool) -> Option<String> {
    let methods = scope.methods.as_deref().unwrap_or(&Method::ALL).iter().filter(|&&method| is_meant(method));
    let paths = scope.paths.as_ref().map_or_else(|| "any path".into(), list);
    Some(list(methods)).filter(|methods| !methods.is_empty()).map(|methods| format!("{methods} on {paths}"))
}

pub(crate) fn usually_reads(method: Method) -> bool {
    matches!(method, Method::Get | Method::Head)
}

/// Describes where requests go. It includes the added query and content type, which can change what a request
/// does.
fn destination_with_additions(connection: &Connection) -> String {
    let credential = &connection.credential;
    let query =
        credential.query.iter().map(|(key, template)| format!("{key}={:?}", credential.spell(template)));
    let fixed = list(query.chain(credential.content_type().map(|kind| format!("the type {kind:?}"))));
    if fixed.is_empty() {
        destinations(connection)
    } else {
        format!("{} (with {fixed})", destinations(connection))
    }
}

/// Returns the confirmation name and the description of an action. `None` stands for raw requests.
pub(super) fn describe_call<'a>(action: Option<(&'a String, &Action)>) -> (&'a str, String) {
    action.map_or(("raw-http", "A raw request".into()), |(name, action)| {
        (name, format!("`{name}`, a {},", full_description(action)))
    })
}

/// The description comes last and in quotes, so that it cannot pass for the review's own words.
fn describe(name: &str, action: &Action) -> String {
    format!(
        "`{name}`: {} ({}{}{}{}), described as {:?}",
        summary(action),
        action.class.as_str(),
        action.input_schema()["properties"]
            .as_object()
            .map(|named| format!("; takes {:?}", Vec::from_iter(named.keys())))
            .unwrap_or_default(),
        if action.has_plain_placement() { String::new() } else { action.placement.to_string() },
        defaults(action),
        action.description
    )
}

/// A default is sent although no caller chose it.
fn defaults(action: &Action) -> String {
    let schema = action.input_schema();
    let properties = schema["properties"].as_object().into_iter().flatten();
    properties
        .filter_map(|(name, schema)| Some(format!(", {name:?} is {} by default", schema.get("default")?)))
        .collect()
}
