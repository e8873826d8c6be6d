//! Every route. A GET changes nothing.

use http::StatusCode;
use serde_json::json;

use super::reply::Reply;
use super::request::PageRequest;
use super::views::{allowlist, audit, commit, connections, devices, overview, reach, writes};

pub(super) async fn respond(request: &PageRequest) -> Reply {
    let error = match route(request).await {
        Ok(reply) => return reply,
        Err(error) => error,
    };
    let shown = request.show("error.html", json!({ "error": format!("{error:#}") })).await;
    shown.unwrap_or(Reply::Plain(StatusCode::INTERNAL_SERVER_ERROR, "The page cannot be shown."))
}

async fn route(request: &PageRequest) -> anyhow::Result<Reply> {
    match (request.method.as_str(), request.route.as_str()) {
        ("GET", "" | "overview") => overview::show(request).await,
        ("POST", "check-stores") => overview::check_stores(request).await,
        ("GET", "reach") => reach::show(request).await,
        ("GET", "allowlist") => allowlist::show(request).await,
        ("GET", "rule") => allowlist::open(request).await,
        ("POST", "rule") => allowlist::submit(request).await,
        ("GET", "connections") => connections::list(request).await,
        ("GET", "connection") | ("POST", "approve") => connections::review(request).await,
        ("POST", "reject") => connections::reject(request).await,
        ("POST", "revoke") => connections::revoke(request).await,
        ("POST", "tools") => connections::tools(request).await,
        ("POST", "test") => connections::test(request).await,
        ("GET", "devices") => devices::list(request, None).await,
        ("POST", "pair") => devices::pair(request).await,
        ("POST", "repin") => devices::repin(request).await,
        ("GET", "writes") => writes::list(request).await,
        ("GET", "write") => writes::show(request).await,
        ("POST", "decide") => writes::decide(request).await,
        ("POST", "pause") => writes::pause(request).await,
        ("GET", "audit") => audit::show(request).await,
        ("GET", "audit.csv") => Ok(audit::export(request)),
        ("POST", "verify") => audit::verify(request),
        ("GET", "to-commit") => commit::download(request),
        ("POST", "sign-out") => {
            request.page.sessions.sign_out();
            Ok(Reply::Plain(StatusCode::OK, "You are signed out. Ctrl-C stops `legate admin`."))
        }
        ("GET", "page.css") => Ok(Reply::Asset(
            "text/css",
            concat!(include_str!("assets/page.css"), include_str!("assets/figures.css")),
        )),
        ("GET", "live.js") => Ok(Reply::Asset("text/javascript", include_str!("assets/live.js"))),
        ("GET", "icon.svg") => Ok(Reply::Asset("image/svg+xml", include_str!("assets/icon.svg"))),
        _ => Ok(Reply::Plain(StatusCode::NOT_FOUND, "There is no such page.")),
    }
}
