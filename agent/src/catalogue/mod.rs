//! What the platform hears about connections: the answers to its proposals, and the inventory.

mod desk;
mod inventory;
mod waiting;

pub(crate) use desk::{Desk, offer};
pub(crate) use inventory::{Standing, keep_informed, standings};
pub(crate) use waiting::{Proposals, Staged, Staging};
