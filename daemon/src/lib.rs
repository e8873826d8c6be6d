//! The running agent: it holds the link to the control plane, runs jobs and reloads the policy.
//!
//! [`Sandbox::enter`] and then [`run`] start an agent. The rest of the API is for the admin's commands, which
//! run in other processes:
//!
//! - [`send_request`] sends an [`AdminRequest`] to the running agent, over the admin socket.
//! - [`Setup`] and [`Login`] build the same clients that the running agent uses.
//! - [`Proposals`] and [`PinChange`] edit state that the commands share with the running agent.

mod admin_read;
mod agent;
mod dispatch;
mod health;
mod hooks;
mod inventory;
mod label_keys;
mod login;
mod maintenance;
mod notify;
mod observe;
mod pinning;
mod proposals;
mod reload;
mod replica;
mod run;
mod sandbox;
mod setup;
mod socket;
mod status;
mod systemd;

pub use admin_read::{AdminRead, ReadResult, ReadSubject, local_call};
pub use dispatch::{JobsStatus, LinkStatus};
pub use label_keys::read_label_key;
pub use login::{Login, control_plane_keys, link_client, link_dialer};
pub use pinning::PinChange;
pub use proposals::{ConnectionStatus, PendingProposal, Proposals, connection_statuses, submit_proposal};
pub use reload::{ReloadReport, Requester, Saved};
pub use replica::Replica;
pub use run::{Controls, run, run_unconfined};
pub use sandbox::{Sandbox, SandboxStatus, check_config_is_outside, hide_memory, writable_folders};
pub use setup::{Setup, build_dialer, build_dialer_and_stores};
pub use socket::{AdminRequest, RequestError, SeenCertificate, send_request};
pub use status::{DeviceStatus, Status};
