//! Every route. A GET changes nothing.

use http::StatusCode;
use serde_json::json;

use super::reply::Reply;
use super::views::{allowlist, audit, commit, connections, devices, overview, reach, writes};
use super::visit::Visit;

pub(super) async fn answer(visit: &Visit) -> Reply {
    let why = match route(visit).await {
        Ok(reply) => return reply,
        Err(why) => why,
    };
    let shown = visit.show("error.html", json!({ "error": format!("{why:#}") })).await;
    shown.unwrap_or(Reply::Plain(StatusCode::INTERNAL_SERVER_ERROR, "The page cannot be shown."))
}

async fn route(visit: &Visit) -> anyhow::Result<Reply> {
    match (visit.method.as_str(), visit.route.as_str()) {
        ("GET", "" | "overview") => overview::show(visit).await,
        ("POST", "check-stores") => overview::check_stores(visit).await,
        ("GET", "reach") => reach::show(visit).await,
        ("GET", "allowlist") => allowlist::show(visit).await,
        ("GET", "rule") => allowlist::open(visit).await,
        ("POST", "rule") => allowlist::submit(visit).await,
        ("GET", "connections") => connections::list(visit).await,
        ("GET", "connection") | ("POST", "approve") => connections::review(visit).await,
        ("POST", "reject") => connections::reject(visit).await,
        ("POST", "revoke") => connections::revoke(visit).await,
        ("POST", "tools") => connections::tools(visit).await,
        ("POST", "test") => connections::test(visit).await,
        ("GET", "devices") => devices::list(visit, None).await,
        ("POST", "pair") => devices::pair(visit).await,
        ("POST", "repin") => devices::repin(visit).await,
        ("GET", "writes") => writes::list(visit).await,
        ("GET", "write") => writes::show(visit).await,
        ("POST", "decide") => writes::decide(visit).await,
        ("POST", "pause") => writes::pause(visit).await,
        ("GET", "audit") => audit::show(visit).await,
        ("GET", "audit.csv") => Ok(audit::export(visit)),
        ("POST", "verify") => audit::verify(visit),
        ("GET", "to-commit") => commit::download(visit),
        ("POST", "sign-out") => {
            visit.page.door.sign_out();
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
