//! `legate audit summary`.

use std::process::ExitCode;

use legate_policy::Inert;
use legate_state::{Summary, SummaryRow};
use serde_json::{Value, json};

use crate::cli::output;

pub(super) fn print(Summary { rows, calls_left_out, gaps }: &Summary, as_json: bool) -> ExitCode {
    const COLUMNS: [&str; 4] = ["calls", "failed", "request_bytes", "response_bytes"];
    let counts = |row: &SummaryRow| [row.calls, row.failed, row.request_bytes, row.response_bytes];
    let total: [u64; 4] =
        std::array::from_fn(|column| rows.iter().map(|row| counts(row)[column]).fold(0, u64::saturating_add));
    if *gaps > 0 {
        output::note(
            "warning",
            format!(
                "lines are missing at {gaps} places, so the sums may be too low; to see where, run `legate audit verify --file`"
            ),
        );
    }
    if as_json {
        let total = Value::from_iter(COLUMNS.into_iter().zip(total));
        output::json(
            &json!({ "rows": rows, "total": total, "calls_left_out": calls_left_out, "gaps": gaps }),
        );
        return ExitCode::SUCCESS;
    }
    // A name with a space is quoted, so that it cannot pass for several columns.
    let name = |name: &Option<String>| match name.as_ref().map(|name| Inert(name).to_string()) {
        Some(name) if name.contains(char::is_whitespace) || ["", "-", "total"].contains(&name.as_str()) => {
            format!("{name:?}")
        }
        name => name.unwrap_or_else(|| "-".into()),
    };
    let cells = |names: [String; 2], counts: [u64; 4]| (names, counts.map(|count| count.to_string()));
    let mut table = vec![(["connection", "consumer"].map(str::to_owned), COLUMNS.map(str::to_owned))];
    table.extend(rows.iter().map(|row| cells([name(&row.connection), name(&row.consumer)], counts(row))));
    table.push(cells(["total".into(), String::new()], total));
    let [first, second] = [0, 1].map(|column| {
        table.iter().map(|(names, _)| names[column].chars().count().min(40)).max().unwrap_or(0)
    });
    for ([connection, consumer], [calls, failed, request, response]) in table {
        output::line(format!(
            "{connection:first$}  {consumer:second$}  {calls:>9}  {failed:>9}  {request:>14}  {response:>14}"
        ));
    }
    if *calls_left_out > 0 {
        output::note(
            "warning",
            format!(
                "{calls_left_out} calls are known only by their hour, and are left out; give --since and --until in whole hours"
            ),
        );
    }
    ExitCode::SUCCESS
}
