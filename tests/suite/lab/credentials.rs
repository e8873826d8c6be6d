//! Tests each kind of credential against a real program (LEGATE-SEC-020).

use std::process::Stdio;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use legate_tests::lab::*;
use legate_tests::*;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

async fn openssl(rig: &Rig, arguments: &str) -> String {
    Output::of(tool("openssl").current_dir(rig.site.path("")).args(arguments.split(' '))).await.ok()
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn openssl_recomputes_each_signature_from_what_was_sent() {
    let (rig, key) = (Rig::new().await, [0xfe; 40]);
    openssl(&rig, "genpkey -algorithm ed25519 -out cdp.pem").await;
    let fields = json!({ "key": "key-canary", "secret": BASE64_STANDARD.encode(key), "cdp": rig.site.read("cdp.pem") });
    rig.write_manual_example("exchange", &rig.origin.url(), &fields);
    rig.site.replace(
        "connections/api.toml",
        "[headers]",
        "cdp = \"kept:exchange#cdp\"\n[values]\nname = \"keys/7\"\n[headers]",
    );
    rig.site.append(
        "connections/api.toml",
        "Hex = \"{{hmac_sha256(api_key, request.url)}}\"\nJwt = \"{{cdp_jwt(name, cdp)}}\"\n",
    );
    rig.also_approve_posts();
    let (agent, mut link) = rig.start().await;
    assert_eq!(link.call(post("/echo/caf\u{e9}?a=b c", [0, 255, b'\n'])).await.outcome(), "200");
    let seen = rig.origin.last();
    let [time, sign, hexed, jwt] =
        ["access-timestamp", "access-sign", "hex", "jwt"].map(|name| seen.headers(name)[0]);

    let hmac = async |key: &[u8], message: &[&[u8]]| {
        rig.site.write("message", message.concat());
        openssl(&rig, &format!("mac -digest SHA256 -macopt hexkey:{} -in message HMAC", hex::encode(key)))
            .await
            .trim()
            .to_lowercase()
    };
    let signed = [time.as_bytes(), b"POST", seen.target().as_bytes(), &seen.body];
    assert_eq!(hex::encode(BASE64_STANDARD.decode(sign).unwrap()), hmac(&key, &signed).await);
    assert_eq!(hexed, hmac(b"key-canary", &[rig.origin.url().as_bytes(), seen.target().as_bytes()]).await);

    let (message, signature) = jwt.rsplit_once('.').unwrap();
    rig.site.write("message", message);
    rig.site.write("signature", BASE64_URL_SAFE_NO_PAD.decode(signature).unwrap());
    openssl(&rig, "pkeyutl -verify -inkey cdp.pem -rawin -in message -sigfile signature").await;
    let mut parts = message
        .split('.')
        .map(|part| serde_json::from_slice::<Value>(&BASE64_URL_SAFE_NO_PAD.decode(part).unwrap()).unwrap());
    let (mut header, now) = (parts.next().unwrap(), time.parse::<i64>().unwrap());
    assert_eq!(header["nonce"].take().as_str().unwrap().len(), 32);
    assert_eq!(header, json!({ "alg": "EdDSA", "kid": "keys/7", "typ": "JWT", "nonce": null }));
    let uri = format!("POST {}/echo/caf%C3%A9", rig.origin.address);
    assert_eq!(
        parts.next().unwrap(),
        json!({ "iss": "cdp", "sub": "keys/7", "uri": uri, "nbf": now, "exp": now + 120 })
    );
    rig.assert_secrets_not_leaked(&agent, &link, &[sign, hexed, signature, "canary"]);
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn lighttpd_takes_digest_responses_in_each_hash() {
    for algorithm in ["MD5", "SHA-256"] {
        let (rig, port) = (Rig::new().await, free_port());
        rig.site.write("../www/outlets", "all on");
        rig.site.write("../users", "legate:pass word-canary\n");
        let config = format!(
            r#"server.modules = ("mod_auth", "mod_authn_file")
            server.bind = "127.0.0.1"
            server.port = {port}
            server.document-root = "{}"
            auth.backend = "plain"
            auth.backend.plain.userfile = "{}"
            auth.require = ("/" => ("method" => "digest", "algorithm" => "{algorithm}", "realm" => "PDU", "require" => "valid-user"))
            "#,
            rig.site.path("../www").display(),
            rig.site.path("../users").display(),
        );
        rig.site.write("../lighttpd.conf", config);
        let _server = Process::start(tool("lighttpd").arg("-Df").arg(rig.site.path("../lighttpd.conf")));
        wait_for_port(port).await;
        rig.write_manual_example(
            "pdu",
            &format!("http://127.0.0.1:{port}"),
            &json!({ "password": "pass word-canary" }),
        );
        rig.also_approve_posts();
        let (agent, mut link) = rig.start().await;
        assert_eq!(link.call(post("/outlets?n=1", "on")).await.text(), "all on", "{algorithm}");
        link.send(&Vec::from_iter((0..16).map(|_| get("/outlets")))).await;
        assert!(link.next_records(16).await.iter().all(|result| result.text() == "all on"));
        rig.site.write("../kept/pdu", r#"{"password":"wrong-canary"}"#);
        assert_eq!(link.call(get("/outlets")).await.outcome(), "401");
        rig.assert_secrets_not_leaked(&agent, &link, &["canary", "response="]);
    }
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn client_credentials_obtain_and_renew_tokens_at_a_real_server() {
    let (rig, server) = tokio::join!(Rig::new(), OauthServer::start());
    rig.write_manual_example("billing", &server.url, &json!({ "client_secret": OauthServer::CLIENT_SECRET }));
    let (agent, link) = rig.start().await;
    let link = tokio::sync::Mutex::new(link);
    until("a renewal", async || {
        assert_eq!(link.lock().await.call(get("/api")).await.text(), "invoices:read [REDACTED]");
        (server.granted("client_credentials").len() == 2).then_some(())
    })
    .await;
    rig.site.write("../kept/billing", r#"{"client_secret":"wrong-canary"}"#);
    let mut link = link.into_inner();
    assert_eq!(link.call(get("/api")).await.outcome(), "auth_failed/refused no");
    assert_contains(&agent.log(), "client authentication failed");
    rig.assert_secrets_not_leaked(&agent, &link, &server.secrets());
}

async fn link(rig: &Rig, server: &OauthServer, by_pasting: bool) {
    let mut command =
        rig.site.command(&["connections", "link", "api", "--redirect-uri", &server.redirect_uri]);
    command.args(by_pasting.then_some("--paste")).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let address = server.sign_in(&lines.next_line().await.unwrap().unwrap()).await;
    if by_pasting {
        child.stdin.take().unwrap().write_all(format!("{address}\n").as_bytes()).await.unwrap();
    } else {
        let visit = async |url: String| http_client(&rig.pki).get(url).send().await.unwrap().status();
        assert_eq!(visit(format!("{}?code=forged&state=x", server.redirect_uri)).await, 404);
        assert_eq!(visit(address).await, 200);
    }
    assert_contains(&lines.next_line().await.unwrap().unwrap(), "api is linked");
    assert!(child.wait().await.unwrap().success());
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn two_replicas_share_a_rotating_refresh_token_in_vault_and_never_spend_one_twice() {
    let (rig, server) = tokio::join!(Rig::new(), OauthServer::start());
    let vault = Vault::start(&rig).await;
    vault.serve(&rig, &["kv/*"]).await;
    let policy = r#"path "kv/data/*" { capabilities = ["read", "create", "update"] }"#;
    vault.write("sys/policies/acl/legate", json!({ "policy": policy })).await;
    vault.write("kv/data/calendar", json!({ "data": { "client_secret": OauthServer::CLIENT_SECRET } })).await;
    rig.site.append("agent.toml", "writable = [\"kv/legate/**\", \"old/**\"]\n");
    rig.write_manual_example("calendar", &server.url, &json!({}));
    rig.site
        .write("connections/api.toml", rig.site.read("connections/api.toml").replace("kept:", "vault:kv/"));
    link(&rig, &server, false).await;

    let (first, one) = rig.start().await;
    let second =
        Process::start(rig.site.command(&["run"]).env("LEGATE_STATE_DIR", rig.site.path("../second")));
    let links = [one, rig.plane.accept().await].map(tokio::sync::Mutex::new);
    let burst = async |link: &tokio::sync::Mutex<PlaneLink>| {
        let mut link = link.lock().await;
        link.send(&Vec::from_iter((0..4).map(|_| get("/api")))).await;
        link.next_records(4).await
    };
    for rotations in 1..=4 {
        until("a rotation", async || {
            for result in futures_util::future::join_all(links.iter().map(burst)).await.iter().flatten() {
                assert_eq!(result.text(), "openid offline_access [REDACTED]", "{}", result.outcome());
            }
            (server.granted("refresh_token").len() >= rotations).then_some(())
        })
        .await;
    }
    assert!(!server.process.log().contains("refused"));

    // Put a used refresh token back in the store. The server revokes the grant when that token is sent again.
    let spent = server.granted("authorization_code")[0]["refresh_token"].take();
    vault.write("kv/data/legate/calendar", json!({ "data": { "refresh_token": spent } })).await;
    for link in &links {
        assert!(burst(link).await.iter().all(|result| result.outcome() == "auth_failed/relink no"));
    }
    assert_eq!(server.process.log().matches("refused invalid_grant").count(), 1);
    link(&rig, &server, true).await;
    for (agent, link) in [&first, &second].into_iter().zip(&links) {
        assert!(burst(link).await.iter().all(|result| result.outcome() == "200"));
        rig.assert_secrets_not_leaked(agent, &*link.lock().await, &server.secrets());
    }

    vault.mount_kv("old", 1).await;
    vault
        .write(
            "sys/policies/acl/legate",
            json!({ "policy": format!("{policy}\npath \"old/*\" {{ capabilities = [\"read\"] }}") }),
        )
        .await;
    vault.write("old/calendar", json!({ "refresh_token": "unspent" })).await;
    rig.site.replace("connections/api.toml", "vault:kv/legate/", "vault:old/");
    assert_contains(&rig.site.legate(&["call", "api", "/api"]).await.stderr, "no check-and-set");
}
