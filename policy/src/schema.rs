//! JSON Schemas of the admin's files, for editors and pipelines. They give the shape; only loading
//! a file judges its values.

use std::borrow::Cow;
use std::net::IpAddr;

use legate_allowlist::{HostPattern, Method, Network, Origin, PathPattern, PortRange, RequestUrl};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use crate::agent::{AgentFile, AgentId};
use crate::allowlist_file::AllowlistFile;
use crate::connection::{ConnectionFile, Forwarded, ProviderName, QuietHours, Returned};
use crate::device::DevicePattern;
use crate::observe::Listen;
use crate::reading::{At, Text, Word};
use crate::stores::StorePattern;
use crate::{
    Approver, AuditCopy, AuditFailure, ByteSize, CaFiles, ConfigPath, DeviceAddress, DeviceName, LinkUrl,
    List, LongPeriod, Moment, Period, PinSource, Rate, SecretRef, ServiceUrl, Template,
};

/// One of the three kinds of file.
#[derive(Clone, Copy, Debug)]
pub enum FileKind {
    /// `agent.toml`.
    Agent,
    /// `allowlist.toml`.
    Allowlist,
    /// `connections/NAME.toml`.
    Connection,
}

impl FileKind {
    /// Its schema, in draft 7, which is what TOML editors read.
    pub fn schema(self) -> Value {
        let mut generator = SchemaSettings::draft07().into_generator();
        let (mut schema, title) = match self {
            Self::Agent => (generator.into_root_schema_for::<AgentFile>(), "agent.toml"),
            Self::Allowlist => (generator.into_root_schema_for::<AllowlistFile>(), "allowlist.toml"),
            Self::Connection => {
                let tables = crate::Protocol::table_schemas(&mut generator);
                let mut schema = generator.into_root_schema_for::<ConnectionFile>();
                let properties = schema.get_mut("properties").and_then(Value::as_object_mut);
                properties.into_iter().for_each(|keys| {
                    keys.extend(tables.iter().map(|(name, table)| (name.to_string(), table.clone().into())))
                });
                (schema, "connections/NAME.toml")
            }
        };
        schema.insert("title".into(), format!("Legate's {title}").into());
        schema.to_value()
    }
}

/// The items of a `JsonSchema` that is written as another type is.
macro_rules! same_as {
    ($other:ty) => {
        fn inline_schema() -> bool {
            true
        }

        fn schema_name() -> std::borrow::Cow<'static, str> {
            <$other as schemars::JsonSchema>::schema_name()
        }

        fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
            generator.subschema_for::<$other>()
        }
    };
}
pub(crate) use same_as;

impl<T: JsonSchema> JsonSchema for At<T> {
    same_as!(T);
}

impl JsonSchema for CaFiles {
    same_as!(OneOrMore<ConfigPath, 0>);
}

impl<T: JsonSchema> JsonSchema for List<T> {
    same_as!(OneOrMore<T, 1>);
}

/// A list of at least so many, for which one value may stand.
struct OneOrMore<T, const LEAST: usize>(T);

impl<T: JsonSchema, const LEAST: usize> JsonSchema for OneOrMore<T, LEAST> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("{LEAST}_or_more_{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let item = generator.subschema_for::<T>();
        json_schema!({ "anyOf": [{ "type": "array", "items": item, "minItems": LEAST }, item] })
    }
}

/// Describes each type that is read from text, and says whether a number may stand for it.
macro_rules! spellings {
    ($($type:ty => $name:literal, $json_type:tt, $description:literal;)*) => {$(
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                $name.into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "type": json!($json_type), "description": $description })
            }
        }
    )*};
}

spellings! {
    Text<AgentId> => "AgentId", "string", "Letters, digits, dashes, dots and underscores";
    Text<DeviceName> => "DeviceName", "string", "A device's name, such as idrac-7";
    Text<Forwarded> => "RequestHeader", "string", "A header's name";
    Text<HostPattern> => "Host", "string", "A name, such as grafana.corp.example or *.corp.example";
    Text<IpAddr> => "Address", "string", "An IP address";
    Text<legate_dial::NoProxy> => "NoProxy", "string", "A name, a network or *";
    Text<legate_dial::ProxyUrl> => "Proxy", "string", "Such as http://proxy.corp.example:3128";
    Text<legate_protocol::PublicKey> => "PublicKey", "string", "ed25519: and 32 bytes in base64";
    Text<Method> => "Method", "string", "GET, HEAD, POST, PUT, PATCH or DELETE";
    Text<Network> => "Network", "string", "Such as 10.20.0.0/16, 10.0.0.5 or 10.0.0.5-10.0.0.9";
    Text<Origin> => "Origin", "string", "Scheme, host and port, such as https://grafana.corp.example:3000";
    Text<PathPattern> => "Path", "string", "* is one whole segment, and a final ** is the rest";
    Text<PortRange> => "Ports", ["integer", "string"], "Such as 443 or \"9090-9099\"";
    Text<RequestUrl> => "Url", "string", "A whole URL";
    Text<Returned> => "ResponseHeader", "string", "A header's name";
    Text<Word> => "Name", "string", "One name";
    Text<ProviderName> => "Provider", "string", "What it is a connection to, in printable ASCII";
    Approver => "Approver", "string", "The line of an SSH public key";
    QuietHours => "QuietHours", "string", "Such as 22:00-07:00 Europe/Berlin";
    AuditCopy => "AuditCopy", "string", "stdout or journal";
    AuditFailure => "AuditFailure", "string", "refuse or serve_reads";
    ByteSize => "Size", ["integer", "string"], "Bytes, or such as \"256KiB\" or \"8MiB\"";
    ConfigPath => "File", "string", "A relative path starts at the config directory";
    DeviceAddress => "DeviceAddress", "string", "An IP address that is not public";
    DevicePattern => "Devices", "string", "A device's name, or such as idrac-*";
    LinkUrl => "LinkUrl", "string", "wss://, or ws:// on loopback";
    Listen => "Listen", "string", "An IP address and a port, such as 127.0.0.1:9464";
    LongPeriod => "LongPeriod", "string", "A number of days, such as 400d";
    Moment => "Moment", "string", "Such as 2027-01-31 or 2027-01-31T18:00:00Z";
    Period => "Period", "string", "Such as 500ms, 30s, 5m, 12h or 7d";
    PinSource => "Pin", "string", "first-use, sha256:HEX or spki-sha256:HEX";
    Rate => "Rate", "string", "Calls in a time, such as 60/1m";
    SecretRef => "SecretReference", "string", "STORE:PATH[?version=V|?stage=S][#FIELD], never the secret itself";
    ServiceUrl => "ServiceUrl", "string", "https://, or http:// on loopback";
    StorePattern => "StorePath", "string", "* is one whole segment, and a final ** is the rest";
    Template => "Template", "string", "Text in which {{field}} stands for that field";
}
