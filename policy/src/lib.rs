//! The admin's files: `agent.toml`, `allowlist.toml` and `connections/*.toml`.
//!
//! They are the whole authority. This crate reads them into types that hold only valid policy, or
//! into [`Problems`] that name the file, the line and the remedy.

mod agent;
pub mod allowlist_file;
pub mod connection;
pub mod device;
pub mod directory;
mod expectation;
mod network;
mod observe;
mod outline;
mod paused;
mod policy;
mod problem;
pub mod reading;
mod reference;
mod replicas;
mod rules;
mod salvage;
mod schema;
mod service_url;
mod stores;
mod template;
pub mod units;

pub use agent::{AgentConfig, ControlPlane, Limits, LinkUrl};
pub use connection::{
    Action, Approver, Asking, Capture, Claim, Class, ClientAuth, Connection, Credential, Endpoint, Evm,
    EvmMethod, Filled, Flow, Grant, JsonTemplate, Login, LoginBody, Mcp, Node, Oauth, Opinion, Pinning,
    Postgres, Protocol, Query, Standing, Tls, Tool, Trust, Write,
};
pub use device::{Device, DeviceAddress, DeviceName, Devices, PinSource};
pub use directory::{ConfigDir, Unsettled};
pub use network::{CaFiles, NetworkConfig};
pub use observe::{AuditConfig, AuditCopy, AuditFailure, Observe};
pub use outline::Outline;
pub use paused::Paused;
pub use policy::Policy;
pub use problem::{Inert, Problem, Problems};
pub use reading::{ConfigPath, List, MAX_FILE_BYTES};
pub use reference::{Location, SecretRef, Selector};
pub use replicas::Replicas;
pub use rules::{Judgement, Rules};
pub use salvage::AgentRestrictions;
pub use schema::FileKind;
pub use service_url::ServiceUrl;
pub use stores::{AwsStore, EnvStore, FileStore, StoreConfig, VaultAuth, VaultStore};
pub use template::{Fact, Helper, Operand, Part, Template};
pub use units::{ByteSize, LongPeriod, Moment, Period, Rate};
