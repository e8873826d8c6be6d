//! Redaction leaves a response usable, and does not confirm the platform's guesses at a secret
//! (LEGATE-SEC-007).

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};
use legate_tests::*;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::{Value, json};

use crate::mcp;

const PASSWORD: &str = "123456";
const WRONG: &str = "123457";
const BASIC: &str = "kind = \"basic_auth\"\nvalues.username = \"svc\"\nsecrets.password = \"file:password\"";
const BEARER: &str = "kind = \"bearer_token\"\nsecrets.token = \"file:password\"";
const IN_REQUEST: &str = "a job's request held a secret";
const IN_RESPONSE: &str = "the target's response held a secret";

async fn rig_with(credential: &str) -> Rig {
    let rig = Rig::new().await;
    rig.site.write("secrets/password", PASSWORD);
    let posts_read = "[[classify]]\nmethods = [\"POST\"]\npaths = [\"/**\"]\nclass = \"read\"";
    rig.connection("api", &format!("{credential}\n{posts_read}"));
    rig
}

fn query(seen: &ReceivedRequest) -> String {
    percent_decode_str(seen.target().split_once('?').unwrap().1).decode_utf8_lossy().into_owned()
}

/// Returns the outcome, the number of redactions, the `link` header and the body, with `guess` masked.
fn without_guess(result: &ReceivedRecord, guess: &str) -> String {
    let (count, link) = (&result.header["redactions"], result.http_header("link"));
    format!("{} {count} {link:?} {}", result.outcome(), result.text()).replace(guess, "GUESS")
}

#[tokio::test]
async fn a_short_secret_is_matched_only_as_a_whole_token_and_json_stays_valid() {
    let rig = rig_with(BASIC).await;
    let body =
        r#"{"amount":123456,"id":91234567,"price":123456.5,"debt":-123456,"123456":"a\n123456 b123456"}"#;
    rig.origin.on("/order", move |_| Reply::ok(body));
    rig.origin.on("/number", |_| Reply::new(200, &[("Content-Type", "application/json")], PASSWORD));
    rig.origin.on("/text", |_| Reply::ok("pw=123456&id=91234567&note=my%20123456."));
    let (_agent, mut link) = rig.start().await;

    let result = link.call(get("/order")).await;
    let expected = json!({
        "amount": "[REDACTED]", "id": 91234567, "price": 123456.5, "debt": "[REDACTED]",
        "[REDACTED]": "a\n[REDACTED] b123456",
    });
    assert_eq!((result.json(), &result.header["redactions"]), (expected, &json!(4)));
    assert_eq!(link.call(get("/number")).await.json(), "[REDACTED]");
    assert_eq!(link.call(get("/text")).await.text(), "pw=[REDACTED]&id=91234567&note=my%20[REDACTED].");
}

#[tokio::test]
async fn a_short_secret_that_the_connections_own_template_joins_to_other_text_is_redacted() {
    let headers =
        "headers.X-Key = \"svc{{token}}\"\nheaders.X-Version = \"1.{{token}}.2\"\nquery.key = \"{{token}}x\"";
    let rig = rig_with(&format!("{BEARER}\n{headers}")).await;
    let (_agent, mut link) = rig.start().await;
    let result = link.call(get("/echo")).await;
    assert_eq!(rig.origin.last().head.matches(PASSWORD).count() as u64, result.header["redactions"]);
    assert!(
        rig.origin.last().head.contains("svc123456") && !result.text().contains(PASSWORD),
        "{}",
        result.text()
    );
}

#[tokio::test]
async fn a_number_in_the_request_that_happens_to_hold_a_short_secret_unmasks_no_encoded_echo() {
    let rig = rig_with(BEARER).await;
    let (_agent, mut link) = rig.start().await;
    for (text, redactions) in
        [("pw=123456;", 1), ("p=123456;x", 1), ("=123456", 1), ("t=1712345678", 0), ("=1234567", 0)]
    {
        for body in [BASE64_STANDARD.encode(text), hex::encode(text)] {
            rig.origin.on("/", move |_| Reply::ok(&body));
            assert_eq!(
                link.call(get("/conf?t=1712345678&u=1234567")).await.header["redactions"],
                redactions,
                "{text}"
            );
        }
    }
}

#[tokio::test]
async fn json_stays_valid_wherever_a_long_secret_falls() {
    let rig = rig_with(BEARER).await;
    let (_agent, mut link) = rig.start().await;
    for (secret, body, expected) in [
        ("1234567890123456", r#"[912345678901234567e2]"#, json!(["[REDACTED]"])),
        ("nothing-else", r#"["a\nothing-else"]"#, json!(["a[REDACTED]"])),
        (r"ends-in-a\", r#"["ends-in-a\"b"]"#, json!(["[REDACTED]b"])),
        (r#"left":"right"#, r#"{"a left":"right b"}"#, json!({ "a [REDACTED]": "[REDACTED] b" })),
    ] {
        rig.site.write("secrets/password", secret);
        rig.origin.on("/", move |_| Reply::ok(body));
        assert_eq!(link.call(get("/")).await.json(), expected, "{secret}");
    }
}

#[tokio::test]
async fn an_endpoint_that_repeats_the_request_treats_a_right_guess_like_a_wrong_one() {
    for credential in [BASIC, BEARER] {
        let rig = rig_with(credential).await;
        rig.origin.on("/search", |seen| {
            let next = format!("<{}&page=2>", seen.target());
            Reply::new(200, &[("Link", &next)], json!({ "query": query(seen) }).to_string())
        });
        rig.origin.on("/users/", |seen| Reply::new(404, &[], format!("no user {}", &seen.target()[7..])));
        rig.origin.on("/body", |seen| Reply::ok(&seen.body));
        let (_agent, mut link) = rig.start().await;

        let jobs: [fn(&str) -> Job; 8] = [
            |guess| get(&format!("/search?q={guess}")),
            |guess| get(&format!("/search?q=111111,{guess},222222")),
            |guess| get(&format!("/search?q=Authorization%3A%20Bearer%20{guess}")),
            |guess| get(&format!("/users/{guess}")),
            |guess| post("/body", format!(r#"{{"ids":[1,{guess}],"password":"{guess}"}}"#)),
            // This endpoint echoes the credential too.
            |guess| get(&format!("/echo?q={guess}")),
            |guess| get(&format!("/echo?q=Bearer+{guess}")),
            |guess| get("/echo").headers(&[("if-none-match", guess)]),
        ];
        for job in jobs {
            let [right, wrong] = [link.call(job(PASSWORD)).await, link.call(job(WRONG)).await];
            assert_eq!(without_guess(&right, PASSWORD), without_guess(&wrong, WRONG));
            assert_contains(&right.text(), PASSWORD);
        }

        for guess in [PASSWORD, WRONG] {
            let url = format!("/search?q={guess}");
            for (wanted, verdict) in [(guess, "pass"), ("REDACTED", "fail")] {
                let job = check(json!({ "type": "http", "url": url, "contains": wanted }));
                assert_eq!(link.call(job).await.json()["verdict"], verdict, "{guess} {wanted}");
            }
        }
    }
}

#[tokio::test]
async fn a_guess_that_comes_back_in_another_encoding_is_not_redacted() {
    let rig = rig_with(BASIC).await;
    rig.origin.on("/decoded", |seen| Reply::ok(query(seen)));
    rig.origin.on("/cursor", |seen| Reply::ok(BASE64_URL_SAFE.encode(query(seen))));
    let (_agent, mut link) = rig.start().await;
    let escaped = "%252531%252532%252533%252534%252535%252536";
    let mut urls =
        vec![format!("/decoded?{escaped}"), format!("/decoded?{}", BASE64_STANDARD.encode("svc:123456"))];
    for before in ["", "q=", "svc:", "x", "xy", "xyz"] {
        // A guess that is nearly right shares most of its base64 with the secret.
        urls.extend([PASSWORD, WRONG, "023456"].map(|guess| format!("/cursor?{before}{guess}")));
    }
    for url in urls {
        assert_eq!(link.call(get(&url)).await.header["redactions"], 0, "{url}");
    }
}

#[tokio::test]
async fn a_tools_arguments_are_not_redacted_in_its_result() {
    let repeat = |seen: &ReceivedRequest, id: &Value| {
        let arguments = serde_json::from_slice::<Value>(&seen.body).unwrap()["params"]["arguments"].take();
        let result =
            json!({ "structuredContent": { "arguments": arguments, "head": seen.headers("authorization") } });
        Reply::ok(json!({ "id": id, "result": result }).to_string())
    };
    let (rig, _) = mcp::serving(json!([mcp::tool("look", "Looks.")]), repeat).await;
    rig.store.on("/v1/kv/data/api", |_| Rig::vault_reply(PASSWORD));
    mcp::pin(&rig, &["look=read"]).await.ok();
    let (agent, mut link) = rig.start().await;
    for guess in [PASSWORD, WRONG] {
        assert_eq!(
            link.call(action("look", json!({ "text": guess }))).await.json()["structuredContent"],
            json!({ "arguments": { "text": guess }, "head": ["Bearer [REDACTED]"] })
        );
    }
    assert_contains(&agent.log(), IN_RESPONSE);
}

#[tokio::test]
async fn nothing_else_that_a_job_supplies_lets_a_real_echo_through() {
    let rig = rig_with(BEARER).await;
    rig.origin.on("/bare", |_| Reply::ok("<123456>"));
    rig.origin.on("/whoami", |seen| Reply::ok(json!({ "sent": seen.headers("authorization") }).to_string()));
    rig.origin.on("/packed", |seen| Reply::ok(BASE64_STANDARD.encode(seen.headers("authorization")[0])));
    let (agent, mut link) = rig.start().await;
    for job in [
        get("/bare?q=12345&r=23456&s=123457&t=Bearer"),
        get("/bare?q=91234567"),
        // The target never sees this header.
        get("/bare").headers(&[("x-guess", PASSWORD)]),
    ] {
        assert_eq!(link.call(job).await.text(), "<[REDACTED]>");
    }
    assert!(!agent.log().contains(IN_REQUEST));

    let guesses = Vec::from_iter((120_000..130_000).map(|guess| guess.to_string())).join(" ");
    assert_eq!(link.call(post("/whoami", guesses.clone())).await.json()["sent"][0], "Bearer [REDACTED]");
    assert_eq!(link.call(post("/packed", guesses)).await.header["redactions"], 1);
    assert_contains(&agent.log(), IN_REQUEST);
}

#[tokio::test]
async fn the_admin_is_told_once_of_an_echo_and_of_a_request_that_held_the_secret() {
    let rig = Rig::new().await;
    rig.origin.on("/address", |_| Reply::ok("10.0.0.1"));
    rig.origin.on("/down", |_| Reply::hang_up());
    let (agent, mut link) = rig.start().await;
    let counts = || [IN_RESPONSE, IN_REQUEST].map(|warning| agent.log().matches(warning).count());
    assert_contains(&link.call(get("/address").with("audience", "model")).await.text(), "[IP:");
    assert_eq!(counts(), [0, 0]);

    for _ in 0..5 {
        link.call(get("/echo")).await;
    }
    assert_eq!(counts(), [1, 0]);
    for _ in 0..5 {
        link.call(get(&format!("/down?q={}", utf8_percent_encode(SECRET, NON_ALPHANUMERIC)))).await;
    }
    assert_eq!(counts(), [1, 1]);
    assert_contains(&agent.wait_for_log(IN_REQUEST).await, "api");
    rig.assert_secrets_not_leaked(&agent, &link, &[SECRET_CORE]);
}

#[tokio::test]
async fn base64_of_utf_16_is_redacted_in_both_byte_orders_at_every_alignment() {
    let rig = rig_with(BEARER).await;
    let (_agent, mut link) = rig.start().await;
    for secret in [SECRET, "pässwörd-😀-canary"] {
        rig.site.write("secrets/password", secret);
        for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            for before in ["", "a", "ab"] {
                let utf16 = Vec::from_iter(format!("{before}{secret}!").encode_utf16().flat_map(to_bytes));
                let body = [BASE64_STANDARD, BASE64_URL_SAFE].map(|engine| engine.encode(&utf16)).join(" ");
                rig.origin.on("/", move |_| Reply::ok(&body));
                let text = link.call(get("/")).await.text();
                assert!(
                    text.split(' ').all(|part| part.contains("[REDACTED]") && part.len() <= 26),
                    "{text}"
                );
            }
        }
    }
}

#[tokio::test]
async fn a_cookie_that_an_mcp_server_renews_is_redacted() {
    let renew = |_: &ReceivedRequest, id: &Value| {
        let result = json!({ "id": id, "result": { "structuredContent": "renewed-canary" } });
        Reply::new(200, &[("Set-Cookie", "TOKEN=renewed-canary; path=/")], result.to_string())
    };
    let (rig, _) = mcp::serving(json!([mcp::tool("look", "Looks.")]), renew).await;
    rig.origin.on("/login", |_| Reply::new(200, &[("Set-Cookie", "TOKEN=first-canary")], ""));
    let login = "[login]\npath = \"/login\"\njson.password = \"{{token}}\"\ncapture.session = \"cookie:TOKEN\"\n[mcp]";
    rig.site.replace("connections/api.toml", "bearer_token", "login");
    rig.site.replace("connections/api.toml", "[mcp]", login);
    mcp::pin(&rig, &["look=read"]).await.ok();
    let (_agent, mut link) = rig.start().await;
    assert_eq!(link.call(action("look", json!({}))).await.json()["structuredContent"], "[REDACTED]");
}

/// Starts a job that stays open, so that later jobs can share the credential that it has prepared.
async fn keep_a_job_open(rig: &Rig, link: &mut PlaneLink) {
    rig.origin.on("/held", |_| Reply::ok("").held());
    let before = rig.origin.requests().len();
    link.send(&[get("/held")]).await;
    rig.origin.wait_for_requests(before + 1).await;
}

#[tokio::test]
async fn a_right_guess_in_one_job_unmasks_nothing_in_a_job_that_runs_beside_it() {
    let rig = rig_with(BEARER).await;
    rig.origin.on("/leak", |_| Reply::ok(format!("it is {PASSWORD}")));
    rig.origin.on("/guess", |_| Reply::ok("").held());
    let (_agent, mut link) = rig.start().await;
    link.send(&[get(&format!("/guess?q=Bearer+{PASSWORD}"))]).await;
    rig.origin.wait_for_requests(1).await;

    assert_eq!(link.call(get("/leak")).await.text(), "it is [REDACTED]");
    assert_contains(&link.call(get(&format!("/leak?q={PASSWORD}"))).await.text(), PASSWORD);
    assert_eq!(link.call(get("/leak")).await.text(), "it is [REDACTED]");
}

#[tokio::test]
async fn a_secret_that_changes_while_a_job_runs_is_sent_and_redacted_by_the_next_job() {
    for credential in [BASIC, BEARER] {
        let rig = rig_with(credential).await;
        let (_agent, mut link) = rig.start().await;
        for password in ["first-password", "other-password"] {
            rig.site.write("secrets/password", password);
            keep_a_job_open(&rig, &mut link).await;
            let echo = link.call(get("/echo")).await.text();
            let sent = match credential {
                BASIC => BASE64_STANDARD.encode(format!("svc:{password}")),
                _ => password.into(),
            };
            assert_contains(rig.origin.last().headers("authorization")[0], &sent);
            assert!(echo.contains("[REDACTED]") && !echo.contains(&sent), "{echo}");
        }
    }
}

#[tokio::test]
async fn jobs_that_run_together_share_no_header_that_depends_on_the_request_or_on_an_older_file() {
    let header = |template| {
        format!("kind = \"api_key\"\nsecrets.api_key = \"file:password\"\nheaders.x-proof = \"{template}\"")
    };
    let rig = Rig::new().await;
    rig.site.write("secrets/password", PASSWORD);
    rig.connection("api", &header("{{api_key}}"));
    let (_agent, mut link) = rig.start().await;
    keep_a_job_open(&rig, &mut link).await;
    for (template, expected) in [
        ("new {{api_key}}", format!("new {PASSWORD}")),
        ("{{api_key}} {{request.pathAndQuery}}", format!("{PASSWORD} /mine")),
        (
            "{{api_key}} {{base64(request.pathAndQuery)}}",
            format!("{PASSWORD} {}", BASE64_STANDARD.encode("/mine")),
        ),
    ] {
        rig.connection("api", &header(template));
        rig.site.legate(&["reload"]).await.ok();
        keep_a_job_open(&rig, &mut link).await;
        link.call(get("/mine")).await;
        assert_eq!(rig.origin.last().headers("x-proof"), [expected]);
    }
}
