//! Tests the trace spans that a collector receives.

use legate_tests::*;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const PARENT: &str = "00f067aa0ba902b7";

async fn traced() -> (Rig, Origin) {
    let (rig, collector) = (Rig::new().await, Origin::start(None).await);
    rig.observe();
    let keys = format!("[observe]\notlp_endpoint = \"{}\"\notlp_headers_file = \"otlp\"", collector.url());
    rig.site.replace("agent.toml", "[observe]", &keys);
    rig.site.write("otlp", "X-Api-Key: collector-key\r\n\r\nX-Team: a: b\n");
    (rig, collector)
}

fn spans(collector: &Origin) -> Vec<Span> {
    let requests = collector
        .requests()
        .into_iter()
        .map(|seen| ExportTraceServiceRequest::decode(&seen.body[..]).unwrap());
    requests
        .flat_map(|request| request.resource_spans)
        .flat_map(|of| of.scope_spans)
        .flat_map(|of| of.spans)
        .collect()
}

#[tokio::test]
async fn a_span_continues_the_jobs_trace_and_holds_no_query_or_secret() {
    let (rig, collector) = traced().await;
    let (mut agent, mut link) = rig.start().await;
    link.call(get("/echo?private=1").with("traceparent", format!("00-{TRACE}-{PARENT}-01"))).await;
    link.call(get("/unsampled").with("traceparent", format!("00-{TRACE}-{PARENT}-00"))).await;
    link.call(post("/refused", "private").with("traceparent", "nonsense")).await;
    agent.terminate();
    while link.try_next().await.is_some() {}
    agent.exit_status().await;

    let [child, root] = <[Span; 2]>::try_from(spans(&collector)).unwrap();
    assert_eq!([hex::encode(&child.trace_id), hex::encode(&child.parent_span_id)], [TRACE, PARENT]);
    assert!(
        child.name == "GET api"
            && child.status.is_none()
            && child.start_time_unix_nano < child.end_time_unix_nano
    );
    assert!(root.parent_span_id.is_empty() && root.trace_id.len() == 16 && root.trace_id != child.trace_id);
    assert_eq!(root.status.as_ref().unwrap().message, "confirm_denied");
    let all = format!("{child:?}{root:?}");
    assert!(all.contains("\"/echo\"") && !all.contains("private") && !all.contains(SECRET_CORE), "{all}");

    let seen = collector.last();
    assert_eq!(
        (seen.target(), seen.headers("x-api-key"), seen.headers("x-team")),
        ("/v1/traces", vec!["collector-key"], vec!["a: b"])
    );
    assert!(rig.origin.last().headers("traceparent").is_empty());
}

#[tokio::test]
async fn a_collector_that_hangs_costs_spans_and_no_job() {
    let (rig, collector) = traced().await;
    collector.on("/", |_| Reply::ok("").held());
    let (agent, mut link) = rig.start().await;
    for _ in 0..6 {
        link.send(&(0..500).map(|_| get("/").on("absent")).collect::<Vec<_>>()).await;
        link.next_records(500).await;
    }
    assert_eq!(link.call(get("/")).await.outcome(), "200");
    let metrics = rig.observed(&agent, "/metrics").await.1;
    let dropped = metrics.lines().find_map(|line| line.strip_prefix("legate_spans_dropped_total ")).unwrap();
    assert!(dropped.parse::<u32>().unwrap() >= 3001 - 2048 - 512, "{dropped}");
}
