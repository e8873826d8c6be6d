//! The inspection of request bodies never panics: forms, multipart, JSON, XML, GraphQL and AWS operations.
#![no_main]

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use legate_executor::{Call, dry_run_job};
use legate_policy::Policy;
use legate_policy::parse::{Source, parse_policy};
use legate_protocol::{Frames, PlaneRecord};
use legate_state::Pins;
use serde_json::json;
use tokio::runtime::{Builder, Runtime};

const CONNECTIONS: [(&str, &str); 3] = [
    ("plain", "kind = 'none'\nclassify = [{ methods = ['POST'], paths = ['/**'], class = 'read' }]"),
    (
        "graphql",
        "kind = 'none'\ngraphql = { paths = ['/'], queries = ['a'], mutations.b = 'write_reversible' }",
    ),
    (
        "aws",
        "kind = 'aws_sigv4'\naws = { service = 'sqs', region = 'eu-west-1', operations.GetItem = 'read' }",
    ),
];
const CONTENT_TYPES: [&str; 7] = [
    "application/json",
    "application/x-www-form-urlencoded",
    "multipart/form-data; boundary=b",
    "application/xml",
    "application/graphql",
    "application/x-amz-json-1.0",
    "text/plain",
];

static SETUP: LazyLock<(Runtime, Arc<Policy>, Pins)> = LazyLock::new(|| {
    let source = |text: &str| Source::for_review(Path::new("file.toml"), text.into());
    let connection =
        |(name, keys): (&str, &str)| (name.into(), source(&format!("origins = ['https://a.test']\n{keys}")));
    let allowlist = source("[[allow]]\nname = 'a'\nhosts = ['a.test']\nnetworks = ['10.0.0.1']");
    let policy = parse_policy(&allowlist, &CONNECTIONS.map(connection).into(), &BTreeMap::new()).unwrap();
    (
        Builder::new_current_thread().enable_time().build().unwrap(),
        policy.into(),
        Pins::open(Path::new("/nonexistent")).unwrap(),
    )
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let ([connection, content_type, body @ ..], (runtime, policy, pins)) = (input, &*SETUP) else { return };
    let first_line = String::from_utf8_lossy(body.split(|&byte| byte == b'\n').next().unwrap_or_default());
    let content_type = CONTENT_TYPES.get(usize::from(content_type % 8)).copied().unwrap_or(&first_line);
    let url = if connection & 0x80 == 0 { "/".into() } else { format!("/?{first_line}") };
    let header = json!({
        "type": "job", "id": "a", "consumer": "c", "sent_at": 1, "timeout_ms": 1,
        "connection": CONNECTIONS[usize::from(*connection) % 3].0,
        "http": { "method": "POST", "url": url, "headers": [["content-type", content_type]] },
    })
    .to_string();
    let record = [&(header.len() as u32).to_be_bytes(), &[0; 4], header.as_bytes()].concat();
    // A very long first line makes the header too large.
    let Some(frame) = Frames::parse(record.into()).ok().and_then(|mut frames| frames.next()) else { return };
    let Ok(PlaneRecord::Job(job)) = PlaneRecord::decode(&frame) else { unreachable!("the header is valid") };
    let call = Call {
        job: *job,
        body: body.to_vec().into(),
        digest: [0; 32],
        arrived: Instant::now(),
        approved_by: None,
        stream: None,
        removals: None,
    };
    // A dry run with an address makes no lookup and opens no socket.
    drop(runtime.block_on(dry_run_job(policy, pins, None, &call, &[[10, 0, 0, 1].into()])));
});
