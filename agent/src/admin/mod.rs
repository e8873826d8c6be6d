//! What commands may ask of the running agent.

mod socket;

use std::sync::Arc;

use legate_resolvers::Stores;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
pub(crate) use socket::{Listener, ask};

#[derive(Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
pub(crate) enum Request {
    ClearCache { store: Option<String> },
}

/// The parts of the running agent that requests reach.
pub(crate) struct Agent {
    pub(crate) stores: Arc<Stores>,
}

impl Agent {
    async fn answer(&self, request: Request) -> Result<Value, String> {
        match request {
            Request::ClearCache { store } => {
                let cleared = self.stores.clear(store.as_deref()).map_err(|error| error.to_string())?;
                tracing::info!(cleared, "the cache was cleared by command");
                Ok(json!({ "cleared": cleared }))
            }
        }
    }
}
