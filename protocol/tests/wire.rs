//! Tests the bytes that are sent on the link (LEGATE-SEC-001).
#![allow(clippy::unwrap_used)]

use bytes::Bytes;
use legate_protocol::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// The signatures of the worked example in `docs/reference/protocol.md`.
const SIGNATURES: [&str; 2] = [
    "56b42ebe2ba57d9dbec19038f205e61f5e5c5bdf989b8f808f0f6fcad0e616b7\
     cc2d525debfc47e7d936fc57833fc50c5ec764335aa897b71257d42ddb09660a",
    "59a96a62a5766516c42a48c0bbeee394c55ad0f9b1c49c49cfa18d5a10dd0ae0\
     78fc9168c840168b31e62e35c55d5dd50cd381ba5f4c8ea20433e8568ae0e60d",
];

fn key() -> SigningKey {
    SigningKey::from_seed(&std::array::from_fn(|index| index as u8)).unwrap()
}

fn hello(nonce: &str) -> Frame {
    let hello = Hello {
        agent: "acme-dc1".into(),
        instance: "i-1".into(),
        nonce: nonce.into(),
        version: "0.1.0".into(),
        capacity: 64,
        keys: vec![key().public()],
        features: vec![],
        draining: false,
        key_share: None,
    };
    AgentRecord::Hello(hello).encode(b"").unwrap()
}

fn worked_hello() -> Frame {
    hello("ICEiIyQlJicoKSorLC0uLzAxMjM0NTY3ODk6Ozw9Pj8=")
}

fn job(id: &str, method: &str, url: &str) -> PlaneRecord {
    PlaneRecord::Job(Box::new(Job {
        id: id.to_owned().try_into().unwrap(),
        consumer: "oncall".into(),
        sent_at: 1_798_156_801_000,
        timeout_ms: 30_000,
        connection: Some("grafana".into()),
        device: None,
        instance: None,
        failover: false,
        audience: None,
        traceparent: None,
        stream: None,
        task: legate_protocol::Task::Http(HttpRequest {
            method: method.into(),
            url: url.into(),
            headers: vec![],
        }),
    }))
}

fn worked_messages() -> [Bytes; 2] {
    let mut signer = Signer::new(key(), &worked_hello());
    let welcome = Welcome {
        agent: "acme-dc1".into(),
        time: 1_798_156_800_000,
        features: vec![],
        key_share: None,
        authenticated: false,
    };
    let welcome = PlaneRecord::Welcome(welcome).encode(b"").unwrap();
    let read = job("a", "GET", "/api/health").encode(b"").unwrap();
    let write = job("b", "POST", "/api/annotations").encode(br#"{"text":"hi"}"#).unwrap();
    [signer.sign([welcome.as_bytes()]), signer.sign([read.as_bytes(), write.as_bytes()])]
}

fn verifier() -> Verifier {
    Verifier::new(vec![key().public()], &worked_hello())
}

fn raw(header: &str) -> Vec<u8> {
    [&(header.len() as u32).to_be_bytes()[..], &[0; 4], header.as_bytes()].concat()
}

fn frame(header: &str) -> Frame {
    Frames::parse(raw(header).into()).unwrap().next().unwrap()
}

#[test]
fn the_worked_example_has_its_published_signatures_and_verifies() {
    assert_eq!(key().public().to_string(), "ed25519:A6EHv/POEL4dcN0Y50vAmWfk1jCbpQ1fHdyGZBJVMbg=");
    let [welcome, jobs] = worked_messages();
    assert_eq!([hex::encode(&welcome[..64]), hex::encode(&jobs[..64])], SIGNATURES);

    let mut verifier = verifier();
    assert_eq!(verifier.open(welcome).unwrap().count(), 1);
    let frames: Vec<_> = verifier.open(jobs).unwrap().collect();
    assert_eq!(PlaneRecord::decode(&frames[0]), Ok(job("a", "GET", "/api/health")));
    assert_eq!(frames[1].body(), br#"{"text":"hi"}"#[..]);
}

#[test]
fn replayed_reordered_and_transplanted_messages_fail() {
    let [welcome, jobs] = worked_messages();
    let bad = Some(MessageError::BadSignature);

    let mut replayed = verifier();
    replayed.open(welcome.clone()).unwrap();
    assert_eq!(replayed.open(welcome.clone()).err(), bad);

    assert_eq!(verifier().open(jobs).err(), bad);

    let mut another_link = Verifier::new(vec![key().public()], &hello(&Hello::fresh_nonce()));
    assert_eq!(another_link.open(welcome).err(), bad);
}

#[test]
fn nothing_verifies_after_a_failure() {
    let [_, jobs] = worked_messages();
    let mut verifier = verifier();
    assert!(verifier.open(vec![0; 100].into()).is_err());
    assert_eq!(verifier.open(jobs).err(), Some(MessageError::BadSignature));
}

#[test]
fn every_flipped_bit_and_every_cut_fails() {
    let [welcome, _] = worked_messages();
    for index in 0..welcome.len() {
        let mut flipped = welcome.to_vec();
        flipped[index] ^= 1 << (index % 8);
        assert!(verifier().open(flipped.into()).is_err(), "byte {index}");
        assert!(verifier().open(welcome.slice(..index)).is_err(), "length {index}");
    }
}

#[test]
fn any_trusted_key_may_sign() {
    let other = SigningKey::from_seed(&[9; 32]).unwrap().public();
    let [welcome, jobs] = worked_messages();
    assert!(Verifier::new(vec![other], &worked_hello()).open(welcome.clone()).is_err());
    let mut both = Verifier::new(vec![other, key().public()], &worked_hello());
    assert!(both.open(welcome).is_ok() && both.open(jobs).is_ok());
}

#[test]
fn one_broken_record_spoils_the_whole_message() {
    let good = raw(r#"{"type":"reconnect"}"#);
    let huge = raw(&format!(r#"{{"pad":"{}"}}"#, "x".repeat(MAX_HEADER_BYTES)));
    for (tail, error) in [
        (vec![0; 3], FrameError::Truncated),
        (vec![0, 0, 0, 2, 255, 255, 255, 255, b'{', b'}'], FrameError::Truncated),
        (raw("[]"), FrameError::HeaderNotJson),
        (raw("{"), FrameError::HeaderNotJson),
        (raw(""), FrameError::HeaderNotJson),
        (huge, FrameError::HeaderTooLarge),
    ] {
        assert_eq!(Frames::parse([good.clone(), tail].concat().into()).err(), Some(error));
    }
    assert_eq!(Frames::parse(Bytes::new()).err(), Some(FrameError::Empty));
}

#[test]
fn a_bad_job_with_a_readable_id_can_be_answered() {
    let start = r#""type":"job","id":"a","consumer":"c","sent_at":1,"timeout_ms":1"#;
    let http = r#""http":{"method":"GET","url":"/"}"#;
    for (header, expected) in [
        (format!(r#"{{{start},{http},"retries":3}}"#), Code::Unsupported),
        (format!(r#"{{{start},"ftp":{{}}}}"#), Code::Unsupported),
        (format!(r#"{{{start},"http":{{"method":"GET","url":"/","follow":true}}}}"#), Code::Unsupported),
        (format!(r#"{{{start},{http},"consumer":"d"}}"#), Code::InvalidRequest),
        (format!(r#"{{{start},"http":{{"method":"GET","url":"/","url":"/x"}}}}"#), Code::InvalidRequest),
        (format!(r#"{{{start},"http":["GET","/"]}}"#), Code::InvalidRequest),
        (format!(r#"{{{start},{http},"audience":"robot"}}"#), Code::InvalidRequest),
        (format!(r#"{{{start},{http},"connection":"a\ud83d"}}"#), Code::InvalidRequest),
        (format!(r#"{{{start},{http},"device":1e999}}"#), Code::InvalidRequest),
        (format!("{{{start}}}"), Code::InvalidRequest),
        (format!(r#"{{{start},{http},{http}}}"#), Code::InvalidRequest),
        (format!(r#"{{{start},{http},"action":null}}"#), Code::InvalidRequest),
        (format!(r#"{{{start},{http},"action":{{"name":"a"}}}}"#), Code::InvalidRequest),
        (format!(r#"{{{start},{http},"device":null,"device":"d"}}"#), Code::InvalidRequest),
        (format!(r#"{{{start},{http},"\u0063onsumer":"d"}}"#), Code::InvalidRequest),
        (format!(r#"{{{start},{http},"stream":[1]}}"#), Code::InvalidRequest),
        (format!(r#"{{{start},{http},"stream":{{"credit":1,"speed":1}}}}"#), Code::Unsupported),
        (format!(r#"{{{start},"action":["a"]}}"#), Code::InvalidRequest),
        (format!(r#"{{{start},"action":{{"name":"a","dry_run":true}}}}"#), Code::Unsupported),
        (format!(r#"{{{start},"check":["tcp"]}}"#), Code::InvalidRequest),
        (format!(r#"{{{start},"check":{{"type":"tcp","retries":1}}}}"#), Code::Unsupported),
        (
            format!(r#"{{{start},"check":{{"type":"http","json_equals":[{{"a":1,"a":2}}]}}}}"#),
            Code::InvalidRequest,
        ),
    ] {
        let error = PlaneRecord::decode(&frame(&header)).unwrap_err();
        assert!(
            matches!(&error, RecordError::Job(job) if job.id.as_str() == "a" && job.code == expected),
            "{header}"
        );
    }
    let two_ids = format!(r#"{{{start},{http},"id":"b"}}"#);
    assert_eq!(PlaneRecord::decode(&frame(&two_ids)), Err(RecordError::Malformed));
    let type_as_object = format!("{{{start},{http}}}").replace(r#""job""#, r#"{"job":null}"#);
    assert_eq!(PlaneRecord::decode(&frame(&type_as_object)), Err(RecordError::Malformed));
}

#[test]
fn a_job_keeps_every_key_and_may_set_an_optional_key_to_null() {
    let start = r#""type":"job","id":"a","consumer":"c","sent_at":1,"timeout_ms":2"#;
    let options = r#""connection":"n","device":"d","instance":"i","failover":true,"audience":"model","traceparent":"t","stream":{"credit":3,"min_credit":4,"upload":true,"upload_bytes":5,"relative_links":true}"#;
    let nulls =
        r#""connection":null,"device":null,"instance":null,"audience":null,"traceparent":null,"stream":null"#;
    let decode = |header: &str| PlaneRecord::decode(&frame(header)).unwrap();
    for task in [
        r#""http":{"method":"GET","url":"/","headers":[["a","b"]]}"#,
        r#""action":{"name":"a"}"#,
        r#""check":{"type":"http","json_pointer":"/a","json_equals":null}"#,
    ] {
        let header = format!("{{{start},{options},{task}}}");
        assert_eq!(decode(&header).encode(&[]).unwrap(), frame(&header));
        assert_eq!(decode(&format!("{{{task},{nulls},{start}}}")), decode(&format!("{{{start},{task}}}")));
    }
}

#[test]
fn unknown_types_keys_and_codes_are_tolerated() {
    assert_eq!(PlaneRecord::decode(&frame(r#"{"type":"weather","sky":1}"#)), Ok(PlaneRecord::Unknown));
    assert_eq!(
        PlaneRecord::decode(&frame(r#"{"type":"clock","time":5,"zone":1}"#)),
        Ok(PlaneRecord::Clock { time: 5 })
    );
    assert_eq!(PlaneRecord::decode(&frame(r#"{"type":"reconnect","why":1}"#)), Ok(PlaneRecord::Reconnect));
    let result = frame(r#"{"type":"result","id":"a","error":{"code":"novel","message":"m","sent":"maybe"}}"#);
    assert!(matches!(
        AgentRecord::decode(&result),
        Ok(AgentRecord::Result(JobResult { outcome: Outcome::Failed { error }, .. })) if error.code == Code::Internal
    ));
}

#[test]
fn results_have_the_documented_shape() {
    let header = |kept, outcome| {
        let result =
            JobResult { streamed_bytes: None, id: "a".to_owned().try_into().unwrap(), kept, outcome };
        String::from_utf8(AgentRecord::Result(result).encode(b"").unwrap().header().to_vec()).unwrap()
    };
    let http = HttpResponse { status: 200, headers: vec![("etag".into(), "1".into())] };
    assert_eq!(
        header(true, Outcome::Answered { http, redactions: 0, dropped_headers: vec![] }),
        r#"{"type":"result","id":"a","kept":true,"http":{"status":200,"headers":[["etag","1"]]},"redactions":0}"#
    );
    assert_eq!(
        header(false, Failure::new(Code::Cancelled, Sent::No).because("why").into()),
        r#"{"type":"result","id":"a","error":{"code":"cancelled","reason":"why","message":"The job was cancelled.","sent":"no"}}"#
    );
}

#[test]
fn ids_are_short_printable_ascii() {
    for bad in [String::new(), "x".repeat(129), "a\n".into(), "é".into()] {
        assert!(JobId::try_from(bad).is_err());
    }
    assert!(JobId::try_from("x".repeat(128)).is_ok());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn bodies_survive_framing(bodies in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..64), 1..8)) {
        let record = job("a", "POST", "/");
        let message: Vec<u8> = bodies.iter().flat_map(|body| record.encode(body).unwrap().as_bytes().to_vec()).collect();
        let read: Vec<_> = Frames::parse(message.into()).unwrap().map(|frame| frame.body().to_vec()).collect();
        prop_assert_eq!(read, bodies);
    }
}
