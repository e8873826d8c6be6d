//! Named queries on a real PostgreSQL, as a dynamic user from a real Vault (LEGATE-SEC-022).

use legate_tests::lab::{Postgres, tool};
use legate_tests::*;
use serde_json::json;

use super::vault_lifetimes::{dynamic_users, with_dynamic_users};

/// Every user may write to this table, so only the agent's read-only transaction prevents a write.
const SCHEMA: &str =
    "create table orders (id bigint, customer text, total numeric, placed timestamptz, tags text[]);
    insert into orders select n, 'c' || n % 2, n * 1.10, '2026-01-01Z', '{a}' from generate_series(1, 6) n;
    grant all on orders to public;
    create function wipe() returns int language sql as 'delete from orders; select 1'";
const QUERIES: &str = r#"
[postgres]
database = "postgres"
max_rows = 3
timeout = "50s"
[postgres.queries]
all = { description = "All.", sql = "select id from orders order by id desc; " }
me = { description = "Me.", sql = "select current_user as name, ssl from pg_stat_ssl where pid = pg_backend_pid() -- mine" }
wipe = { description = "Wipes.", sql = "select wipe()" }
slow = { description = "Slow.", sql = "select pg_sleep(60)" }
large = { description = "Large.", sql = "select repeat('a', 50000000)" }
two = { description = "Two.", sql = "select 1) a; commit; delete from orders; select * from (select 1" }
stalls = { description = "Stalls.", sql = "select repeat('a', 900000), pg_sleep(n / 3 * 60) from generate_series(1, 3) n" }
table = { description = "Table.", sql = "select $1::text::regclass", parameters = ["name"], input.properties.name = {} }
[postgres.queries.of]
description = "A customer's orders."
sql = "select * from orders where customer = $1 and ($2::bigint is null or id = $2) and $3::text[] && tags order by id"
parameters = ["customer", "id", "tags"]
input = { required = ["customer"], properties = { customer.type = "string", id = {}, tags.type = "array" } }
"#;

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn a_dynamic_user_runs_only_the_named_queries_read_only_and_within_limits() {
    let (rig, _vault, postgres) = with_dynamic_users(None, ("1h", "1h")).await;
    assert_queries_stay_within_limits(&rig, &postgres, postgres.port).await;
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn the_same_holds_through_pgbouncer() {
    let (rig, _vault, postgres) = with_dynamic_users(None, ("1h", "1h")).await;
    let (_pgbouncer, port) = postgres.pgbouncer(8).await;
    assert_queries_stay_within_limits(&rig, &postgres, port).await;
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn processes_share_one_session_of_pgbouncer_that_has_the_certificate_of_postgresqls_own_recipe() {
    let rig = Rig::new().await;
    let postgres = Postgres::start(&rig).await;
    postgres
        .query_as(
            "postgres",
            "",
            "create user app password 'app-password'; create type mood as enum ('good')",
        )
        .await
        .ok();
    let recipe =
        "req -new -x509 -days 365 -nodes -text -out server.crt -keyout server.key -subj /CN=localhost";
    Output::of(tool("openssl").args(recipe.split(' ')).current_dir(rig.site.path("../postgres"))).await.ok();
    let (_pgbouncer, port) = postgres.pgbouncer(1).await;
    rig.site.write("secrets/password", "app-password");
    let connection = format!(
        r#"protocol = "postgres"
        kind = "basic_auth"
        origins = ["tcp://localhost:{port}"]
        values.username = "app"
        secrets.password = "file:password"
        tls.ca_files = ["../postgres/server.crt"]
        [postgres]
        database = "postgres"
        queries.mood = {{ description = "A.", sql = "select $1::mood as mood", parameters = ["mood"], input.properties.mood = {{}} }}"#
    );
    rig.site.write("connections/api.toml", connection);
    // Each process numbers its statements from zero, and a custom type makes the driver prepare more of them.
    let calls =
        (0..8).map(|_| rig.site.legate(&["call", "api", "--action", "mood", "-d", r#"{"mood":"good"}"#]));
    for call in futures_util::future::join_all(calls).await {
        assert_eq!(call.ok(), r#"{"rows":[{"mood":"good"}],"truncated":false}"#);
    }
}

async fn assert_queries_stay_within_limits(rig: &Rig, postgres: &Postgres, port: u16) {
    postgres.query_as("postgres", "", SCHEMA).await.ok();
    let secrets = "secrets = { username = \"vault:database/creds/app#username\", password = \"vault:database/creds/app#password\" }";
    let head = format!(
        "protocol = \"postgres\"\nkind = \"basic_auth\"\norigins = [\"tcp://127.0.0.1:{port}\"]\n{secrets}"
    );
    rig.site.write("connections/api.toml", head + QUERIES);
    rig.site.write("allowlist.toml", "");
    rig.site.legate(&["allowlist", "add", &format!("tcp://127.0.0.1:{port}"), "--yes"]).await.ok();
    let (mut agent, mut link) = rig.start().await;

    let of =
        |customer: &str, id| action("of", json!({ "customer": customer, "id": id, "tags": ["x\",\\", "a"] }));
    let one = r#"{"rows":[{"id":3,"customer":"c1","total":3.30,"placed":"2026-01-01T00:00:00+00:00","tags":["a"]}],"truncated":false}"#;
    assert_eq!(link.call(of("c1", json!(3.0))).await.text(), one);
    assert_eq!(link.call(of("c1", json!(null))).await.json()["truncated"], false);
    assert_eq!(link.call(of("c1' or 'a'='a", json!(null))).await.json()["rows"], json!([]));
    assert_eq!(
        link.call(action("all", json!({}))).await.json(),
        json!({ "rows": [{ "id": 6 }, { "id": 5 }, { "id": 4 }], "truncated": true })
    );
    assert_eq!(
        link.call(action("me", json!({}))).await.json()["rows"],
        json!([{ "name": "[REDACTED]", "ssl": true }])
    );
    for (job, expected) in [
        (of("c1", json!("input-canary")), "invalid_request/input yes"),
        (action("all", json!({ "sql": "delete from orders" })), "invalid_request/input no"),
        (
            Job { body: br#"{"customer":"c1","id":3.0000000000000000001}"#.into(), ..of("", json!(0)) },
            "invalid_request/input no",
        ),
        (action("table", json!({ "name": "input-canary" })), "fetch_failed/query yes"),
        (action("wipe", json!({})), "outside_connection/read_only yes"),
        (action("two", json!({})), "fetch_failed/query yes"),
    ] {
        assert_eq!(link.call(job).await.outcome(), expected);
    }
    let change_timeout = async |from: &str, to: &str| {
        rig.site.replace("connections/api.toml", from, to);
        rig.site.legate(&["reload"]).await.ok();
    };
    change_timeout("50s", "500ms").await;
    assert_eq!(link.call(action("slow", json!({}))).await.outcome(), "timeout/query yes");
    change_timeout("500ms", "50s").await;
    assert!(link.call(action("large", json!({}))).await.outcome().starts_with("size_exceeded/response"));
    assert!(agent.peak_memory_mib() < 90 && !agent.log().contains("input-canary"));
    assert_eq!(postgres.query_as("postgres", "", "select count(*) from orders").await.ok(), "6\n");

    // No query keeps running after its job ends, whether the rows are too large, or the job times out or is
    // cancelled.
    let sleepers = async |count: &str| {
        let sql = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'";
        (postgres.query_as("postgres", "", sql).await.ok().trim() == count).then_some(())
    };
    let within = |ms: u64, name: &str| {
        let mut job = action(name, json!({}));
        job.header["timeout_ms"] = ms.into();
        job
    };
    assert!(link.call(action("stalls", json!({}))).await.outcome().starts_with("size_exceeded/response"));
    assert!(link.call(within(1000, "slow")).await.outcome().starts_with("timeout"));
    until("no query", async || sleepers("0").await).await;
    let jobs = Vec::from_iter((0..4).map(|_| within(10_000, "slow")));
    link.send(&jobs).await;
    until("four queries", async || sleepers("4").await).await;
    for job in &jobs {
        link.control(json!({ "type": "cancel", "id": job.id() })).await;
        assert_eq!(link.next().await.outcome(), "cancelled maybe");
    }
    assert_eq!(link.call(within(500, "all")).await.outcome(), "timeout no");
    assert_eq!(link.call(action("all", json!({}))).await.outcome(), "200");

    // When the database stops accepting a user, the agent obtains a new user for a later call.
    let expel = "do $$ declare name text; begin for name in select rolname from pg_roles where rolname like 'v-%' \
        loop execute format('alter role %I password %L', name, 'other'); end loop; end $$";
    postgres.query_as("postgres", "", expel).await.ok();
    // A new consumer needs a new session, and so a login.
    let newcomer = action("all", json!({})).with("consumer", "newcomer");
    assert_eq!(link.call(newcomer).await.outcome(), "auth_failed/refused no");
    until("a new user", async || {
        (link.call(action("all", json!({}))).await.outcome() == "200").then_some(())
    })
    .await;
    agent.terminate();
    assert_eq!((agent.exit_status().await, dynamic_users(postgres).await), (Some(0), 0));

    rig.site.write("secrets/login", "a-login");
    rig.site.write(
        "connections/api.toml",
        rig.site
            .read("connections/api.toml")
            .replace(secrets, "secrets = { username = \"file:login\", password = \"file:login\" }"),
    );
    rig.site.write("ca.pem", Pki::new("Another Root").pem());
    assert_contains(&rig.site.legate(&["call", "api", "--action", "all"]).await.stderr, "tls_failed");
    assert!(!postgres.process.log().contains("a-login"));
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn rows_are_filtered_and_a_truncated_result_still_says_so() {
    let (rig, _vault, postgres) = with_dynamic_users(None, ("1h", "1h")).await;
    let connection = format!(
        r#"protocol = "postgres"
        kind = "basic_auth"
        origins = ["tcp://127.0.0.1:{}"]
        secrets = {{ username = "vault:database/creds/app#username", password = "vault:database/creds/app#password" }}
        [postgres]
        database = "postgres"
        max_rows = 1
        queries.all = {{ description = "All.", sql = "select n as id, 4012888888881881 as card, 'planted' as born from generate_series(1, 2) n" }}
        queries.fails = {{ description = "Fails.", sql = "select ('plan' || 'ted' || n)::int from generate_series(1, 2) n" }}
        [[filter]]
        mask = ["card"]
        keep = ["$.rows[*].id", "$.rows[*].card"]"#,
        postgres.port
    );
    rig.site.write("connections/api.toml", connection);
    let (agent, mut link) = rig.start().await;
    let result = link.call(action("all", json!({}))).await.json();
    let card = &result["rows"][0]["card"];
    assert_contains(card.as_str().unwrap(), "[CARD:");
    assert_eq!(result, json!({ "rows": [{ "id": 1, "card": card }], "truncated": true }));
    assert_eq!(link.call(action("fails", json!({}))).await.outcome(), "invalid_request/input yes");
    assert!(!(agent.log() + &rig.site.audit_text()).contains("planted"));

    rig.site.replace("connections/api.toml", "$.rows[*].id", "$.id");
    assert_contains(&rig.site.legate(&["check"]).await.stderr, "write `$.rows[*].COLUMN`");
}

#[tokio::test]
#[ignore = "needs the lab: tests/lab/run"]
async fn a_session_is_reused_only_for_the_same_consumer_and_login_and_keeps_no_state() {
    let rig = Rig::new().await;
    let postgres = Postgres::start(&rig).await;
    let sql = async |sql| postgres.query_as("postgres", "", sql).await.ok().trim().to_owned();
    sql("create user app password 'app-password'; create type mood as enum ('good'); create type size as enum ('big')").await;
    rig.site.write("secrets/password", "app-password");
    let connection = format!(
        r#"protocol = "postgres"
        kind = "basic_auth"
        origins = ["tcp://127.0.0.1:{}"]
        values.username = "app"
        secrets.password = "file:password"
        concurrency = 2
        [postgres]
        database = "postgres"
        queries.pid = {{ description = "A.", sql = "select pg_backend_pid() as pid, pg_advisory_lock(7)::text" }}
        queries.mood = {{ description = "A.", sql = "select $1::mood", parameters = ["v"], input.properties.v = {{}} }}
        queries.size = {{ description = "A.", sql = "select $1::size", parameters = ["v"], input.properties.v = {{}} }}"#,
        postgres.port
    );
    rig.site.write("connections/api.toml", connection);
    let (_agent, mut link) = rig.start().await;
    let pid = async |link: &mut PlaneLink, consumer: &str| {
        link.call(action("pid", json!({})).with("consumer", consumer)).await.json()["rows"][0]["pid"]
            .as_u64()
            .unwrap()
    };
    let first = pid(&mut link, "first").await;
    assert_eq!(pid(&mut link, "first").await, first);
    assert_eq!(sql("select count(*) from pg_locks where locktype = 'advisory'").await, "0");
    let second = pid(&mut link, "second").await;
    assert_ne!(second, first);

    sql("select pg_terminate_backend(pid, 10000) from pg_stat_activity where usename = 'app'").await;
    assert_ne!(pid(&mut link, "second").await, second);
    for (name, value) in [("mood", "good"), ("size", "big"), ("mood", "good")] {
        assert_eq!(link.call(action(name, json!({ "v": value }))).await.outcome(), "200");
    }

    pid(&mut link, "first").await;
    rig.site.write("secrets/password", "a-wrong-password");
    assert_eq!(
        link.call(action("pid", json!({})).with("consumer", "first")).await.outcome(),
        "auth_failed/refused no"
    );
    rig.site.write("secrets/password", "app-password");
    pid(&mut link, "first").await;
    std::fs::remove_file(rig.site.path("connections/api.toml")).unwrap();
    rig.site.legate(&["reload"]).await.ok();
    let open = "select count(*) from pg_stat_activity where usename = 'app'";
    until("every session to close", async || (sql(open).await == "0").then_some(())).await;
}
