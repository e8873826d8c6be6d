//! Filters on a response that is still arriving (LEGATE-SEC-027).

use super::*;
use crate::streams::{open, read_bytes, read_to_result};

const FILTER: &str = "[[filter]]\nkeep = [\"$.id\", \"$.email\"]\nmask = [\"email\"]";

#[tokio::test]
async fn each_record_is_sent_once_it_is_complete_and_a_bad_one_cuts_the_stream() {
    let rig = rig_with("", FILTER).await;
    let (agent, mut link) = rig.start().await;
    for (kind, before, after) in [("application/x-ndjson", "", "\n"), ("text/event-stream", "data: ", "\n\n")]
    {
        let live = rig.origin.live(&format!("/{kind}"), &[("Content-Type", kind)]);
        let job = open(&mut link, &format!("/{kind}"), 1 << 20).await;
        let expected = format!("{before}{{\"email\":\"[EMAIL:012345]\",\"id\":7}}{after}");
        for _ in 0..3 {
            format!("{before}{}{after}", customer()).as_bytes().chunks(5).for_each(|piece| live.send(piece));
            let record = String::from_utf8(read_bytes(&mut link, expected.len()).await).unwrap();
            let record: Value = record.strip_prefix(before).unwrap().parse().unwrap();
            assert_label(&record["email"], "EMAIL");
        }
        live.send(format!("{before}{BIRTH_DATE}{after}"));
        assert_eq!(read_to_result(&mut link).await.1.outcome(), "fetch_failed/filter yes");
        assert_eq!(rig.site.audit_of(job.id()).last().unwrap()["filtered"], 9);
    }
    rig.assert_secrets_not_leaked(&agent, &link, &["planted", CARD]);
}

#[tokio::test]
async fn a_record_or_a_value_that_is_cut_short_is_never_sent() {
    for filter in [FILTER, "[[filter]]\nmask = [\"email\"]"] {
        let rig = rig_with("", filter).await;
        let (agent, mut link) = rig.start().await;
        let live = rig.origin.live("/live", JSON);
        open(&mut link, "/live", 1 << 20).await;
        live.send("{\"id\":1}\n{\"email\":\"planted.name@exa");
        assert_eq!(read_bytes(&mut link, 9).await, b"{\"id\":1}\n");
        drop(live);
        assert_eq!(read_to_result(&mut link).await.1.outcome(), "fetch_failed/closed yes");
        rig.assert_secrets_not_leaked(&agent, &link, &["planted"]);
    }
}

#[tokio::test]
async fn one_line_of_json_is_masked_at_any_length() {
    let rig = Rig::new().await;
    rig.api("max_response_bytes = \"1GiB\"", "[[filter]]\nmask = [\"email\", \"card\"]");
    rig.origin.on("/all", |_| Reply::new(200, JSON, json!(vec![customer(); 120_000]).to_string()));
    let all = rig.site.legate(&["call", "api", "/all"]).await.json();
    assert_label(&all[0]["card"], "CARD");
    assert!(all.as_array().unwrap().iter().filter(|record| **record == all[0]).count() == 120_000);
}

#[tokio::test]
async fn events_that_say_that_they_have_no_encoding_are_filtered() {
    let rig = Rig::new().await;
    rig.api("", "[[filter]]\ndrop = [\"$.born\"]");
    let headers = [("Content-Type", "text/event-stream"), ("Content-Encoding", "none")];
    rig.origin.on("/events", move |_| Reply::new(200, &headers, "data: {\"born\":1,\"id\":2}\n\n"));
    assert_eq!(rig.site.legate(&["call", "api", "/events"]).await.ok(), "data: {\"id\":2}\n\n");
}
