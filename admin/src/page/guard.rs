//! Authenticates a request from its head alone, and sets the security headers of each response
//! (LEGATE-SEC-021).

use std::sync::Arc;
use std::time::Instant;

use http::request::Parts;
use http::uri::Authority;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};

use super::form::Fields;
use super::reply::Reply;
use super::session::{Session, Sessions};

const COOKIE: &str = "legate_admin";
const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// A request from the browser that signed in.
pub(super) struct Admitted {
    pub(super) session: Arc<Session>,
    pub(super) route: String,
    /// Whether the page's script sent the request. A poll does not count as activity.
    pub(super) is_poll: bool,
}

/// Checks the host, the session cookie and the origin of a request.
///
/// An `Err` is the complete reply to send. A successful sign-in also returns its reply as an `Err`.
pub(super) fn admit(sessions: &Sessions, head: &Parts) -> Result<Admitted, Reply> {
    let text = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
    // Any port is accepted, because a tunnel may use a different port. This check stops DNS rebinding.
    let is_local = |host: &&str| {
        let is_loopback =
            |authority: Authority| ["127.0.0.1", "localhost", "[::1]"].contains(&authority.host());
        !host.contains('@') && host.parse().is_ok_and(is_loopback)
    };
    let Some(host) = text("host").filter(is_local) else {
        return Err(Reply::Plain(
            StatusCode::MISDIRECTED_REQUEST,
            "Open this page at 127.0.0.1 or localhost.",
        ));
    };
    let route = head.uri.path().strip_prefix(&sessions.prefix).ok_or_else(signed_out)?;
    if (route, &head.method) == ("sign-in", &Method::GET) {
        let fields = Fields::parse(head.uri.query().unwrap_or_default().as_bytes());
        let session = sessions.sign_in(fields.get("token"), Instant::now()).ok_or_else(signed_out)?;
        let (value, path) = (session.cookie.reveal(), &sessions.prefix);
        return Err(Reply::SignedIn(format!("{COOKIE}={value}; Path={path}; HttpOnly; SameSite=Strict")));
    }

    let cookies = head.headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
    let mut ours = cookies
        .flat_map(|line| line.split(';'))
        .filter_map(|pair| pair.trim().strip_prefix(COOKIE)?.strip_prefix('='));
    let session = ours.find_map(|cookie| sessions.session(cookie, Instant::now())).ok_or_else(signed_out)?;

    // Another port of this host is the same site, so SameSite alone would let it through.
    let is_from_here = text("sec-fetch-site").is_none_or(|site| matches!(site, "same-origin" | "none"))
        && text("origin")
            .map_or(head.method == Method::GET, |origin| origin.strip_prefix("http://") == Some(host));
    if !is_from_here {
        return Err(forged());
    }
    let is_poll = head.headers.contains_key("legate-poll");
    if !is_poll {
        session.touch(Instant::now());
    }
    Ok(Admitted { session, route: route.into(), is_poll })
}

fn signed_out() -> Reply {
    Reply::Plain(
        StatusCode::UNAUTHORIZED,
        "You are not signed in. A link works once, for ten minutes. To get a new link, press Enter in the terminal that runs `legate admin`.",
    )
}

pub(super) fn forged() -> Reply {
    Reply::Plain(
        StatusCode::FORBIDDEN,
        "This request did not come from the current session of the admin page, so nothing was done. Load the page again.",
    )
}

pub(super) fn add_security_headers(headers: &mut HeaderMap) {
    for (name, value) in [
        ("content-security-policy", POLICY),
        ("x-content-type-options", "nosniff"),
        // With `no-referrer`, a form's Origin would be null.
        ("referrer-policy", "same-origin"),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
        ("cache-control", "no-store"),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
}
