//! The handlers, one module for each kind of thing.

pub(super) mod agents;
pub(super) mod calls;
pub(super) mod connections;
pub(super) mod events;
pub(super) mod grants;
pub(super) mod hooks;
pub(super) mod monitors;
pub(super) mod webhooks;

use super::Problem;
use crate::names::Consumer;
use crate::store::{Owned, Record};

const MOST_CONSUMERS: usize = 64;

fn check_quota<R: Record>(most: u32, owned: &Owned<'_>) -> Result<(), Problem> {
    if owned.count::<R>()? < most { Ok(()) } else { Err(Problem::over_quota(R::NOUN, most)) }
}

fn consumers(given: Vec<Consumer>) -> Result<Vec<String>, Problem> {
    if given.len() > MOST_CONSUMERS {
        return Err(Problem::invalid("`consumers` has at most 64 names."));
    }
    Ok(given.into_iter().map(|consumer| consumer.0).collect())
}
