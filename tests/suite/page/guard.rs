//! Who may use the admin page (LEGATE-SEC-021).

use std::process::Stdio;

use legate_tests::*;
use reqwest::Method;
use serde_json::json;

/// Reads the routes from the router's source code, so that new routes are tested automatically.
fn routes() -> Vec<(Method, String)> {
    let source = std::fs::read_to_string(in_checkout("admin/src/page/routes.rs")).unwrap();
    let of = |method: Method| {
        let start = format!("(\"{method}\", \"");
        let pieces = source.split(&start).skip(1);
        pieces.map(|rest| (method.clone(), rest.split('"').next().unwrap().to_owned())).collect::<Vec<_>>()
    };
    let routes = [of(Method::GET), of(Method::POST)].concat();
    assert!(routes.len() > 20);
    routes.into_iter().map(|(method, route)| (method, format!("./{route}"))).collect()
}

#[tokio::test]
async fn a_link_works_once_and_every_route_needs_it() {
    let rig = Rig::new().await;
    let mut page = AdminPage::start(&mut rig.site.command(&[])).await;
    assert_eq!(page.link.host_str(), Some("127.0.0.1"));
    for guess in ["sign-in", "sign-in?token=", "sign-in?token=00", "/", "/overview"] {
        assert_eq!(page.get(guess).await.status, 401, "{guess}");
    }
    let signed_in = page.sign_in().await;
    let prefix = page.link.path().trim_end_matches("sign-in");
    assert_contains(
        signed_in.headers["set-cookie"].to_str().unwrap(),
        &format!("; Path={prefix}; HttpOnly; SameSite=Strict"),
    );
    assert_eq!((page.sign_in().await.status, page.get("overview").await.status), (401, 200));

    for (method, route) in routes() {
        for cookie in ["", "legate_admin=", "legate_admin=00"] {
            let request = page
                .anonymous_request(method.clone(), &route)
                .header("origin", page.origin())
                .header("cookie", cookie);
            assert_eq!(PageResponse::of(request).await.status, 401, "{route}");
        }
    }
    assert_contains(&page.submit(&page.get("overview").await, "sign-out", &[]).await.html, "signed out");
    assert_eq!(page.get("overview").await.status, 401);
    page.process.terminate();
    assert_eq!(page.process.exit_status().await, Some(0));
}

#[tokio::test]
async fn enter_prints_a_new_link_in_place_of_the_last() {
    let (rig, (keyboard, mut keys)) = (Rig::new().await, std::io::pipe().unwrap());
    let mut page = AdminPage::start(rig.site.command(&[]).stdin(Stdio::from(keyboard))).await;
    page.sign_in().await;
    let first = page.cookie.clone();
    std::io::Write::write_all(&mut keys, b"\n").unwrap();
    let second =
        async || page.process.log().lines().filter(|line| line.starts_with("http")).nth(1).map(str::to_owned);
    page.link = until("a second link", second).await.parse().unwrap();
    assert_eq!((page.sign_in().await.status, page.get("audit").await.status), (200, 200));
    page.cookie = first;
    assert_eq!(page.get("audit").await.status, 401);
}

#[tokio::test]
async fn another_host_another_origin_or_no_token_does_nothing() {
    let rig = Rig::new().await;
    let (_agent, _link) = rig.start().await;
    let page = AdminPage::signed_in(&rig.site).await;
    let (here, token) = (page.origin(), format!("csrf={}", page.get("writes").await.form("pause")[0].1));
    let status = async |method: &Method, route: &str, headers: &[(&str, &str)], body: &str| {
        let request = page
            .anonymous_request(method.clone(), route)
            .header("cookie", &page.cookie)
            .body(body.to_owned());
        PageResponse::of(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)))
            .await
            .status
    };
    for (method, route) in &routes() {
        for host in ["rebound.test", "127.0.0.1.rebound.test", "rebound.test@localhost"] {
            assert_eq!(
                status(method, route, &[("host", host), ("origin", &format!("http://{host}"))], &token).await,
                421
            );
        }
        for origin in ["http://127.0.0.1:1", "null", "https://elsewhere.test"] {
            assert_eq!(status(method, route, &[("origin", origin)], &token).await, 403, "{route}");
        }
        assert_eq!(
            status(method, route, &[("origin", &here), ("sec-fetch-site", "same-site")], &token).await,
            403
        );
        if method == Method::POST {
            assert_eq!(status(method, route, &[], &token).await, 403, "{route} with no origin");
            assert_eq!(
                status(method, &format!("{route}?{token}"), &[("origin", &here)], "csrf=00").await,
                403,
                "{route}"
            );
        }
    }
    assert_eq!(status(&Method::GET, &format!("pause?{token}"), &[], "").await, 404);
    assert_eq!(rig.site.status().await["paused"], false);

    let tunnel = [("host", "localhost:8022"), ("origin", "http://localhost:8022")];
    assert_eq!(status(&Method::POST, "pause", &tunnel, &token).await, 200);
    assert_eq!(rig.site.status().await["paused"], true);
}

#[tokio::test]
async fn no_route_returns_a_secret_or_the_platforms_markup_and_each_has_the_policy() {
    const MARKUP: &str = "<img/src=x>\"'";
    let rig = Rig::new().await;
    rig.api("unapproved_writes = \"ask\"\ntest = \"/echo\"", "");
    let (_agent, mut link) = rig.start().await;
    link.call(get("/echo").with("consumer", MARKUP).with("id", MARKUP)).await;
    link.call(get("/a").on(MARKUP)).await;
    let waiting = link.call(post("/a", MARKUP).with("consumer", MARKUP).headers(&[("accept", MARKUP)])).await;
    let action = json!({ "description": MARKUP, "method": "GET", "path": "/", "class": "read" });
    let proposal = json!({ "kind": "none", "origins": [rig.origin.url()], "headers": { "X-A": MARKUP }, "actions": { "a": action } });
    assert_eq!(link.propose("api", &proposal).await["status"], "pending");

    let page = AdminPage::signed_in(&rig.site).await;
    let mut all = vec![page.submit(&page.get("connection?name=api").await, "test", &[]).await];
    all[0].assert_shows("It works");
    all.push(page.submit(&page.get("overview").await, "check-stores", &[]).await);
    let code = waiting.header["code"].as_str().unwrap();
    for (_, route) in
        routes().iter().filter(|(method, route)| method == Method::GET && route != "./audit.csv")
    {
        for query in [
            String::new(),
            format!("name=api&code={code}"),
            ["q", "url", "name", "text"].map(|key| format!("{key}={MARKUP}")).join("&"),
        ] {
            all.push(page.get(&format!("{route}?{query}")).await);
        }
    }
    assert!(all.iter().filter(|shown| shown.text().contains(MARKUP)).count() >= 5);
    for shown in all {
        for hidden in [SECRET_CORE, "vault-token-value", "link-token-value", "<img/src"] {
            assert!(!shown.html.contains(hidden), "{hidden} is in {}", shown.html);
        }
        let policy = shown.headers["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe") && shown.status < 500);
        assert!(!shown.html.contains("undefined value"), "{}", shown.text());
    }
}

#[tokio::test]
async fn each_page_has_its_own_path_and_admits_only_its_own_script() {
    let rig = Rig::new().await;
    let (one, other) = (AdminPage::signed_in(&rig.site).await, AdminPage::signed_in(&rig.site).await);
    assert_ne!(one.link.path(), other.link.path());
    let shown = one.get("overview").await;
    assert_contains(shown.headers["content-security-policy"].to_str().unwrap(), "; script-src 'self';");
}

#[tokio::test]
async fn the_page_listens_on_no_address_but_127_0_0_1() {
    let rig = Rig::new().await;
    let page = AdminPage::signed_in(&rig.site).await;
    let port: u16 = page.origin().rsplit(':').next().unwrap().parse().unwrap();
    // The kernel's tables have the local address in hex, and `0A` for a listening socket.
    let tables = ["tcp", "tcp6"]
        .map(|table| std::fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default())
        .concat();
    let rows = tables.lines().map(|row| Vec::from_iter(row.split_whitespace()));
    let listening = rows.filter(|row| row[3] == "0A" && row[1].ends_with(&format!(":{port:04X}")));
    let addresses = std::collections::BTreeSet::from_iter(listening.map(|row| row[1]));
    assert_eq!(addresses, [format!("0100007F:{port:04X}").as_str()].into());
}
