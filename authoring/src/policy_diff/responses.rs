//! Compares what the platform sees of responses in two versions of a connection.

use legate_policy::{ByteRate, ByteSize, Connection};

use super::{Area, Found, UNJUDGED};
use crate::connection_review::list;
use crate::connection_review::widening::allows_more;
use crate::filter_coverage::exposed_by;

const MORE_DATA: (Area, &str) = (Area::See, "get more data");
const LONGER_STREAMS: &str = "keep a stream open";

pub(super) fn describe_new(connection: &Connection, found: &mut Found<'_>) {
    match &connection.filters[..] {
        [] => found.add(Area::See, "see unfiltered", "every response"),
        filters => found.add(
            Area::See,
            "see responses, with only the filters",
            list(filters.iter().map(|filter| format!("({filter})"))),
        ),
    }
}

pub(super) fn compare(new: &Connection, old: &Connection, found: &mut Found<'_>) {
    exposed_by(new, old).iter().for_each(|exposed| found.add(Area::See, "see unfiltered", exposed));
    // Whether a job fails tells the platform something about the fields that a rule tests, even if a filter hides them.
    if !new.filters.is_empty() && new.failures.iter().any(|rule| !old.failures.contains(rule)) {
        found.add(Area::See, UNJUDGED, "[[failure]]");
    }
    found.add_grown(
        Area::See,
        "see the response headers",
        Some(&new.response_headers),
        Some(&old.response_headers),
    );
    let allows_more_bytes = |new: &ByteRate, old: &ByteRate| {
        allows_more((new.bytes.0 as u64, new.window), (old.bytes.0 as u64, old.window))
    };
    found.add_raised(MORE_DATA, "bytes_limit", [new.bytes_limit, old.bytes_limit], allows_more_bytes);
    let sizes = [new, old].map(|connection| Some(ByteSize(connection.max_response_bytes)));
    found.add_raised(MORE_DATA, "max_response_bytes", sizes, PartialOrd::gt);
    // The default comes from agent.toml, so it may be shorter or longer than any time that a file gives.
    let times = [new.max_stream_time, old.max_stream_time];
    let mut add_if_longer = |from: String, to: String| {
        found.add(Area::See, LONGER_STREAMS, format!("beyond {from}, up to {to}, if that is longer"));
    };
    match times {
        [Some(time), None] => add_if_longer("job_timeout".into(), format!("max_stream_time {time}")),
        [None, Some(time)] => add_if_longer(format!("max_stream_time {time}"), "job_timeout".into()),
        _ => found.add_raised((Area::See, LONGER_STREAMS), "max_stream_time", times, PartialOrd::gt),
    }
}
