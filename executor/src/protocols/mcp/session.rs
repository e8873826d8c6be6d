//! One job's session with an MCP server, in whichever revision the server supports. No two jobs use a session at
//! the same time.

use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::ACCEPT;
use http::{HeaderMap, HeaderValue, StatusCode};
use legate_allowlist::{Method, Origin};
use legate_policy::Tool;
use legate_protocol::Code;
use legate_redact::json_at;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::reply::{self, Reply};
use crate::context::JobContext;
use crate::protocols::bounded_vec::BoundedVec;
use crate::protocols::target_session::status_error;
use crate::protocols::{TargetSession, protocol_error};
use crate::refusal::Refusal;

pub(super) const MAX_LIST_BYTES: usize = 4 << 20;
const MAX_PAGES: usize = 64;
const MAX_TOOLS: usize = 4096;
const STATELESS: &str = "2026-07-28";
/// The revisions that start with `initialize`, newest first.
const WITH_INITIALIZE: [&str; 3] = ["2025-11-25", "2025-06-18", "2025-03-26"];
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Session<'a> {
    pub(super) transport: TargetSession<'a>,
    opened: Instant,
    revision: &'static str,
    id: Option<HeaderValue>,
    requests: u64,
    /// The first page of tools, if it was already fetched to detect the revision.
    first_page: Option<Box<RawValue>>,
}

/// An idle session. Only a job of the same connection, consumer and origin may resume it.
pub(in crate::protocols) struct KeptSession {
    pub(super) origin: Origin,
    pub(super) consumer: String,
    pub(super) secrets: [u8; 32],
    pub(super) opened: Instant,
    revision: &'static str,
    id: Option<HeaderValue>,
    requests: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    tools: BoundedVec<Box<RawValue>, MAX_TOOLS>,
    next_cursor: Option<String>,
}

#[derive(Serialize)]
struct Request<'a> {
    jsonrpc: &'static str,
    id: u64,
    method: &'static str,
    params: Params<'a>,
}

#[derive(Serialize)]
struct Params<'a> {
    /// The arguments stay unparsed to save memory, because they are held for as long as the tool runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    arguments: Option<&'a RawValue>,
    #[serde(flatten)]
    rest: Value,
}

impl<'a> Session<'a> {
    /// `is_known_older` says that the server needed `initialize` last time. The probe is then left out, because some servers
    /// make a session even for a request that they refuse.
    pub(super) async fn open(
        transport: TargetSession<'a>,
        is_known_older: bool,
        context: &mut JobContext<'_>,
    ) -> Result<Self, Refusal> {
        let mut session = Self {
            transport,
            opened: Instant::now(),
            revision: STATELESS,
            id: None,
            requests: 0,
            first_page: None,
        };
        let mut reply = None;
        if is_known_older {
            reply = Some(session.send_initialize(context).await?)
                .filter(|reply| matches!(reply.outcome, Some(Ok(_))));
        }
        let reply = match reply {
            Some(reply) => reply,
            None => {
                session = session.probe(context).await?;
                if session.is_stateless() {
                    return Ok(session);
                }
                session.send_initialize(context).await?
            }
        };
        if let Err(refusal) = session.finish_initialize(reply, context).await {
            session.end(context).await;
            return Err(refusal);
        }
        Ok(session)
    }

    pub(super) fn resume(transport: TargetSession<'a>, kept: KeptSession) -> Self {
        Self {
            transport,
            opened: kept.opened,
            revision: kept.revision,
            id: kept.id,
            requests: kept.requests,
            first_page: None,
        }
    }

    /// Leaves the server's session open, for a later job.
    pub(super) fn keep(self) -> (TargetSession<'a>, KeptSession) {
        let Self { transport, opened, revision, id, requests, .. } = self;
        let (origin, consumer) = (transport.job.origin.clone(), transport.job.consumer().into());
        let secrets = transport.secrets_digest();
        (transport, KeptSession { origin, consumer, secrets, opened, revision, id, requests })
    }

    pub(super) fn is_stateless(&self) -> bool {
        self.revision == STATELESS
    }

    /// Asks for the tools in the stateless revision. If that fails, the revision is set to an older one.
    async fn probe(mut self, context: &mut JobContext<'_>) -> Result<Self, Refusal> {
        self.end(context).await;
        self.revision = STATELESS;
        let mut reply = self.control_request("tools/list", json!({}), context).await?;
        if reply.status == StatusCode::UNAUTHORIZED {
            self.transport = self.transport.with_new_token().await?;
            reply = self.control_request("tools/list", json!({}), context).await?;
        }
        match (reply.outcome, reply.status.as_u16()) {
            // An older server without sessions may respond too, but its result has no `resultType`.
            (Some(Ok(page)), _) if json_at(page.get().as_bytes(), "/resultType").is_some() => {
                self.first_page = Some(page)
            }
            (_, 401 | 403) => return Err(self.transport.on_rejected()),
            (_, 429 | 502..) => return Err(status_error(reply.status)),
            _ => {
                (self.revision, self.id) = (WITH_INITIALIZE[0], reply.session);
                self.end(context).await;
            }
        }
        Ok(self)
    }

    async fn send_initialize(&mut self, context: &mut JobContext<'_>) -> Result<Reply, Refusal> {
        self.revision = WITH_INITIALIZE[0];
        let params =
            json!({ "protocolVersion": self.revision, "capabilities": {}, "clientInfo": client_info() });
        let reply = self.control_request("initialize", params, context).await?;
        self.id = reply.session.clone();
        Ok(reply)
    }

    async fn finish_initialize(&mut self, reply: Reply, context: &mut JobContext<'_>) -> Result<(), Refusal> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Initialized {
            protocol_version: String,
        }
        let chosen = serde_json::from_str::<Initialized>(self.result(reply)?.get()).ok();
        let known = WITH_INITIALIZE
            .into_iter()
            .find(|known| chosen.as_ref().is_some_and(|chosen| chosen.protocol_version == *known));
        self.revision = known.ok_or_else(|| {
            protocol_error(format!(
                "the server supports no MCP revision from {} to {STATELESS}",
                WITH_INITIALIZE[2]
            ))
        })?;

        let notification = json!({ "jsonrpc": "2.0", "method": "notifications/initialized" });
        let outgoing = self.transport.build_request(
            Method::Post,
            self.headers(),
            notification.to_string().into(),
            None,
        )?;
        let head = self.transport.send(&outgoing, false, context).await?;
        self.transport.read(head, MAX_LIST_BYTES).await.map(drop)
    }

    /// Fetches every page of tools, because a later page could describe the same tool again.
    pub(super) async fn list_tools(
        &mut self,
        context: &mut JobContext<'_>,
    ) -> Result<Vec<Box<RawValue>>, Refusal> {
        let (mut tools, mut params, mut bytes) = (Vec::new(), json!({}), 0);
        for _ in 0..MAX_PAGES {
            let page = match self.first_page.take() {
                Some(page) => page,
                None => self
                    .control_request("tools/list", params, context)
                    .await
                    .and_then(|reply| self.result(reply))?,
            };
            bytes += page.get().len();
            let page: Page = serde_json::from_str(page.get()).map_err(|_| {
                protocol_error(format!(
                    "the server's list of tools cannot be read, or has over {MAX_TOOLS} tools"
                ))
            })?;
            tools.extend(page.tools.0);
            match page.next_cursor {
                _ if bytes > MAX_LIST_BYTES || tools.len() > MAX_TOOLS => break,
                Some(cursor) if !cursor.is_empty() => params = json!({ "cursor": cursor }),
                _ => return Ok(tools),
            }
        }
        Err(Refusal::new(
            Code::SizeExceeded,
            "response",
            format!("the server's list of tools is over 4 MiB, {MAX_TOOLS} tools or {MAX_PAGES} pages"),
        ))
    }

    pub(super) async fn call(
        &mut self,
        tool: &Tool,
        arguments: &RawValue,
        context: &mut JobContext<'_>,
    ) -> Result<Reply, Refusal> {
        let mut headers = HeaderMap::new();
        if self.revision == STATELESS {
            headers.insert("mcp-name", header_value(&tool.name)?);
            for (header, pointer) in tool.mirrored().map_err(protocol_error)? {
                let text = match json_at(arguments.get().as_bytes(), &pointer).map(RawValue::get) {
                    None | Some("null") => continue,
                    Some(json) => serde_json::from_str(json).unwrap_or_else(|_| json.to_owned()),
                };
                headers.insert(header, header_value(&text)?);
            }
        }
        let (writes, limit) =
            (self.transport.job.is_write(), self.transport.job.connection.max_whole_response_bytes());
        self.transport.reserve(if writes { limit } else { 0 }).await?;
        self.request(
            "tools/call",
            Params { arguments: Some(arguments), rest: json!({ "name": tool.name }) },
            headers,
            (writes, limit),
            context,
        )
        .await
    }

    pub(super) async fn close(mut self, context: &mut JobContext<'_>) -> TargetSession<'a> {
        self.end(context).await;
        self.transport
    }

    /// Ends the server's session, if it made one and the allowlist admits that DELETE.
    async fn end(&mut self, context: &mut JobContext<'_>) {
        if self.id.is_some()
            && let Ok(outgoing) =
                self.transport.build_request(Method::Delete, self.headers(), Vec::new(), None)
        {
            let closing = async {
                let head = self.transport.send(&outgoing, false, context).await?;
                self.transport.read(head, MAX_LIST_BYTES).await
            };
            tokio::time::timeout(CLOSE_TIMEOUT, closing).await.ok();
        }
        self.id = None;
    }

    async fn control_request(
        &mut self,
        method: &'static str,
        params: Value,
        context: &mut JobContext<'_>,
    ) -> Result<Reply, Refusal> {
        let params = Params { arguments: None, rest: params };
        self.request(method, params, HeaderMap::new(), (false, MAX_LIST_BYTES), context).await
    }

    async fn request(
        &mut self,
        method: &'static str,
        mut params: Params<'_>,
        mut headers: HeaderMap,
        (writes, limit): (bool, usize),
        context: &mut JobContext<'_>,
    ) -> Result<Reply, Refusal> {
        headers.extend(self.headers());
        if method == "initialize" {
            headers.remove("mcp-protocol-version");
        }
        if self.revision == STATELESS {
            headers.insert("mcp-method", HeaderValue::from_static(method));
            params.rest["_meta"] = json!({
                "io.modelcontextprotocol/protocolVersion": STATELESS,
                "io.modelcontextprotocol/clientCapabilities": {},
                "io.modelcontextprotocol/clientInfo": client_info(),
            });
        }
        self.requests += 1;
        let request = Request { jsonrpc: "2.0", id: self.requests, method, params };
        let body = serde_json::to_vec(&request).map_err(protocol_error)?;
        drop(request);
        let outgoing = self.transport.build_request(Method::Post, headers, body, None)?;
        let head = self.transport.send(&outgoing, writes, context).await?;
        reply::read(&mut self.transport, head, self.requests, limit).await
    }

    fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        headers.insert("mcp-protocol-version", HeaderValue::from_static(self.revision));
        self.id.iter().for_each(|id| drop(headers.insert("mcp-session-id", id.clone())));
        headers
    }

    fn result(&self, reply: Reply) -> Result<Box<RawValue>, Refusal> {
        match reply.outcome {
            Some(Ok(result)) => Ok(result),
            Some(Err(error)) => {
                let message = self.transport.job.excerpt(&error.message).unwrap_or_default();
                Err(protocol_error(format!("the server responded with the error {} {message:?}", error.code)))
            }
            None => Err(status_error(reply.status)),
        }
    }
}

fn client_info() -> Value {
    json!({ "name": "legate", "version": env!("CARGO_PKG_VERSION") })
}

/// Makes a header's value. Text that a header cannot carry unchanged is sent as `=?base64?...?=`, as MCP specifies.
fn header_value(text: &str) -> Result<HeaderValue, Refusal> {
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim() == text
        && !(text.starts_with("=?base64?") && text.ends_with("?="));
    HeaderValue::try_from(if is_plain {
        text.to_owned()
    } else {
        format!("=?base64?{}?=", BASE64_STANDARD.encode(text))
    })
    .map_err(protocol_error)
}
