//! Resolves a secret reference to a [`Secret`]. The stores are Vault, AWS Secrets Manager, files and the
//! environment.

#[cfg(feature = "aws")]
mod aws;
mod backend;
mod edit;
mod error;
mod fetched;
mod file;
mod login_files;
mod restrictions;
mod secret;
mod store;
mod stores;
mod timeout;
mod vault;

pub use edit::{Document, Edit};
pub use error::{Cause, StoreError};
pub use login_files::read_credential_file;
pub use restrictions::StoreRestrictions;
pub use secret::Secret;
pub use stores::{SetupError, Stores};
