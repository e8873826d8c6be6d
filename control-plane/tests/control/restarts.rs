//! What the database keeps through a crash, and what happens when it cannot (LEGATE-SEC-012).

use std::fs;

use legate_protocol::{Code, Failure, PlaneRecord, Sent};
use serde_json::{Value, json};

use crate::support::{Control, Home, answer, failure, soon, text};

fn write(body: &str) -> Value {
    json!({ "id": "order 1", "url": "/orders?private-query", "method": "POST", "body": body })
}

#[tokio::test]
async fn after_a_crash_a_write_goes_only_to_its_instance_byte_for_byte() {
    let control = Control::start().await;
    let mut first = control.link("dc1", "i-1", 1).await;
    let call = control.submit("dc1", write("private-body"));
    let (job, sent) = first.job().await;
    call.hang_up();
    let home = control.kill().await;
    assert!(home.stores("order 1") && !home.stores("private-"));

    let control = Control::start_in(home).await;
    let mut roomier = control.link("dc1", "i-2", 9).await;
    let on_record = control.find("dc1", "order%201").ok().await;
    assert_eq!(
        on_record,
        json!({ "id": "order 1", "instance": "i-1", "sent_at": job.sent_at, "sent": "maybe" })
    );
    control.submit("dc1", write("another body")).problem(409, "id_taken").await;
    let mut impatient = write("private-body");
    impatient["timeout_ms"] = 1.into();
    assert_eq!(control.submit("dc1", impatient).ok().await["error"]["sent"], "maybe");

    let mut again = control.link("dc1", "i-1", 1).await;
    assert_eq!(again.record().await, PlaneRecord::Cancel { id: job.id.clone() });
    let call = control.submit("dc1", write("private-body"));
    assert_eq!(again.job().await.1, sent);
    again.send(answer(&job.id, true), b"done").await;
    assert_eq!(call.ok().await["body"], "done");

    let error = &control.submit("dc1", write("private-body")).ok().await["error"];
    assert_eq!([&error["code"], &error["sent"]], ["duplicate", "yes"]);
    roomier.assert_idle().await;
}

#[tokio::test]
async fn a_write_that_is_handed_back_is_on_record_at_its_new_instance() {
    let control = Control::start().await;
    let mut leaving = control.link("dc1", "i-1", 9).await;
    let mut staying = control.link("dc1", "i-2", 1).await;
    let call = control.submit("dc1", write(""));
    let (job, _) = leaving.job().await;
    leaving.send(failure(&job.id, Failure::new(Code::Draining, Sent::No)), b"").await;
    assert!(!staying.job().await.0.failover);
    call.hang_up();

    let control = Control::start_in(control.kill().await).await;
    assert_eq!(control.find("dc1", "order%201").ok().await["instance"], "i-2");
}

#[tokio::test]
async fn a_write_that_cannot_be_recorded_is_not_sent_and_reads_go_on() {
    let control = Control::start().await;
    let mut agent = control.link("dc1", "i-1", 9).await;
    let database = rusqlite::Connection::open(control.home.dir.join("control.db")).unwrap();
    let fail = "CREATE TRIGGER full BEFORE INSERT ON writes BEGIN SELECT raise(FAIL, 'disk full'); END";
    database.execute_batch(fail).unwrap();

    let error = &control.submit("dc1", write("")).ok().await["error"];
    assert_eq!([&error["code"], &error["reason"], &error["sent"]], ["internal", "storage", "no"]);
    let _read = control.get("dc1", "/read");
    assert_eq!(agent.job().await.0.task.http().unwrap().url, "/read");

    database.execute_batch("DROP TRIGGER full").unwrap();
    let _write = control.submit("dc1", write(""));
    assert_eq!(agent.job().await.0.id.as_str(), "order 1");
}

#[tokio::test]
async fn a_database_that_cannot_be_trusted_stops_the_server_and_is_left_as_it_is() {
    let home = Home::new().await;
    home.token("dc1").await;
    let file = home.dir.join("control.db");
    let sound = fs::read(&file).unwrap();
    let with = |at: usize, bytes: &[u8]| [&sound[..at], bytes, &sound[at + bytes.len()..]].concat();
    for (content, cause) in [
        (with(0, b"garbage"), "it is damaged"),
        (with(3 * 4096, &[0xff; 4096]), "it is damaged"),
        (with(60, &[0, 0, 0, 99]), "a newer release wrote it"),
        (Vec::new(), "it is empty"),
    ] {
        fs::write(&file, &content).unwrap();
        let output = home.run(&["serve"]).await;
        assert!(output.status.code() == Some(2) && text(&output.stderr).contains(cause), "{output:?}");
        assert!(fs::read(&file).unwrap() == content, "{cause}: the file changed");
    }
    fs::remove_file(&file).unwrap();
    assert_eq!((home.run(&["serve"]).await.status.code(), file.exists()), (Some(2), false));
}

#[tokio::test]
async fn only_one_server_runs_on_a_directory() {
    let control = Control::start().await;
    assert!(text(&control.home.run(&["serve"]).await.stderr).contains("another server runs on it"));
}

#[tokio::test]
async fn an_id_that_the_plane_chose_is_as_safe_to_ask_again_with_even_for_a_get() {
    let control = Control::start().await;
    let mut agent = control.link("dc1", "i-1", 9).await;
    let mut ended = Vec::new();
    for (method, is_answered) in [("POST", true), ("GET", true), ("GET", false)] {
        let mut request =
            json!({ "url": "/reboot", "method": method, "timeout_ms": if is_answered { 60_000 } else { 1 } });
        let call = control.submit("dc1", request.clone());
        let (job, _) = agent.job().await;
        if is_answered {
            agent.send(answer(&job.id, true), b"").await;
        }
        agent.record().await;
        (request["id"], request["timeout_ms"]) = (call.ok().await["id"].take(), 1.into());
        ended.push(request);
    }

    let control = Control::start_in(control.kill().await).await;
    let mut other = control.link("dc1", "i-2", 9).await;
    for request in &ended[..2] {
        let code = control.submit("dc1", request.clone()).ok().await["error"].take();
        assert!(
            code["code"] == "duplicate" || request["method"] == "POST" && code["sent"] == "maybe",
            "{code}"
        );
    }
    other.assert_idle().await;
    let _again = control.submit("dc1", ended[2].clone());
    assert!(other.job().await.0.failover);
}

#[tokio::test]
async fn a_version_2_database_loses_no_row_to_one_that_a_wrong_clock_dated() {
    let home = Home::new().await;
    for file in ["control.db", "control.db-wal", "control.db-shm"] {
        fs::remove_file(home.dir.join(file)).ok();
    }
    let rows = "
        INSERT INTO writes VALUES ('dc1', 'stale', 'i', x'', (unixepoch() - 2 * 86400) * 1000, 1, NULL, 1),
            ('dc1', 'recent', 'i', x'', (unixepoch() - 3600) * 1000, 1, NULL, 1),
            ('dc1', 'future', 'i', x'', (unixepoch() + 365 * 86400) * 1000, 1, NULL, 1);
        PRAGMA user_version = 2; PRAGMA journal_mode = WAL;";
    let database = rusqlite::Connection::open(home.dir.join("control.db")).unwrap();
    let schema =
        [include_str!("../../src/store/migrations/1.sql"), include_str!("../../src/store/migrations/2.sql")];
    database.execute_batch(&(schema.concat() + rows)).unwrap();

    let _control = Control::start_in(home).await;
    let ids = || -> String {
        database.query_row("SELECT group_concat(id ORDER BY id) FROM writes", [], |row| row.get(0)).unwrap()
    };
    soon(async {
        while ids().contains("stale") {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    })
    .await;
    assert_eq!(ids(), "future,recent");
}
