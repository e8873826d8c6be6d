//! Serves the caller's tools over MCP. There is no session, so every request is checked against the current
//! grants (LEGATE-SEC-023).

use std::sync::Arc;

use axum::body::Body;
use axum::response::Response;
use http::{HeaderMap, Request, StatusCode};
use legate_protocol::{Audience, Outcome};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, ListResourceTemplatesResult,
    ListToolsResult, PaginatedRequestParams, ReadResourceRequestParams, ReadResourceResponse,
    ReadResourceResult, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::operation::Output;
use super::paging::Paging;
use super::{Context, Problem, resources};
use crate::service::calls::{self, Call, CallRequest};
use crate::service::entitlements::Tool;
use crate::service::{Denial, ServiceError};
use crate::store::HistoryKind;

const CALLS: &str = "legate://calls/";

/// One JSON-RPC message.
#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub(super) struct Message(#[schemars(with = "Map<String, Value>")] Box<RawValue>);

pub(super) struct McpResponse(Response);

impl Output for McpResponse {
    type Body = Map<String, Value>;

    fn respond(self) -> Response {
        self.0
    }
}

pub(super) async fn serve(cx: Context, message: Message) -> Result<McpResponse, Problem> {
    if cx.headers.contains_key("origin") {
        return Err(Problem::new(
            StatusCode::FORBIDDEN,
            "browser",
            "The MCP server takes no request from a web page.",
            "Call it from a server.",
        ));
    }
    let mut request = Request::post("/")
        .body(Body::from(String::from(Box::<str>::from(message.0))))
        .map_err(|_| Problem::internal())?;
    *request.headers_mut() = HeaderMap::clone(&cx.headers);
    request.headers_mut().remove("authorization");
    // The check against DNS rebinding is not needed. The token has been checked, and a web page would not
    // have one.
    let mut config = StreamableHttpServerConfig::default().disable_allowed_hosts();
    (config.legacy_session_mode, config.json_response) = (false, true);
    let service = StreamableHttpService::new(
        move || Ok(Tools(cx.clone())),
        Arc::new(NeverSessionManager::default()),
        config,
    );
    let response = service.handle(request).await.map(Body::new);
    let is_json = response
        .headers()
        .get("content-type")
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"));
    if response.status().is_success() || is_json {
        return Ok(McpResponse(response));
    }
    // rmcp rejects a request that is not MCP with a plain-text body, so convert that body to a problem.
    let status = response.status();
    let text = axum::body::to_bytes(response.into_body(), 4096).await.unwrap_or_default();
    let remedy = "Send one JSON-RPC message, as an MCP client does over streamable HTTP.";
    Err(Problem::new(status, "not_mcp", format!("{:.400}.", String::from_utf8_lossy(&text)), remedy))
}

struct Tools(Context);

fn from_json<T: DeserializeOwned>(json: Value) -> Result<T, ErrorData> {
    serde_json::from_value(json)
        .map_err(|_| ErrorData::internal_error("The answer cannot be put in MCP's form.", None))
}

fn failed(problem: Problem) -> ErrorData {
    ErrorData::internal_error(problem.to_text(), None)
}

fn text_result(text: &str, is_error: bool) -> Value {
    json!({ "content": [{ "type": "text", "text": text }], "isError": is_error })
}

fn describe(tool: Tool) -> Value {
    let hints = json!({ "readOnlyHint": tool.class == "read", "destructiveHint": tool.class == "write_irreversible" });
    json!({
        "name": tool.name,
        "description": tool.description,
        "inputSchema": tool.input_schema,
        "annotations": hints,
    })
}

fn result_of(call: &Call) -> Value {
    let Some(reply) = &call.result else {
        let uri = format!("{CALLS}{}", call.id);
        let text = format!(
            "This write has not run yet: it waits for a person's approval. Do not call it again. Read \
                {uri} to see how it ends."
        );
        return json!({
            "content": [{ "type": "text", "text": text }, { "type": "resource_link", "uri": uri, "name": call.id }],
            "isError": false,
        });
    };
    let (status, body) = match (&reply.outcome, &reply.body) {
        (Outcome::Failed { error }, _) => {
            let (reason, sent) =
                (error.reason().map(|reason| format!(" ({reason})")).unwrap_or_default(), json!(error.sent));
            return text_result(&format!("{}{reason}: {} Sent: {sent}.", error.code, error.message()), true);
        }
        (Outcome::Answered { http, .. }, Some(body)) => (http.status, body),
        (Outcome::Answered { http, .. }, None) => {
            return text_result(
                &format!("HTTP {}, with a body that is not text.", http.status),
                http.status >= 400,
            );
        }
    };
    match serde_json::from_str::<Map<String, Value>>(body).ok() {
        Some(mcp_result) if call.is_mcp => mcp_result.into(),
        _ if status >= 400 || body.is_empty() => {
            text_result(format!("HTTP {status}\n{body}").trim_end(), status >= 400)
        }
        None => text_result(body, false),
        Some(object) => {
            json!({ "content": [{ "type": "text", "text": body }], "structuredContent": object, "isError": false })
        }
    }
}

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder().enable_resources().enable_tools().build();
        ServerConfig::new(capabilities)
            .with_server_info(Implementation::new("legate", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        page: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let paging = Paging { after: page.and_then(|page| page.cursor), limit: None };
        let page = resources::calls::tools(self.0.clone(), paging).await.map_err(failed)?.0;
        let mut listed =
            ListToolsResult::with_all_items(from_json(page.items.into_iter().map(describe).collect())?);
        (listed.next_cursor, listed.ttl_ms, listed.cache_scope) =
            (page.next, Some(0), from_json("private".into())?);
        Ok(listed)
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let call_request = CallRequest {
            tool: request.name.into(),
            input: request.arguments.unwrap_or_default(),
            timeout: None,
            audience: Some(Audience::Model),
            kind: HistoryKind::Mcp,
        };
        let result =
            match calls::call_tool(&self.0, call_request).await.inspect_err(|_| self.0.mark_provisional()) {
                Ok(call) => result_of(&call),
                Err(ServiceError::Denied(Denial::NotGranted)) => {
                    return Err(ErrorData::invalid_params("No grant gives you that tool.", None));
                }
                Err(error) => text_result(&Problem::from(error).to_text(), true),
            };
        let read: CallToolResult = from_json(result)?;
        let mut result = CallToolResult::success(read.content);
        (result.structured_content, result.is_error) = (read.structured_content, read.is_error);
        Ok(result.into())
    }

    async fn list_resource_templates(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListResourceTemplatesResult, ErrorData> {
        let template = json!({
            "uriTemplate": format!("{CALLS}{{id}}"),
            "name": "call",
            "description": "How a write that waited for approval stands.",
            "mimeType": "application/json",
        });
        Ok(ListResourceTemplatesResult::with_all_items(vec![from_json(template)?]))
    }

    /// Returns only calls that were made over MCP, because only their results are sure to be redacted for a
    /// model.
    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<ReadResourceResponse, ErrorData> {
        let found =
            calls::find(&self.0, request.uri.strip_prefix(CALLS).unwrap_or_default(), Some(HistoryKind::Mcp))
                .await;
        let call =
            found.map_err(|error| ErrorData::resource_not_found(Problem::from(error).to_text(), None))?;
        let text = json!({ "id": call.id, "status": call.status, "result": call.result }).to_string();
        Ok(ReadResourceResult::new(vec![from_json(
            json!({ "uri": request.uri, "mimeType": "application/json", "text": text }),
        )?])
        .into())
    }
}
