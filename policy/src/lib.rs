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
mod expectation;
mod import;
mod network;
mod observe;
mod outline;
mod passage;
mod paused;
mod policy;
mod problem;
mod proposal;
mod reading;
mod reference;
mod replicas;
mod review;
mod rules;
mod salvage;
mod save;
mod schema;
mod service_url;
mod stores;
mod template;
mod units;

pub use agent::{AgentConfig, ControlPlane, Limits, LinkUrl};
pub use connection::{
    Action, Approver, Asking, Capture, Class, ClientAuth, Connection, Credential, Endpoint, Evm, EvmMethod,
    Filled, Flow, Grant, JsonTemplate, Login, LoginBody, Mcp, Node, Oauth, Opinion, Pinning, Postgres,
    Protocol, Query, Standing, Tls, Tool, Trust, Write,
};
pub use device::{Device, DeviceAddress, DeviceName, Devices, PinSource};
pub use directory::{ConfigDir, Unsettled};
pub use edit::{
    AllowlistEdit, Answers, ConnectionEdit, Draft, Enrolment, EnrolmentEdit, EntryKind, SaveError, rule_text,
};
pub use import::{Condition, Import, Selected, Selection};
pub use network::{CaFiles, NetworkConfig};
pub use observe::{AuditConfig, AuditCopy, AuditFailure, Observe};
pub use outline::Outline;
pub use passage::Passage;
pub use paused::Paused;
pub use policy::Policy;
pub use problem::{Inert, Problem, Problems};
pub use proposal::{
    Change, Claim, Confirmation, KnownProvider, Objection, Proposal, Review, Terms, read_import,
};
pub use reading::{ConfigPath, List, MAX_FILE_BYTES, Row, read_table};
pub use reference::{Location, SecretRef, Selector};
pub use replicas::Replicas;
pub use rules::{Judgement, Rules};
pub use salvage::AgentRestrictions;
pub use save::{save, save_over};
pub use schema::FileKind;
pub use service_url::ServiceUrl;
pub use stores::{AwsStore, EnvStore, FileStore, StoreConfig, VaultAuth, VaultStore};
pub use template::{Fact, Helper, Operand, Part, Template};
pub use units::{ByteSize, LongPeriod, Moment, Period, Rate};
