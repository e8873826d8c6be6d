//! The policy that the running agent enforces: `agent.toml`, `allowlist.toml` and `connections/*.toml`.
//!
//! These files alone decide what a job may do. [`ConfigDir`] loads them into types that hold only valid
//! policy, or into [`Problems`] that name the file, the line and the fix. Code that edits or explains the
//! files is in `legate-authoring`, which uses the [`parse`] module.

mod agent;
mod allowlist_file;
mod aws_identity;
mod broken_file;
mod connection;
mod device;
mod digests;
mod directory;
mod hook;
mod hook_listener;
mod kerberos;
mod network;
mod network_rules;
mod notify;
mod observe;
pub mod parse;
mod paused;
mod policy;
mod problem;
mod replicas;
mod rules;
mod schema;
mod secret_ref;
mod service_url;
mod stores;
mod template;
mod test_entries;
mod toml_reader;
mod units;

pub use agent::{AgentConfig, ControlPlane, Limits, LinkUrl};
pub use aws_identity::AwsIdentity;
pub use broken_file::AgentRestrictions;
pub use connection::{
    Action, Approver, Assertion, Aws, Capture, Claim, Class, Classify, ClientAuth, ConfirmSettings,
    Connection, ConnectionState, Credential, Endpoint, Evm, EvmMethod, FailureRule, Filled, Filter, Flow,
    GithubApp, Graphql, JsonTemplate, Login, LoginBody, Mcp, Node, Oauth, Opinion, Pinning, Placement,
    Postgres, Protocol, Query, QuietHours, Route, Scope, StandingApproval, StandingTarget, Thumbprint, Tls,
    Tool, Trust, Write,
};
pub use device::{Device, DeviceAddress, DeviceName, DevicePattern, Devices, PinSource};
pub use digests::Outline;
pub use directory::{ConfigDir, Unsettled};
pub use hook::{Hook, Scheme as HookScheme};
pub use hook_listener::HookListener;
pub use network::{CaFiles, NetworkConfig};
pub use network_rules::NetworkRules;
pub use notify::{Notify, NotifyEvent, NotifyFormat};
pub use observe::{AuditConfig, AuditCopy, AuditFailure, Observe};
pub use paused::Paused;
pub use policy::Policy;
pub use problem::{Inert, Problem, Problems};
pub use replicas::Replicas;
pub use rules::{Judgement, Rules};
pub use schema::FileKind;
pub use secret_ref::{Location, SecretRef, Selector};
pub use service_url::{ServiceUrl, is_protected_url};
pub use stores::{
    AwsStore, AzureAuth, AzureStore, CyberarkStore, EnvStore, FileStore, GcpAuth, GcpStore, StoreConfig,
    VaultAuth, VaultStore,
};
pub use template::{Fact, Helper, Operand, Part, Template};
pub use toml_reader::{ConfigPath, List, MAX_FILE_BYTES};
pub use units::{ByteRate, ByteSize, LongPeriod, Moment, Period, Rate};
