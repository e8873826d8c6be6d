//! The requests that commands can send to the running agent, and how the agent handles them.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::admin_read::AdminRead;
use crate::agent::Agent;
use crate::reload::Requester;

/// A request to the running agent. Each variant names the type of its response.
#[derive(Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
pub enum AdminRequest {
    /// Shows that the agent responds. The response is `()`.
    Ping,
    /// Runs a read with the agent's own rights, stores and policy. The response is a
    /// [`ReadResult`](crate::ReadResult).
    Read(AdminRead),
    /// Lists the streams in progress. The response is a `Vec<OpenStream>`.
    Streams,
    /// Reports the certificates that a command has just seen, so that the agent's status shows them. No pin changes.
    /// The response is `()`.
    NoteCertificates {
        /// What each device showed.
        seen: Vec<SeenCertificate>,
    },
    /// Reports the agent's status. The response is a [`Status`](crate::Status).
    Status,
    /// Reloads the files now. The response is a [`ReloadReport`](crate::ReloadReport).
    Reload {
        /// The admin who asks, for the audit log.
        requester: Requester,
    },
    /// Reads the first-use pins again. The response is `()`.
    RefreshPins,
    /// Tries each store's login. The response maps each store's name to a `Result<String, String>`.
    CheckStores,
    /// Lists the writes that wait for approval. The response is a `Vec<WaitingWrite>`.
    WaitingWrites,
    /// Allows or denies a waiting write. The response is `()`.
    Decide {
        /// The code of the waiting write.
        code: String,
        /// Whether the write may run.
        is_allowed: bool,
        /// The admin who decides, for the audit log.
        admin: String,
    },
    /// Clears the cache of secrets. The response is the number of cleared entries.
    ClearCache {
        /// The store to clear, or `None` for every store.
        store: Option<String>,
    },
}

/// What one device showed in a handshake.
#[derive(Clone, Serialize, Deserialize)]
pub struct SeenCertificate {
    /// The device's name.
    pub device: String,
    /// The pin that the device had.
    pub pin: String,
    /// The fingerprint that the device showed.
    pub shown: String,
}

/// Carries out one request. An error is a message for the admin.
pub(super) async fn handle(agent: &Agent, request: AdminRequest) -> Result<Value, String> {
    match request {
        AdminRequest::Ping => Ok(Value::Null),
        AdminRequest::Read(read) => Ok(json!(
            read.run(&agent.executor, agent.dispatcher.empty_reservation(), std::future::pending()).await?
        )),
        AdminRequest::Streams => Ok(json!(agent.executor.list_streams())),
        AdminRequest::NoteCertificates { seen } => {
            for SeenCertificate { device, pin, shown } in seen {
                agent.executor.services().pins.note_shown(&device, pin.parse()?, shown.parse()?);
            }
            Ok(Value::Null)
        }
        AdminRequest::Status => Ok(json!(agent.status())),
        AdminRequest::Reload { requester } => Ok(json!(agent.reloader.reload_now(Some(requester)).await)),
        AdminRequest::CheckStores => {
            let stores = &agent.executor.services().stores;
            let check =
                async |name| (name, json!(stores.check_login(name).await.map_err(|error| error.to_string())));
            Ok(futures_util::future::join_all(agent.config.stores.keys().map(String::as_str).map(check))
                .await
                .into_iter()
                .collect())
        }
        AdminRequest::WaitingWrites => Ok(json!(agent.executor.approvals().list())),
        AdminRequest::Decide { code, is_allowed, admin } => {
            let write = agent.executor.approvals().decide(&code, is_allowed, &admin);
            let write = write.ok_or("that write no longer waits; see `legate confirms list`")?;
            let request = write.request;
            // This audit line describes the write itself, because the write's own lines may be deleted
            // sooner.
            let facts = json!({
                "id": request.id, "consumer": request.consumer, "connection": request.connection,
                "action": request.action, "class": request.class, "method": request.method, "origin": write.origin,
                "path": write.audit_path,
                "allowed": is_allowed, "by": admin,
            });
            agent
                .executor
                .services()
                .audit
                .note("confirm", &facts)
                .await
                .map_err(|error| error.to_string())?;
            Ok(Value::Null)
        }
        AdminRequest::RefreshPins => {
            agent.executor.services().pins.refresh().map(|()| Value::Null).map_err(|error| error.to_string())
        }
        AdminRequest::ClearCache { store } => {
            let cleared = agent.executor.clear_cache(store.as_deref()).map_err(|error| error.to_string())?;
            tracing::info!(cleared, "the cache was cleared by command");
            Ok(json!(cleared))
        }
    }
}
