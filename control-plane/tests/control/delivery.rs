//! Which instance gets a job, and what happens to the job when a link drops or its caller disconnects.

use legate_protocol::{AgentRecord, Code, Failure, PlaneRecord, Sent};
use serde_json::json;

use crate::support::{Control, PendingRequest, failure, success};

/// Submits a job that is larger than the socket buffers between the control plane and an agent.
fn submit_large(control: &Control, agent: &str) -> PendingRequest {
    control.post(agent, format!(r#"{{"url":"/large","timeout_ms":300000,"body":"{}"}}"#, "x".repeat(8 << 20)))
}

#[tokio::test]
async fn a_job_outlives_its_link_and_stays_with_its_instance() {
    let control = Control::start().await;
    let mut first = control.link("dc1", "i-1", 1).await;
    let call = control.submit("dc1", json!({ "url": "/", "method": "POST", "body": "once" }));
    let (job, sent) = first.job().await;
    let mut other = control.link("dc1", "i-2", 9).await;
    drop(first);
    control.until_agent(|agent| agent["instances"][0]["instance"] == "i-2").await;

    let mut again = control.link("dc1", "i-1", 1).await;
    assert_eq!(again.job().await.1.as_bytes(), sent.as_bytes());
    assert_eq!(control.agents().await[0]["instances"][1]["running"], 1);
    again.send(success(&job.id, true), b"done").await;
    assert_eq!(call.ok().await["body"], "done");
    assert_eq!(again.record().await, PlaneRecord::Ack { id: job.id });
    other.assert_idle().await;
}

#[tokio::test]
async fn a_new_link_replaces_the_old_one_and_gets_its_jobs_in_one_batch() {
    let control = Control::start().await;
    let mut old = control.link("dc1", "i-1", 9).await;
    let mut owed = Vec::new();
    for number in 0..5 {
        owed.push((control.get("dc1", &format!("/{number}")), old.job().await.1));
    }

    let mut new = control.link("dc1", "i-1", 9).await;
    assert_eq!(old.closed().await, (1000, "this instance has a newer link".into()));
    for (call, sent) in owed {
        let (job, resent) = new.job().await;
        assert_eq!(resent, sent);
        new.send(success(&job.id, false), job.task.http().unwrap().url.as_bytes()).await;
        assert_eq!(call.ok().await["body"], job.task.http().unwrap().url);
    }
    assert_eq!(new.messages, 2, "the welcome, and one batch");
}

#[tokio::test]
async fn a_job_whose_instance_stays_offline_times_out_and_is_cancelled_on_its_return() {
    let control = Control::start().await;
    let mut agent = control.link("dc1", "i-1", 1).await;
    let call = control.submit("dc1", json!({ "url": "/", "method": "POST", "timeout_ms": 1000 }));
    let (job, _) = agent.job().await;
    drop(agent);
    let mut restarted = control.link("dc1", "i-2", 1).await;

    let error = json!({
        "code": "timeout",
        "reason": "no_result",
        "message": "The job ran out of time.",
        "sent": "maybe",
    });
    assert_eq!(call.ok().await, json!({ "id": job.id, "error": error }));
    restarted.assert_idle().await;
    assert_eq!(control.link("dc1", "i-1", 1).await.record().await, PlaneRecord::Cancel { id: job.id });
}

#[tokio::test]
async fn a_job_is_cancelled_when_its_deadline_passes_or_its_caller_leaves() {
    let control = Control::start().await;
    let mut agent = control.link("dc1", "i-1", 1).await;
    let late = control.submit("dc1", json!({ "url": "/", "timeout_ms": 500 }));
    let (job, _) = agent.job().await;
    assert_eq!(agent.record().await, PlaneRecord::Cancel { id: job.id });
    assert_eq!(late.ok().await["error"]["code"], "timeout");

    let abandoned = control.submit("dc1", json!({ "url": "/", "timeout_ms": u64::MAX }));
    let (job, _) = agent.job().await;
    assert_eq!(job.timeout_ms, 3_600_000);
    abandoned.hang_up();
    assert_eq!(agent.record().await, PlaneRecord::Cancel { id: job.id.clone() });
    agent.send(success(&job.id, true), b"").await;
    assert_eq!(agent.record().await, PlaneRecord::Ack { id: job.id });
    assert_eq!(control.agents().await[0]["instances"][0]["running"], 0);
}

#[tokio::test]
async fn only_the_instance_that_got_a_job_can_answer_it() {
    let control = Control::start().await;
    let mut owner = control.link("dc1", "i-1", 1).await;
    let call = control.get("dc1", "/");
    let (job, _) = owner.job().await;
    for (agent, instance) in [("dc1", "i-2"), ("dc2", "i-1")] {
        let mut other = control.link(agent, instance, 1).await;
        other.send(success(&job.id, false), b"forged").await;
        other.assert_idle().await;
    }
    owner.send(success(&job.id, false), b"real").await;
    assert_eq!(call.ok().await["body"], "real");
}

#[tokio::test]
async fn jobs_go_where_most_capacity_is_free_and_never_to_a_draining_instance() {
    let control = Control::start().await;
    let mut large = control.link("dc1", "large", 3).await;
    let mut small = control.link("dc1", "small", 2).await;
    let first = control.get("dc1", "/first");
    let (first_job, _) = large.job().await;

    // Whichever instance wins the tie, the next job goes to the other instance.
    let _tied = [control.get("dc1", "/tied"), control.get("dc1", "/tied")];
    assert_eq!(
        [
            large.job().await.0.task.http().unwrap().url.clone(),
            small.job().await.0.task.http().unwrap().url.clone()
        ],
        ["/tied"; 2]
    );

    large.send(AgentRecord::Drain, b"").await;
    large.send(success(&first_job.id, false), b"still answered").await;
    assert_eq!(first.ok().await["body"], "still answered");
    assert_eq!(control.agents().await[0]["instances"][0]["draining"], true);
    let _next = control.get("dc1", "/next");
    assert_eq!(small.job().await.0.task.http().unwrap().url, "/next");

    small.send(AgentRecord::Drain, b"").await;
    small.assert_idle().await;
    control.get("dc1", "/").problem(503, "draining").await;
}

#[tokio::test]
async fn an_agent_that_never_reads_fills_only_its_own_budget() {
    let control = Control::start().await;
    let _stuck = control.link("dc1", "i-1", 99).await;
    let mut healthy = control.link("dc2", "i-1", 1).await;
    let mut waiting: Vec<_> = (0..7).map(|_| submit_large(&control, "dc1")).collect();
    control.until_agent(|agent| agent["instances"][0]["running"] == 7).await;
    submit_large(&control, "dc1").problem(503, "no_room").await;

    let call = submit_large(&control, "dc2");
    let (job, _) = healthy.job().await;
    healthy.send(success(&job.id, false), b"unharmed").await;
    assert_eq!(call.ok().await["body"], "unharmed");

    let never_written = control.submit("dc1", json!({ "url": "/", "timeout_ms": 1 })).ok().await;
    assert_eq!([&never_written["error"]["code"], &never_written["error"]["sent"]], ["timeout", "no"]);

    waiting.drain(..).for_each(PendingRequest::hang_up);
    control.until_agent(|agent| agent["instances"][0]["running"] == 0).await;
    waiting.push(submit_large(&control, "dc1"));
    control.until_agent(|agent| agent["instances"][0]["running"] == 1).await;
}

#[tokio::test]
async fn an_agent_that_piles_up_acks_without_reading_is_dropped() {
    let control = Control::start().await;
    let mut agent = control.link("dc1", "i-1", 1).await;
    let _blocks_the_writer = submit_large(&control, "dc1");
    control.until_agent(|agent| agent["instances"][0]["running"] == 1).await;

    let result = success(&legate_protocol::JobId::random(), true).encode(b"").unwrap();
    agent.send_raw(result.as_bytes().repeat(10_000).into()).await;
    control.until_agent(|agent| agent["connected"] == false).await;
}

#[tokio::test]
async fn a_read_fails_over_marked_as_such_and_then_never_says_that_it_was_not_sent() {
    let control = Control::start().await;
    let mut first = control.link("dc1", "i-1", 9).await;
    let served = control.get("dc1", "/served");
    assert!(!first.job().await.0.failover);
    let refused = control.get("dc1", "/refused");
    first.job().await;
    let mut second = control.link("dc1", "i-2", 1).await;
    drop(first);

    let (job, _) = second.job().await;
    assert_eq!((job.failover, job.instance.as_deref()), (true, Some("i-2")));
    second.send(success(&job.id, false), b"from the second").await;
    assert_eq!(served.ok().await["body"], "from the second");
    let (job, _) = second.job().await;
    second.send(failure(&job.id, Failure::new(Code::Busy, Sent::No)), b"").await;
    assert_eq!(refused.ok().await["error"]["sent"], "maybe");
}

#[tokio::test]
async fn a_get_that_the_agent_classes_as_a_write_goes_back_to_its_first_instance() {
    let control = Control::start().await;
    let mut first = control.link("dc1", "i-1", 9).await;
    let call = control.get("dc1", "/reboot");
    let (job, sent) = first.job().await;
    let mut second = control.link("dc1", "i-2", 1).await;
    drop(first);
    second.job().await;
    second.send(failure(&job.id, Failure::new(Code::Duplicate, Sent::Maybe).because("failover")), b"").await;
    second.assert_idle().await;

    let mut again = control.link("dc1", "i-1", 9).await;
    assert_eq!(again.job().await.1, sent);
    again.send(success(&job.id, true), b"once").await;
    assert_eq!(call.ok().await["body"], "once");
}

#[tokio::test]
async fn a_retry_gets_the_result_of_the_copy_that_is_already_on_the_link() {
    let control = Control::start().await;
    let mut agent = control.link("dc1", "i-1", 9).await;
    let write = json!({ "id": "w", "url": "/", "method": "POST" });
    let gone = control.submit("dc1", write.clone());
    let (job, _) = agent.job().await;
    control.submit("dc1", write.clone()).problem(409, "still_running").await;
    gone.hang_up();
    assert_eq!(agent.record().await, PlaneRecord::Cancel { id: job.id.clone() });

    let back = control.submit("dc1", write.clone());
    control.until_agent(|agent| agent["instances"][0]["running"] == 1).await;
    agent.assert_idle().await;
    agent.send(failure(&job.id, Failure::new(Code::Cancelled, Sent::No)), b"").await;
    assert_eq!(back.ok().await["error"]["sent"], "no");
    control.find("dc1", "w").problem(404, "unknown_job").await;
}
