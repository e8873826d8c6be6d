//! Measures filters on one thread, on responses of 1 MB. Each figure includes the search for the connection's secret.
#![allow(clippy::unwrap_used, missing_docs, reason = "a benchmark")]

mod samples;

use std::hint::black_box;
use std::time::Instant;

use legate_protocol::Budget;
use legate_redact::{FilterRule, Format, LabelKey, Mask, Pattern, Redactor, ResponseFilter};

const BYTES: usize = 1_000_000;
const ROUNDS: usize = 301;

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

    let filters = rules.map(|(name, rule)| {
        let (rules, key) = (vec![rule.into()], LabelKey::derive(b"key"));
        (name, ResponseFilter { rules, key, address_key: None, removals: None })
    });

    // The cases take turns, so that a busy moment of the machine affects all of them alike.
    let mut speeds = filters.each_ref().map(|_| bodies.each_ref().map(|_| Vec::new()));
    for _ in 0..ROUNDS {
        for ((_, filter), speeds) in filters.iter().zip(&mut speeds) {
            for ((format, body), speeds) in bodies.iter().zip(speeds) {
                let (copy, memory) = (body.clone().into_bytes(), Budget::new(1 << 30).empty_reservation());
                let start = Instant::now();
                let filtered = black_box(filter.apply(copy, *format, &redactor, usize::MAX, memory));
                speeds.extend(filtered.map(|_| body.len() as f64 / start.elapsed().as_secs_f64() / 1e6));
            }
        }
    }

    println!("{:<32}{:>12}{:>12}{:>12}", "MB/s: median (best)", "Customers", "Tickets", "Log");
    for ((name, _), speeds) in filters.iter().zip(speeds) {
        let [customers, tickets, log] = speeds.map(|mut speeds| {
            speeds.sort_by(f64::total_cmp);
            speeds.last().map_or("withheld".into(), |best| format!("{:.0} ({best:.0})", speeds[ROUNDS / 2]))
        });
        println!("{name:<32}{customers:>12}{tickets:>12}{log:>12}");
    }
}
