//! The library, inside another program.

use std::fs;

use futures_util::future::join_all;
use legate_control::{Admin, NewToken, Refusal, Request, Server};
use legate_protocol::PlaneRecord;
use tempfile::TempDir;
use tokio::sync::oneshot;

use crate::support::{FakeAgent, hello, success, with_timeout};

#[tokio::test]
async fn an_embedded_plane_runs_jobs_up_to_its_limit_and_shuts_down() {
    let root = TempDir::new().unwrap();
    let (dir, token_file) = (root.path().join("control"), root.path().join("token"));
    let key = legate_control::init(&dir).unwrap();
    let settings = fs::read_to_string(dir.join("control.toml")).unwrap();
    assert!(settings.contains("\nlisten = \"127.0.0.1:8443\"\n"));
    fs::write(dir.join("control.toml"), settings.replace(":8443", ":0")).unwrap();
    Admin::open(&dir)
        .unwrap()
        .add_link_token(NewToken { agent: "dc1", account: None, file: &token_file, another: false })
        .unwrap();

    let server = Server::bind(&dir).await.unwrap();
    let (address, plane) = (server.local_addr().to_string(), server.plane());
    let (stop, stopped) = oneshot::channel::<()>();
    let serving = tokio::spawn(server.serve(async { stopped.await.unwrap() }));
    assert_eq!(plane.run("dc1", Request::new("/")).await.err(), Some(Refusal::NotConnected));

    let mut agent =
        FakeAgent::connect(&address, &fs::read_to_string(token_file).unwrap(), "legate.v1").await.unwrap();
    agent.greet(hello("dc1", "i-1", 64, key)).await;
    assert_eq!(plane.agents().unwrap()[0].instances[0].instance, "i-1");

    let calls = join_all((0..1025).map(|number| plane.run("dc1", Request::new(format!("/{number}")))));
    let answering = async {
        with_timeout(async {
            while plane.agents().unwrap()[0].instances[0].running < 1024 {
                tokio::task::yield_now().await;
            }
        })
        .await;
        for _ in 0..1024 {
            let (job, _) = agent.job().await;
            agent.send(success(&job.id, false), job.task.http().unwrap().url.as_bytes()).await;
        }
    };
    let (replies, ()) = tokio::join!(calls, answering);
    let mut refusals = Vec::new();
    for (number, reply) in replies.into_iter().enumerate() {
        match reply {
            Ok(reply) => assert_eq!(reply.body, format!("/{number}")),
            Err(refusal) => refusals.push(refusal),
        }
    }
    assert_eq!(refusals, [Refusal::NoRoom]);
    assert!(agent.messages < 100, "waiting jobs share a signature, yet {} messages came", agent.messages);

    stop.send(()).unwrap();
    assert_eq!(agent.record().await, PlaneRecord::Reconnect);
    assert_eq!(agent.closed().await.0, 1001);
    with_timeout(serving).await.unwrap();
    assert_eq!(plane.run("dc1", Request::new("/")).await.err(), Some(Refusal::ShuttingDown));
}
