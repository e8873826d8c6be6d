//! JSON Schemas of the config files, for editors, pipelines and the generated reference of config keys.
//!
//! A schema checks only the shape of a file. The values are validated when the file is loaded. The
//! descriptions come from the doc comments of the types that the files are parsed into, so write those
//! comments for an admin.

use std::borrow::Cow;
use std::net::IpAddr;

use legate_allowlist::{HostPattern, Method, Network, Origin, PathPattern, PortRange, RequestUrl};
use legate_redact::{FieldPath, Mask};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use crate::agent::{AgentFile, AgentId};
use crate::allowlist_file::AllowlistFile;
use crate::connection::{ConnectionFile, ProviderName, QuietHours, RequestHeaderName, ResponseHeaderName};
use crate::device::DevicePattern;
use crate::hook::HookFile;
use crate::observe::Listen;
use crate::stores::StorePattern;
use crate::toml_reader::{Text, WithLine, Word, same_as};
use crate::{
    Approver, AuditCopy, AuditFailure, ByteRate, ByteSize, CaFiles, ConfigPath, DeviceAddress, DeviceName,
    LinkUrl, List, LongPeriod, Moment, Period, PinSource, Rate, SecretRef, ServiceUrl, Template,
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
    /// A file in `hooks/`.
    Hook,
}

impl FileKind {
    /// Returns the file's schema in draft 7, which is the draft that TOML editors support.
    pub fn schema(self) -> Value {
        let mut generator = SchemaSettings::draft07().into_generator();
        let (mut schema, title) = match self {
            Self::Agent => {
                let mut schema = generator.into_root_schema_for::<AgentFile>().to_value();
                describe_tag(&mut schema, "Store", "type", "The type of the store.");
                for auth in ["VaultAuth", "AzureAuth", "GcpAuth"] {
                    describe_tag(&mut schema, auth, "method", "The auth method that the agent logs in with.");
                }
                (schema, "agent.toml")
            }
            Self::Allowlist => {
                (generator.into_root_schema_for::<AllowlistFile>().to_value(), "allowlist.toml")
            }
            Self::Hook => (generator.into_root_schema_for::<HookFile>().to_value(), "hooks/NAME.toml"),
            Self::Connection => {
                let tables = crate::Protocol::table_schemas(&mut generator);
                let mut schema = generator.into_root_schema_for::<ConnectionFile>().to_value();
                for (name, table) in tables {
                    let description = format!("The settings that `protocol = \"{name}\"` requires.");
                    schema["properties"][name] = json!({ "allOf": [table], "description": description });
                }
                (schema, "connections/NAME.toml")
            }
        };
        schema["title"] = format!("Legate's {title}").into();
        unwrap_descriptions(&mut schema);
        schema
    }
}

/// Describes the key that selects a variant of an enum. That key is not a field, so it has no doc comment.
fn describe_tag(schema: &mut Value, definition: &str, tag: &str, description: &str) {
    for variant in schema["definitions"][definition]["oneOf"].as_array_mut().into_iter().flatten() {
        variant["properties"][tag]["description"] = description.into();
    }
}

/// Removes the line breaks that descriptions inherit from wrapped doc comments.
fn unwrap_descriptions(schema: &mut Value) {
    match schema {
        Value::Array(items) => items.iter_mut().for_each(unwrap_descriptions),
        Value::Object(keywords) => {
            if let Some(Value::String(text)) = keywords.get_mut("description") {
                *text = Vec::from_iter(text.split_whitespace()).join(" ");
            }
            keywords.values_mut().for_each(unwrap_descriptions);
        }
        _ => {}
    }
}

impl<T: JsonSchema> JsonSchema for WithLine<T> {
    same_as!(T);
}

impl JsonSchema for CaFiles {
    same_as!(OneOrMore<ConfigPath, 0>);
}

impl<T: JsonSchema> JsonSchema for List<T> {
    same_as!(OneOrMore<T, 1>);
}

/// A list of at least `MIN` items. A single value may be written instead of the list.
struct OneOrMore<T, const MIN: usize>(T);

impl<T: JsonSchema, const MIN: usize> JsonSchema for OneOrMore<T, MIN> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("{MIN}_or_more_{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let item = generator.subschema_for::<T>();
        json_schema!({ "anyOf": [{ "type": "array", "items": item, "minItems": MIN }, item] })
    }
}

/// Describes each type that is read from text, and says whether a number may stand for it.
macro_rules! text_schemas {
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

text_schemas! {
    Text<AgentId> => "AgentId", "string", "An id of letters, digits, dashes, dots and underscores.";
    Text<DeviceName> => "DeviceName", "string", "A device's name, such as `idrac-7`.";
    Text<RequestHeaderName> => "RequestHeader", "string", "The name of a request header.";
    Text<FieldPath> => "FieldPath", "string", "A JSONPath query (RFC 9535), such as `$.items[*].id` or `$..date_of_birth`.";
    Text<Mask> => "Mask", "string", "One of `email`, `card`, `iban`, `phone`, `us_ssn` and `credential`.";
    Text<HostPattern> => "Host", "string", "A host name, such as `grafana.corp.example` or `*.corp.example`.";
    Text<IpAddr> => "Address", "string", "An IP address.";
    Text<legate_dial::NoProxy> => "NoProxy", "string", "A host name, a network or `*`.";
    Text<legate_dial::KdcAddress> => "Kdc", "string", "A host, with an optional port, such as `dc1.corp.example` or `dc1.corp.example:88`.";
    Text<legate_dial::Principal> => "Principal", "string", "A Kerberos principal with its realm, such as `legate@CORP.EXAMPLE`.";
    Text<legate_dial::ProxyAuth> => "ProxyAuth", "string", "One of `negotiate`, `ntlm` and `basic`.";
    Text<legate_dial::ServiceName> => "Spn", "string", "A Kerberos service principal name without a realm, such as `HTTP/wiki.corp.example`.";
    Text<legate_dial::ProxyUrl> => "Proxy", "string", "A proxy's URL, such as `http://proxy.corp.example:3128`.";
    Text<legate_protocol::PublicKey> => "PublicKey", "string", "`ed25519:`, followed by 32 bytes in base64.";
    Text<Method> => "Method", "string", "An HTTP method: GET, HEAD, POST, PUT, PATCH or DELETE.";
    Text<Network> => "Network", "string", "A network, such as `10.20.0.0/16`, `10.0.0.5` or `10.0.0.5-10.0.0.9`.";
    Text<Origin> => "Origin", "string", "A scheme, host and port, such as `https://grafana.corp.example:3000`.";
    Text<PathPattern> => "Path", "string", "A path, in which `*` is one whole segment and a final `**` is the rest.";
    Text<PortRange> => "Ports", ["integer", "string"], "A port or a range, such as `443` or `\"9090-9099\"`.";
    Text<RequestUrl> => "Url", "string", "A full URL.";
    Text<ResponseHeaderName> => "ResponseHeader", "string", "The name of a response header.";
    Text<Word> => "Name", "string", "A single name.";
    Text<ProviderName> => "Provider", "string", "The name of a service, in printable ASCII.";
    Approver => "Approver", "string", "An SSH public key, as the whole line of its `.pub` file.";
    QuietHours => "QuietHours", "string", "Two times and a time zone, such as `22:00-07:00 Europe/Berlin`.";
    AuditCopy => "AuditCopy", "string", "Either `stdout` or `journal`.";
    AuditFailure => "AuditFailure", "string", "Either `refuse` or `serve_reads`.";
    ByteRate => "ByteRate", "string", "A size per time window, such as `1GiB/1d` for 1 GiB a day.";
    ByteSize => "Size", ["integer", "string"], "A number of bytes, or a size such as `\"256KiB\"` or `\"8MiB\"`.";
    ConfigPath => "File", "string", "A path on disk. A relative path starts at the config directory.";
    DeviceAddress => "DeviceAddress", "string", "An IP address that is not public.";
    DevicePattern => "Devices", "string", "A device's name, or a prefix followed by `*`, such as `idrac-*`.";
    LinkUrl => "LinkUrl", "string", "A `wss://` URL, or a `ws://` URL on loopback.";
    Listen => "Listen", "string", "An IP address and a port, such as `127.0.0.1:9464`.";
    LongPeriod => "LongPeriod", "string", "A number of days, such as `400d`.";
    Moment => "Moment", "string", "A date, such as `2027-01-31`, or a time with its UTC offset, such as `2027-01-31T18:00:00Z`.";
    Period => "Period", "string", "A duration of up to a year, such as `500ms`, `30s`, `5m`, `12h` or `7d`.";
    PinSource => "Pin", "string", "One of `first-use`, `sha256:HEX` and `spki-sha256:HEX`.";
    Rate => "Rate", "string", "A number of calls (1 to 100,000) per time window, such as `60/1m` for 60 calls a minute.";
    SecretRef => "SecretReference", "string",
        "Where a secret is kept, and never the secret itself. Write `STORE:PATH`, then optionally `?version=V` or \
         `?stage=S`, and then optionally `#FIELD`. An example is `vault:kv/grafana#token`.";
    ServiceUrl => "ServiceUrl", "string", "An `https://` URL, or an `http://` URL on loopback.";
    StorePattern => "StorePath", "string", "A path in a store, in which `*` is one whole segment and a final `**` is the rest.";
    Template => "Template", "string", "Text in which `{{field}}` is replaced by the value of that field.";
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::AgentConfig;
    use crate::toml_reader::Source;

    /// Collects the path and schema of every property and every table.
    fn collect<'a>(schema: &'a Value, path: &str, found: &mut Vec<(String, &'a Value)>) {
        if let Some(properties) = schema["properties"].as_object() {
            found.push((path.into(), schema));
            found.extend(properties.iter().map(|(key, property)| (format!("{path}/{key}"), property)));
        }
        for (key, inner) in schema.as_object().into_iter().flatten() {
            collect(inner, &format!("{path}/{key}"), found);
        }
        schema.as_array().into_iter().flatten().for_each(|inner| collect(inner, path, found));
    }

    #[test]
    fn every_key_and_table_has_a_description_that_fits_in_a_table_cell() {
        for kind in [FileKind::Agent, FileKind::Allowlist, FileKind::Connection] {
            let (schema, mut found) = (kind.schema(), Vec::new());
            collect(&schema, &format!("{kind:?}"), &mut found);
            assert!(found.len() > 20);
            for (path, schema) in found {
                let description = schema["description"].as_str().unwrap_or_default();
                assert!(description.ends_with('.'), "{path} lacks a description");
                assert!(!description.contains(['|', '\n']) && !description.contains("]("), "{path}");
            }
        }
    }

    #[test]
    fn writing_out_the_defaults_of_agent_toml_changes_nothing() {
        let schema = FileKind::Agent.schema();
        let defaults = |table: &Value| -> String {
            let keys = table["properties"].as_object().unwrap().iter();
            keys.filter_map(|(key, property)| Some(format!("{key} = {}\n", property.get("default")?)))
                .collect()
        };
        let load = |text: &str| {
            let config = AgentConfig::parse(&Source::new(Path::new(""), Path::new(""), text.into())).unwrap();
            format!("{:?}", (config.paused, config.limits, config.audit, config.replicas))
        };
        let minimal = "id = 'a'\ncontrol_plane.url = 'wss://a.test'\n\
            control_plane.keys = 'ed25519:A6EHv/POEL4dcN0Y50vAmWfk1jCbpQ1fHdyGZBJVMbg='\n";
        let mut explicit = format!("{minimal}{}", defaults(&schema));
        for (table, name) in [("limits", "Limits"), ("audit", "AuditConfig"), ("replicas", "Replicas")] {
            explicit += &format!("[{table}]\n{}", defaults(&schema["definitions"][name]));
        }
        for line in ["paused = false", "memory = \"192MiB\"", "keep_evidence = \"400d\""] {
            assert!(explicit.contains(line), "{explicit}");
        }
        assert_eq!(load(&explicit), load(minimal));
    }
}
