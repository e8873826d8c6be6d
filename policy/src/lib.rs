//! The admin's files: `agent.toml`, `allowlist.toml` and `connections/*.toml`.
//!
//! They are the whole authority. This crate reads them into types that hold only valid policy, or
//! into [`Problems`] that name the file, the line and the remedy.

mod agent;
mod allowlist_file;
mod connection;
mod device;
mod directory;
mod edit;
mod network;
mod observe;
mod policy;
mod problem;
mod reading;
mod reference;
mod save;
mod service_url;
mod stores;
mod template;
mod units;

pub use agent::{AgentConfig, ControlPlane, Limits, LinkUrl};
pub use allowlist_file::Rules;
pub use connection::{Class, Connection, Credential, Grant, Standing, Tls};
pub use device::{Device, DeviceAddress, DeviceName, Devices, PinSource};
pub use directory::ConfigDir;
pub use edit::{AllowlistEdit, EntryKind, SaveError, rule_text};
pub use network::{CaFiles, NetworkConfig};
pub use observe::Observe;
pub use policy::Policy;
pub use problem::{Inert, Problem, Problems};
pub use reading::{ConfigPath, List, Row, read_table};
pub use reference::{Location, SecretRef, Selector};
pub use save::save;
pub use service_url::ServiceUrl;
pub use stores::{AwsStore, EnvStore, FileStore, StoreConfig, VaultAuth, VaultStore};
pub use template::{Part, Template};
pub use units::{ByteSize, Period, Rate};
