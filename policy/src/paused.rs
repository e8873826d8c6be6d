//! `paused` in `agent.toml`: the kill switch that holds for every replica (LEGATE-SEC-005).

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::toml_reader::Json;

/// Which jobs are stopped. A later variant stops more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Paused {
    /// `paused = false`: no job is stopped.
    #[default]
    Nothing,
    /// `paused = true`: writes are stopped.
    Writes,
    /// `paused = "all"`: reads and writes are stopped.
    All,
}

impl Paused {
    pub(crate) fn from_json(value: &Value) -> Option<Self> {
        let text = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_lowercase());
        match text.as_str() {
            "false" => Some(Self::Nothing),
            "true" => Some(Self::Writes),
            "all" => Some(Self::All),
            _ => None,
        }
    }
}

impl Serialize for Paused {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Nothing => serializer.serialize_bool(false),
            Self::Writes => serializer.serialize_bool(true),
            Self::All => serializer.serialize_str("all"),
        }
    }
}

impl<'de> Deserialize<'de> for Paused {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_json(&Json::deserialize(deserializer)?.0)
            .ok_or_else(|| D::Error::custom("write true to stop writes, \"all\" to stop reads too, or false"))
    }
}

impl JsonSchema for Paused {
    fn schema_name() -> Cow<'static, str> {
        "Paused".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "enum": [false, true, "all"] })
    }
}
