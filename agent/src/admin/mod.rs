//! What commands may ask of the running agent.

mod socket;

use legate_allowlist::RequestUrl;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
pub(crate) use socket::{Listener, ask};

use crate::daemon::Agent;
use crate::reload::Requester;

#[derive(Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
pub(crate) enum Request {
    Status,
    Reload { requester: Requester },
    RefreshPins,
    CheckStores,
    WaitingWrites,
    Decide { code: String, is_allowed: bool, admin: String },
    ClearCache { store: Option<String> },
}

impl Agent {
    async fn answer(&self, request: Request) -> Result<Value, String> {
        match request {
            Request::Status => Ok(json!(self.status())),
            Request::Reload { requester } => Ok(json!(self.reloader.reload_now(Some(requester)).await)),
            Request::CheckStores => {
                let stores = &self.executor.services().stores;
                let check = async |name| {
                    (name, json!(stores.check_login(name).await.map_err(|error| error.to_string())))
                };
                Ok(futures_util::future::join_all(self.config.stores.keys().map(String::as_str).map(check))
                    .await
                    .into_iter()
                    .collect())
            }
            Request::WaitingWrites => Ok(json!(self.executor.waiting().list())),
            Request::Decide { code, is_allowed, admin } => {
                let write = self.executor.waiting().decide(&code, is_allowed, &admin);
                let write = write.ok_or("that write no longer waits; see `legate confirms list`")?;
                let request = write.request;
                // The line says what was decided, since the write's own lines may not be kept as long.
                let url = request.url.parse::<RequestUrl>().ok();
                let facts = json!({
                    "id": request.id, "consumer": request.consumer, "connection": request.connection,
                    "action": request.action, "class": request.class, "method": request.method, "origin": write.origin,
                    "path": url.map(|url| legate_state::cut_path(url.path().as_str()).to_owned()),
                    "allowed": is_allowed, "by": admin,
                });
                self.executor
                    .services()
                    .audit
                    .note("confirm", &facts)
                    .await
                    .map_err(|error| error.to_string())?;
                Ok(Value::Null)
            }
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
