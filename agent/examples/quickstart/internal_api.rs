//! A stand-in for a service inside the company's network.

use std::net::SocketAddr;

use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::{Json, Router};
use serde_json::json;
use tokio::net::TcpListener;

pub(crate) async fn start(token: String) -> std::io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let answer = move |uri: Uri, headers: HeaderMap| async move {
        let authorization =
            headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()).unwrap_or_default();
        if authorization.strip_prefix("Bearer ") != Some(&token) {
            return Err(StatusCode::UNAUTHORIZED);
        }
        Ok(Json(match uri.path() {
            "/api/status" => json!({ "service": "inventory", "healthy": true }),
            "/api/echo" => json!({ "you_sent": authorization }),
            "/api/restart" => json!({ "restarted": true }),
            "/admin/users" => json!({ "users": ["root", "backup"] }),
            _ => return Err(StatusCode::NOT_FOUND),
        }))
    };
    tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
    Ok(address)
}
