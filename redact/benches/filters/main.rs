//! Measures filters on one thread, on responses of 1 MB. Each figure includes the search for the connection's secret.
#![allow(clippy::unwrap_used, missing_docs, reason = "a benchmark")]

mod samples;

use std::hint::black_box;
use std::time::Instant;

use legate_protocol::Budget;
use legate_redact::{FilterRule, Format, LabelKey, Mask, Pattern, Redactor, ResponseFilter};

const BYTES: usize = 1_000_000;
const ROUNDS: usize = 101;

fn main() {
    let list = |record| format!("{{\"items\":[{}]}}", samples::repeated(record, ",", BYTES));
    let bodies = [
        (Format::Json, list(samples::customer)),
        (Format::Json, list(samples::ticket)),
        (Format::Plain, samples::repeated(samples::log_line, "\n", BYTES)),
    ];
    let paths = |paths: &[&str]| Vec::from_iter(paths.iter().map(|path| path.parse().unwrap()));
    let rules = [
        (
            "mask: email, card, iban",
            FilterRule { masks: vec![Mask::Email, Mask::Card, Mask::Iban], ..FilterRule::default() },
        ),
        ("mask: all six", FilterRule { masks: Mask::ALL.into(), ..FilterRule::default() }),
        (
            "one pattern",
            FilterRule {
                patterns: vec![Pattern::new("employee", r"E-\d{6}").unwrap()],
                ..FilterRule::default()
            },
        ),
        (
            "keep: two fields",
            FilterRule {
                keep: Some(paths(&["$.items[*].id", "$.items[*].status"])),
                ..FilterRule::default()
            },
        ),
        (
            "drop: one field at any depth",
            FilterRule { drop: paths(&["$..date_of_birth"]), ..FilterRule::default() },
        ),
    ];
    let mut redactor = Redactor::default();
    redactor.add(b"bench_8Jq2vXr5LmT0cYw7NpZ4sKd9HbF3uGe6");

    println!("{:<32}{:>12}{:>12}{:>12}", "MB/s, the median of 101 rounds", "Customers", "Tickets", "Log");
    for (name, rule) in rules {
        let filter = ResponseFilter {
            rules: vec![rule.into()],
            key: LabelKey::derive(b"key"),
            address_key: None,
            removals: None,
        };
        let speed = |(format, body): &(Format, String)| {
            let round = |_| {
                let (copy, memory) = (body.clone().into_bytes(), Budget::new(1 << 30).empty_reservation());
                let start = Instant::now();
                black_box(filter.apply(copy, *format, &redactor, usize::MAX, memory)).ok()?;
                Some(start.elapsed())
            };
            let mut times = (0..ROUNDS).map(round).collect::<Option<Vec<_>>>()?;
            times.sort();
            Some(format!("{:.0}", body.len() as f64 / times[ROUNDS / 2].as_secs_f64() / 1e6))
        };
        let [customers, tickets, log] =
            bodies.each_ref().map(|body| speed(body).unwrap_or("withheld".into()));
        println!("{name:<32}{customers:>12}{tickets:>12}{log:>12}");
    }
}
