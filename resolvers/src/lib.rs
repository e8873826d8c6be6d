//! Resolves a secret reference to a [`Secret`]. The stores are Vault, CyberArk, the secret managers of AWS, Azure and
//! Google, files and the environment. This crate also signs with the agent's AWS identity and with stored keys.

#[cfg(feature = "aws")]
mod aws;
#[cfg(not(feature = "aws"))]
mod aws_unsupported;
mod backend;
mod backoff;
mod edit;
mod error;
mod fetched;
mod file;
mod jwt;
mod login_files;
mod rest;
mod restrictions;
mod secret;
mod store;
mod stores;
mod timeout;
mod vault;

#[cfg(feature = "aws")]
pub use aws::AwsSigner;
#[cfg(not(feature = "aws"))]
pub use aws_unsupported::AwsSigner;
pub use edit::{Document, Edit};
pub use error::{Cause, StoreError};
pub use jwt::JwtKey;
pub use login_files::read_credential_file;
pub use restrictions::StoreRestrictions;
pub use secret::Secret;
pub use stores::{SetupError, Stores};

/// The setting to which a TLS error tells the reader to add a store's CA.
const CA_SETTING: &str = "`ca_files` in the store's table";
