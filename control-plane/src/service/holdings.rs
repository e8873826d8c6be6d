//! All that one consumer holds: its tools, and whether they add up to a way of leaking data (LEGATE-SEC-023).

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::store::{Action, Approval, Connection, Fault, Grant, Order, Owned, SendsOut, Webhook};

/// The property of a tool's input that picks one of a connection's several devices.
pub(crate) const DEVICE: &str = "_device";

pub(crate) struct Holdings {
    grants: Vec<Grant>,
    connections: BTreeMap<String, Connection>,
    /// One whose events it is told of.
    webhook: Option<String>,
}

/// One granted action.
#[derive(Clone, Copy)]
pub(crate) struct Held<'a> {
    pub(crate) grant: &'a Grant,
    pub(crate) connection: &'a Connection,
    pub(crate) action: &'a Action,
}

/// A granted action, as a consumer sees it.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Tool {
    /// The connection's name, two underscores, and the action's.
    pub(crate) name: String,
    pub(crate) description: String,
    /// `read`, `write_reversible` or `write_irreversible`.
    pub(crate) class: String,
    pub(crate) input_schema: Map<String, Value>,
    /// When its grant ends.
    pub(crate) expires_at: Timestamp,
}

impl Holdings {
    pub(crate) fn of(consumer: &str, owned: &Owned<'_>) -> Result<Self, Fault> {
        let (mut grants, now) = (owned.find::<Grant>("consumer", consumer)?, Timestamp::now());
        grants.retain(|grant| grant.expires_at > now);
        let mut connections = BTreeMap::new();
        for grant in &grants {
            if !connections.contains_key(&grant.connection) {
                connections.extend(
                    owned
                        .get::<Connection>(&grant.connection)?
                        .map(|connection| (connection.id.clone(), connection)),
                );
            }
        }
        let webhooks =
            owned.page::<Webhook>(&[], Order::OldestFirst, None, crate::limits::ACCOUNT_WEBHOOKS)?;
        let webhook =
            webhooks.into_iter().find(|webhook| webhook.consumers.iter().any(|told| told == consumer));
        Ok(Self { grants, connections, webhook: webhook.map(|webhook| webhook.name) })
    }

    fn all(&self) -> impl Iterator<Item = Held<'_>> {
        let each =
            self.grants.iter().filter_map(|grant| Some((grant, self.connections.get(&grant.connection)?)));
        each.flat_map(|(grant, connection)| {
            grant.actions.iter().filter_map(move |name| {
                Some(Held { grant, connection, action: connection.offer.action(name)? })
            })
        })
    }

    /// By the tool's name, under the grant that lasts longest.
    pub(crate) fn by_name(&self) -> BTreeMap<String, Held<'_>> {
        let mut all: Vec<_> = self.all().collect();
        all.sort_by_key(|held| held.grant.expires_at);
        all.into_iter().map(|held| (held.tool_name(), held)).collect()
    }

    /// Those that could run now.
    pub(crate) fn tools(&self) -> Vec<Tool> {
        let leaks = self.leak().is_some();
        let is_off = |held: &Held<'_>| {
            held.connection.paused
                || held.connection.offer.status != Approval::Approved
                || held.action.changed
                || leaks && held.sends_out()
        };
        self.by_name().into_values().filter(|held| !is_off(held)).map(Held::tool).collect()
    }

    /// It has private data and a way out, so any untrusted input would complete the three.
    pub(crate) fn must_hear_no_stranger(&self) -> bool {
        self.all().any(|held| held.is_private()) && self.all().any(|held| held.sends_out())
    }

    /// In words, how it has untrusted input, private data and a way out with no approval, if it has all three.
    pub(crate) fn leak(&self) -> Option<String> {
        let first = |is: fn(&Held<'_>) -> bool| self.all().find(is).map(|held| held.tool_name());
        let webhook = self.webhook.as_ref().map(|name| format!("the webhook {name}"));
        // A check returns a verdict, and nothing that its target wrote.
        let untrusted = webhook
            .or_else(|| first(|held| held.connection.exposure.untrusted_input && !held.action.is_check))?;
        let private = first(|held| held.is_private())?;
        let way_out = first(|held| held.sends_out())?;
        Some(format!(
            "untrusted input from {untrusted}, private data from {private}, and a way to send data out with no approval in {way_out}"
        ))
    }
}

impl Held<'_> {
    /// Models take only these characters in a tool's name.
    fn tool_name(&self) -> String {
        format!(
            "{}__{}",
            self.connection.name,
            self.action.name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
        )
    }

    fn is_private(&self) -> bool {
        self.connection.exposure.private_data && !self.action.is_check
    }

    pub(crate) fn sends_out(&self) -> bool {
        let can_carry = match self.connection.exposure.sends_out {
            SendsOut::Never => false,
            SendsOut::Writes => !self.action.is_read(),
            SendsOut::All => !self.action.is_check,
        };
        can_carry && self.action.unattended
    }

    fn tool(self) -> Tool {
        let mut schema = Value::from(self.action.input.clone());
        if let devices @ [_, _, ..] = &self.connection.offer.devices[..] {
            let mut properties = schema["properties"].as_object().cloned().unwrap_or_default();
            properties.insert(DEVICE.into(), json!({ "type": "string", "enum": Vec::from_iter(devices.iter().map(|device| &device.name)) }));
            let required =
                schema["required"].as_array().into_iter().flatten().cloned().chain([DEVICE.into()]).collect();
            (schema["properties"], schema["required"]) = (properties.into(), required);
        }
        Tool {
            name: self.tool_name(),
            description: self.action.description.clone(),
            class: self.action.class.clone(),
            input_schema: if let Value::Object(schema) = schema { schema } else { Map::new() },
            expires_at: self.grant.expires_at,
        }
    }
}
