//! Describes a connection in plain words, for the admin who approves it.
//!
//! The review is derived from the file as it would load, and never from what a proposal says about itself
//! (LEGATE-SEC-018).

pub(crate) mod actions;
pub(crate) mod classes;
mod groups;
mod protocols;
pub(crate) mod reads_writes;
pub(crate) mod sends;
pub(crate) mod widening;

use std::fmt::Display;

use legate_allowlist::Scheme;
use serde::Serialize;

use legate_policy::parse::{DEFAULT_REQUEST_BYTES, DEFAULT_RESPONSE_BYTES};
use legate_policy::{ByteSize, Connection, Policy};

/// What an admin should know before approving a connection. Any line may quote text from the control plane.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Review {
    /// Which secret may go where, and what else is sent.
    pub sends: Vec<String>,
    /// What the platform can read.
    pub reads: Vec<String>,
    /// What the platform can change, and who approves the changes.
    pub writes: Vec<String>,
    /// Each action that `reads` or `writes` has only as part of a group.
    pub grouped_actions: Vec<String>,
    /// What deserves a second look.
    pub warnings: Vec<String>,
    /// What the admin must agree to one by one.
    pub confirmations: Vec<Confirmation>,
}

/// A statement that the admin must confirm.
#[derive(Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Confirmation {
    /// The argument for `--confirm`. It needs no quoting in a shell.
    pub id: String,
    /// The statement that the admin agrees to.
    pub statement: String,
}

pub(crate) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

pub(crate) fn destinations(connection: &Connection) -> String {
    match connection.helper() {
        Some(socket) => format!("the helper at {}", socket.display()),
        None if connection.is_for_devices() => format!("the devices {}", list(&connection.devices)),
        None => list(&connection.origins),
    }
}

impl Review {
    /// Reviews `connection`. The other connections in `policy` are checked for shared secrets.
    pub fn of(connection: &Connection, policy: &Policy) -> Self {
        let mut review = Self::default();
        let destinations = destinations(connection);
        review.note_secrets(connection, policy, &destinations);
        review.note_sign_in(connection);
        if connection.origins.iter().all(|origin| origin.scheme() != Scheme::Tcp)
            || connection.protocol.is_none()
        {
            review.note_headers(connection, &destinations);
        }
        review.note_reads(connection);
        review.note_writes(connection);
        review.note_unattended(connection);
        review.note_lowered_actions(connection, connection);
        if connection.is_for_devices() {
            let today = list(policy.devices_of(connection).map(|device| &device.name));
            review.sends.push(format!(
                "Those devices are today: {}.",
                if today.is_empty() { "none" } else { &today }
            ));
        }
        let in_the_clear = connection
            .origins
            .iter()
            .filter(|origin| origin.scheme() == Scheme::Http && connection.helper().is_none());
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
        if !connection.deny_paths.is_empty() {
            review.sends.push(format!("A job may never use the paths {}.", list(&connection.deny_paths)));
        }
        review.note_raised_limits(connection);
        for (other, exposed) in crate::filter_coverage::bypassed_by(connection, policy) {
            let statement =
                format!("It may return what the filters of `{other}` hide at the same target: {exposed}.");
            let statement = review.confirm("filter", other, statement);
            review.warnings.push(statement);
        }
        review.sends.extend(connection.expires.map(|expires| format!("It stops serving at {expires}.")));
        review
    }

    /// Reviews `connection` as a replacement for `granted`.
    ///
    /// A statement that already holds for `granted` needs no new confirmation. Each way in which `connection`
    /// allows more needs its own confirmation.
    pub fn of_change(connection: &Connection, granted: &Connection, policy: &Policy) -> Self {
        let (mut review, agreed) = (Self::of(connection, policy), Self::of(granted, policy).confirmations);
        review.note_lowered_actions(connection, granted);
        review.confirmations.retain(|confirmation| !agreed.contains(confirmation));
        review.note_widening(connection, granted);
        review
    }

    fn note_raised_limits(&mut self, connection: &Connection) {
        let (request, response) = (connection.max_request_bytes, connection.max_response_bytes);
        if request > DEFAULT_REQUEST_BYTES {
            self.sends.push(format!("A request's body may be as large as {}.", ByteSize(request)));
        }
        if response > DEFAULT_RESPONSE_BYTES {
            self.reads.push(format!("A response may be as large as {}.", ByteSize(response)));
        }
        self.reads.extend(connection.bytes_limit.map(|limit| format!("It returns at most {limit}.")));
        self.reads.extend(connection.filters.iter().map(|filter| format!("A filter applies to {filter}.")));
        self.reads.extend(connection.graphql.iter().map(|graphql| {
            format!("A GraphQL query at {} counts as a read, within [graphql].", list(&graphql.paths))
        }));
        self.reads
            .extend(connection.max_stream_time.map(|time| format!("A stream may stay open for {time}.")));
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
}
