//! Filters on whole bodies and on streams (LEGATE-SEC-027).

use legate_protocol::Budget;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

use super::*;
use crate::BodyType;
use crate::testing::seeded;

fn paths(paths: &[&str]) -> Vec<FieldPath> {
    paths.iter().map(|path| path.parse().unwrap()).collect()
}

fn keeping(kept: &[&str]) -> FilterRule {
    FilterRule { keep: Some(paths(kept)), ..FilterRule::default() }
}

fn dropping(dropped: &[&str]) -> FilterRule {
    FilterRule { drop: paths(dropped), ..FilterRule::default() }
}

fn masking() -> FilterRule {
    FilterRule { masks: Mask::ALL.into(), ..FilterRule::default() }
}

fn filter(rules: impl IntoIterator<Item = FilterRule>) -> Arc<ResponseFilter> {
    let rules = rules.into_iter().map(Arc::new).collect();
    ResponseFilter { rules, key: LabelKey::derive(b"key"), address_key: None, removals: Some(Arc::default()) }
        .into()
}

fn memory() -> Reservation {
    Budget::new(0).empty_reservation()
}

fn whole(filter: &ResponseFilter, format: Format, body: impl AsRef<[u8]>) -> Result<String, Withheld> {
    let body = filter.apply(body.as_ref().into(), format, &Redactor::default(), usize::MAX, memory())?;
    Ok(String::from_utf8(body.bytes).unwrap())
}

fn streamed<'a>(
    filter: &Arc<ResponseFilter>,
    format: Format,
    pieces: impl IntoIterator<Item = &'a [u8]>,
) -> Result<String, Withheld> {
    let mut stream = FilteredStream::new(Redactor::default(), BodyType::Text).with_filter(
        filter.clone(),
        format,
        memory(),
    );
    let mut body = Redacted::default();
    for piece in pieces {
        stream.push(piece);
        body.append(stream.release(false)?);
    }
    body.append(stream.release(true)?);
    Ok(String::from_utf8(body.bytes).unwrap())
}

#[test]
fn keep_and_drop_leave_the_shape_the_order_and_every_digit() {
    let body = r#"{ "z": 1.50, "items": [{"id": 123456789012345678901234567890, "d\u006fb": "x"}, {"dob": "y"}, null, 7],
        "none": [], "user": {"name": "a", "home": {"id": 2}} }"#;
    for (rules, expected) in [
        (
            vec![keeping(&["$.items[*].id", "$.z", "$.none[*].id"])],
            r#"{"z":1.50,"items":[{"id":123456789012345678901234567890},{},null],"none":[]}"#,
        ),
        (vec![keeping(&["$..id"]), dropping(&["$.items"])], r#"{"user":{"home":{"id":2}}}"#),
        (vec![keeping(&["$.user", "$.z"]), keeping(&["$..name"])], r#"{"user":{"name":"a"}}"#),
        (
            vec![dropping(&["$..dob", "$.items[?@.id]", "$.user.*"])],
            r#"{"z":1.50,"items":[{},null,7],"none":[],"user":{}}"#,
        ),
        (vec![keeping(&["$.missing"])], "{}"),
    ] {
        assert_eq!(whole(&filter(rules), Format::Json, body).unwrap(), expected);
    }
}

#[test]
fn what_was_removed_is_listed_without_its_values() {
    let filter = filter([dropping(&["$..dob", "$['a b']"]), masking()]);
    whole(&filter, Format::Json, r#"{"a b":1,"rows":[{"dob":1},{"dob":2,"to":"ann@example.com"}]}"#).unwrap();
    let removals = filter.removals.as_ref().unwrap();
    assert_eq!(json!(removals.fields()), json!({ "$[\"a b\"]": 1, "$.rows[*].dob": 2 }));
    assert_eq!(json!(removals.masked()), json!({ "EMAIL": 1 }));
}

#[test]
fn a_body_that_a_filter_cannot_read_is_withheld() {
    let (fields, masks) = (filter([dropping(&["$..dob"])]), filter([masking()]));
    let deep = "[".repeat(200) + &"]".repeat(200);
    for body in [
        "dob\n1990",
        "19900101\n",
        "\"1990\"",
        r#"{"dob":1,"dob":2}"#,
        r#"{"dob":1"#,
        "{} dob",
        "[dob]",
        &deep,
    ] {
        assert_eq!(whole(&fields, Format::Json, body), Err(Withheld::NotJson), "{body}");
    }
    assert_eq!(whole(&fields, Format::OtherText, "{}"), Err(Withheld::NotJson));
    assert_eq!(whole(&fields, Format::Events, "data: 1990\n\n"), Err(Withheld::NotJson));
    for (format, body) in
        [(Format::Opaque, &b"a"[..]), (Format::Plain, b"a\0n\0n\0"), (Format::Json, b"\x81\x95\x95")]
    {
        assert_eq!(whole(&masks, format, body), Err(Withheld::NotText));
    }
    assert_eq!(
        [&fields, &masks].map(|filter| whole(filter, Format::Opaque, "")),
        [Ok("".into()), Ok("".into())]
    );
}

#[test]
fn input_past_a_limit_is_withheld() {
    let (fields, masks) = (filter([dropping(&["$..dob"])]), filter([masking()]));
    let long = format!("[\"{}\"]", "word ".repeat(2 << 20));
    let pieces = || long.as_bytes().chunks(1 << 16);
    assert_eq!(streamed(&fields, Format::Json, pieces()), Err(Withheld::LongRecord));
    assert_eq!(streamed(&masks, Format::Json, pieces()), Err(Withheld::LongLine));
    assert_eq!(
        whole(&fields, Format::Json, format!("[{}{{}}]", "{},".repeat(50_000))),
        Err(Withheld::OutOfMemory)
    );
    // A long line of JSON is cut between its values.
    let many = format!("[{}0]", "\"a word\",".repeat(600_000));
    assert!(streamed(&masks, Format::Json, many.as_bytes().chunks(1 << 16)) == Ok(many));
}

#[test]
fn each_record_and_each_event_is_filtered() {
    let filter = filter([dropping(&["$.dob"])]);
    let events = ": 1990\r\n\r\nevent: a\nid: 7\ndata: {\"dob\":1,\ndata: \"id\":2}\n\ndata: [DONE]\n\n";
    for (format, body, expected) in [
        (Format::Json, "\u{feff}{\"dob\":\"}\\\"\"}\r\n\u{1e}[1]{\"a\":1}\n", "{}\r\n\u{1e}[1]{\"a\":1}\n"),
        (Format::Events, events, ":\n\nevent: a\nid: 7\ndata: {\"id\":2}\n\ndata: [DONE]\n\n"),
    ] {
        assert_eq!(whole(&filter, format, body).unwrap(), expected);
        assert_eq!(streamed(&filter, format, body.as_bytes().chunks(1)).unwrap(), expected);
    }
}

#[test]
fn a_stream_waits_for_the_value_of_a_credential_on_a_later_line() {
    let filter = filter([masking()]);
    for body in [
        "password: |\n  hunter2\n  hunter2\nuser: a\n",
        "- name: DB_PASSWORD\n  value: hunter2\n",
        "{\n\"Authorization\": [\n\"hunter2\",\n\"hunter2\"\n],\n\"password\":\n\"hunter2\"\n}\n",
    ] {
        let masked = streamed(&filter, Format::Plain, body.as_bytes().chunks(1)).unwrap();
        assert!(
            !masked.contains("hunter2") && Ok(&masked) == whole(&filter, Format::Plain, body).as_ref(),
            "{masked}"
        );
    }
}

#[test]
fn a_line_of_any_length_gets_its_addresses_labelled() {
    let key = LabelKey::derive(b"key");
    let filter = ResponseFilter { rules: Vec::new(), key, address_key: Some(key), removals: None };
    let masked = whole(&filter, Format::Plain, ("w".repeat(1020) + " 10.0.0.1 ").repeat(4200)).unwrap();
    assert_eq!((masked.matches("[IP:").count(), masked.contains("10.0")), (4200, false));
}

#[test]
fn a_path_that_would_take_more_than_linear_time_is_refused() {
    for (path, cause) in [
        ("$.a[?@.b == value($..c)]", "only to `@`"),
        ("$.a[?match(@.b, 'c')]", "`patterns`"),
        ("$..a..b..c", "`..` at most twice"),
        ("items[].id", "`$.items[*].id`"),
    ] {
        assert!(path.parse::<FieldPath>().unwrap_err().contains(cause), "{path}");
    }
    assert_eq!(paths(&["$..['$ref']", r"$['a\'..$..', 'match(..)']", "$..a[?length(@.b) > 1]"]).len(), 3);
}

#[test]
fn both_copies_of_a_tools_data_are_filtered_and_other_items_are_withheld() {
    let text = |text: &str| json!({ "type": "text", "text": text });
    let (data, image) = (json!({ "id": 1, "dob": "1990" }), json!({ "type": "image", "data": "MTk5MA==" }));
    let result = json!({ "content": [text(&data.to_string()), text("born 1990"), image], "structuredContent": data, "isError": false });
    let filtered = |rule| {
        whole(&filter([rule]), Format::ToolResult, result.to_string()).unwrap().parse::<Value>().unwrap()
    };
    let withheld = text("[withheld: a filter cannot read this item]");
    assert_eq!(
        filtered(keeping(&["$.id"])),
        json!({ "content": [text("{\"id\":1}"), withheld, withheld], "structuredContent": { "id": 1 }, "isError": false })
    );
    assert_eq!(filtered(masking())["content"], json!([result["content"][0], text("born 1990"), withheld]));
}

#[test]
fn a_mask_does_not_hide_part_of_a_secret_from_redaction() {
    let mut redactor = Redactor::default();
    redactor.add(b"bot@example.com/hunter2-hunter2");
    let body = b"as bot@example.com/hunter2-hunter2".to_vec();
    let body = filter([masking()]).apply(body, Format::Plain, &redactor, 100, memory()).unwrap();
    assert_eq!(body.as_bytes(), b"as [REDACTED]");
}

const KEY: &str = "-----BEGIN PRIVATE KEY-----\nPLANTED\nPLANTED\n-----END PRIVATE KEY-----";
/// Each value holds either `PLANTED` or `1111`.
const VALUES: &[&str] =
    &["PLANTED@example.com", "4111 1111 1111 1111", "password=PLANTED", "PLANTED%40example.com", KEY];

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..seeded() })]

    #[test]
    fn any_pieces_give_the_output_of_the_whole_and_json_stays_valid(
        parts in prop::collection::vec((select(VALUES), "[ -~\n\té]{0,12}", select(&[0, 1, 3000, 3270][..])), 1..6),
        layout in 0..3,
        cuts in prop::collection::vec(any::<Index>(), 0..12),
    ) {
        let mut items = Vec::new();
        for (value, noise, padding) in &parts {
            items.extend(std::iter::repeat_n("a, b: c".to_owned(), *padding));
            items.extend([noise.clone(), format!("see {value} here")]);
        }
        let (format, body) = match layout {
            0 => (Format::Json, json!(items).to_string()),
            1 => (Format::Plain, format!("{:#}", json!(items))),
            _ => (Format::OtherText, items.join("\n")),
        };
        let mut cuts = Vec::from_iter(cuts.iter().map(|cut| cut.index(body.len())).chain([0, body.len()]));
        cuts.extend(body.match_indices("PLANTED").map(|(at, _)| at + 3));
        cuts.sort_unstable();

        let filter = filter([masking()]);
        let masked = whole(&filter, format, &body).unwrap();
        prop_assert!(!masked.contains("PLANTED") && !masked.contains("1111 "));
        prop_assert!(layout == 2 || masked.parse::<Value>().unwrap().as_array().unwrap().len() == items.len());
        let pieces = cuts.windows(2).map(|ends| &body.as_bytes()[ends[0]..ends[1]]);
        prop_assert!(streamed(&filter, format, pieces).unwrap() == masked);
    }
}
