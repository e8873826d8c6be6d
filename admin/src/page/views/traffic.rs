//! The Traffic page: the streams in progress, and the bytes that have left.

use std::io::ErrorKind;

use anyhow::Context;
use legate_daemon::{AdminRequest, send_request};
use legate_executor::OpenStream;
use legate_state::SummaryRow;
use serde_json::{Value, json};

use super::audit::{UNREADABLE, time_span};
use super::preview::or_error;
use crate::audit;
use crate::page::paging::page_of;
use crate::page::reply::Reply;
use crate::page::request::PageRequest;

const MAX_STREAMS: usize = 50;
const PER_PAGE: usize = 50;

pub(in crate::page) async fn show(request: &PageRequest) -> anyhow::Result<Reply> {
    let mut streams = match request.status().await {
        Ok(_) => send_request::<Vec<OpenStream>>(&request.directories().state_dir, &AdminRequest::Streams)
            .await
            .map_err(|error| error.to_string()),
        Err(error) => Err(error.to_string()),
    };
    let count = streams.as_ref().map_or(0, Vec::len);
    if let Ok(streams) = &mut streams {
        streams.sort_by_key(|stream| std::cmp::Reverse(stream.response_bytes));
        streams.truncate(MAX_STREAMS);
    }
    let (since, until) = (request.fields.sent("since").unwrap_or("24h"), request.fields.get("until"));
    // A poll refreshes only the streams, so it need not read the whole audit log.
    let (totals, error) =
        if request.is_poll { (None, None) } else { or_error(totals(since, until, request)) };
    let context = json!({
        "streams": streams.as_ref().ok(), "stream_count": count, "no_agent": streams.as_ref().err(),
        "form": { "since": since, "until": until }, "totals": totals, "error": error,
    });
    request.show("traffic.html", context).await
}

fn totals(since: &str, until: &str, request: &PageRequest) -> anyhow::Result<Value> {
    let [since, until] = [since, until].map(|text| Some(text).filter(|text| !text.is_empty()));
    let (mut rows, left_out) = match audit::summary(&[], time_span(since, until)?, request.directories()) {
        Err(error) if error.kind() == ErrorKind::NotFound => (Vec::new(), 0),
        summary => summary.map(|summary| (summary.rows, summary.calls_left_out)).context(UNREADABLE)?,
    };
    rows.sort_by_key(|row| std::cmp::Reverse(row.response_bytes));
    let (shown, pager) = page_of(&rows, PER_PAGE, request);
    let catalog = request.catalog().ok();
    let limit =
        |row: &SummaryRow| match catalog.as_ref()?.policy.connection_state(row.connection.as_deref()?)? {
            legate_policy::ConnectionState::Approved(connection) => Some(connection.bytes_limit?.to_string()),
            legate_policy::ConnectionState::Revoked => None,
        };
    Ok(json!({
        "rows": Vec::from_iter(shown.iter().map(|row| json!({ "counts": row, "limit": limit(row) }))), "pager": pager,
        "bytes": rows.iter().map(|row| row.response_bytes).fold(0, u64::saturating_add), "left_out": left_out,
    }))
}
