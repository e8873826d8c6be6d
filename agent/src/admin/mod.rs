//! What commands may ask of the running agent.

mod socket;

use legate_policy::Unsettled;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
pub(crate) use socket::{Listener, ask};

use crate::daemon::Agent;

#[derive(Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
pub(crate) enum Request {
    Status,
    Reload,
    RefreshPins,
    ClearCache { store: Option<String> },
}

impl Agent {
    async fn answer(&self, request: Request) -> Result<Value, String> {
        match request {
            Request::Status => Ok(json!(self.status())),
            Request::Reload => Ok(json!(self.reloader.reload(Unsettled::default()).await)),
            Request::RefreshPins => self
                .executor
                .services()
                .pins
                .refresh()
                .map(|()| Value::Null)
                .map_err(|error| error.to_string()),
            Request::ClearCache { store } => {
                let cleared = self
                    .executor
                    .services()
                    .stores
                    .clear(store.as_deref())
                    .map_err(|error| error.to_string())?;
                tracing::info!(cleared, "the cache was cleared by command");
                Ok(json!(cleared))
            }
        }
    }
}
