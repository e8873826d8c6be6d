//! Every route. A GET changes nothing.

use http::{Method, StatusCode};
use serde_json::json;
use tokio::runtime::Handle;

use super::reply::Reply;
use super::request::PageRequest;
use super::views::{allowlist, audit, commit, connections, devices, overview, reach, traffic, writes};

/// Every form ends in a redirect, so that Back and Reload never submit a form again.
pub(super) fn respond(request: &PageRequest, runtime: &Handle) -> Reply {
    match (request.method.as_str(), request.route.as_str()) {
        ("POST", "sign-out") => {
            request.page.sessions.sign_out();
            return Reply::Plain(StatusCode::OK, "You are signed out. Ctrl-C stops `legate admin`.");
        }
        ("GET", _) => return runtime.block_on(view_or_error(request)),
        _ => {}
    }
    let form = (request.route.clone(), request.fields.digest());
    let (route, notices) =
        request.session.submissions.once(form, || match runtime.block_on(view_or_error(request)) {
            Reply::SeeOther(route) => (route, request.take_notices()),
            _ => (request.route.clone(), Vec::new()),
        });
    request.session.set_notices(notices);
    Reply::SeeOther(route)
}

async fn view_or_error(request: &PageRequest) -> Reply {
    let error = match view(request).await {
        Ok(reply) => return reply,
        Err(error) => error,
    };
    // The form is offered again with the same choices, unless it may hold a secret or a file.
    let fields = Vec::from_iter(request.fields.iter().filter(|(key, _)| !["csrf", "serial"].contains(key)));
    let can_retry = request.method == Method::POST
        && request.fields.file.is_none()
        && fields.iter().all(|(key, _)| !key.starts_with("secret"));
    let retry = can_retry.then(|| json!({ "route": request.route, "fields": fields }));
    let shown = request.show("error.html", json!({ "error": format!("{error:#}"), "retry": retry })).await;
    shown.unwrap_or(Reply::Plain(StatusCode::INTERNAL_SERVER_ERROR, "The page cannot be shown."))
}

async fn view(request: &PageRequest) -> anyhow::Result<Reply> {
    match (request.method.as_str(), request.route.as_str()) {
        ("GET", "" | "overview") => overview::show(request).await,
        ("POST", "check-stores") => overview::check_stores(request).await,
        ("GET", "reach") => reach::show(request).await,
        ("GET", "report") => reach::report(request),
        ("GET", "traffic") => traffic::show(request).await,
        ("GET", "allowlist") => allowlist::show(request).await,
        ("GET", "rule") => allowlist::open(request).await,
        ("POST", "rule") => allowlist::submit(request).await,
        ("GET", "import") | ("POST", "import") => allowlist::import(request).await,
        ("GET", "connections") => connections::list(request).await,
        ("GET", "new-connection") | ("POST", "new-connection") => connections::create(request).await,
        ("GET", "edit-connection") | ("POST", "edit-connection") => connections::edit(request).await,
        ("GET", "connection") | ("POST", "approve") => connections::review(request).await,
        ("POST", "store-secret") => connections::store_secret(request).await,
        ("POST", "reject") => connections::reject(request).await,
        ("POST", "revoke") => connections::revoke(request).await,
        ("POST", "tools") => connections::tools(request).await,
        ("POST", "test") => connections::test(request).await,
        ("GET", "devices") => devices::list(request, None).await,
        ("POST", "pair") => devices::pair(request).await,
        ("POST", "repin") => devices::repin(request).await,
        ("GET", "repin-fleet") | ("POST", "repin-fleet") => devices::repin_fleet(request).await,
        ("GET", "remove-device") | ("POST", "remove-device") => devices::remove(request).await,
        ("GET", "writes") => writes::list(request).await,
        ("GET", "write") => writes::show(request).await,
        ("POST", "decide") => writes::decide(request).await,
        ("POST", "pause") => writes::pause(request).await,
        ("GET", "audit") => audit::show(request).await,
        ("GET", "audit.csv") => audit::export(request),
        ("POST", "verify") => audit::verify(request),
        ("GET", "result") => request.show_result().await,
        ("GET", "to-commit") => commit::download(request),
        ("GET", "page.css") => Ok(Reply::Asset(
            "text/css",
            concat!(include_str!("assets/page.css"), include_str!("assets/figures.css")),
        )),
        ("GET", "live.js") => Ok(Reply::Asset("text/javascript", include_str!("assets/live.js"))),
        ("GET", "icon.svg") => Ok(Reply::Asset("image/svg+xml", include_str!("assets/icon.svg"))),
        _ => Ok(Reply::Plain(StatusCode::NOT_FOUND, "There is no such page.")),
    }
}
