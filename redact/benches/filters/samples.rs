//! Made-up responses for the benchmarks of filters. Every run gets the same bytes.

use fastrand::Rng;

const WORDS: [&str; 16] = [
    "order",
    "the",
    "was",
    "shipped",
    "customer",
    "asked",
    "about",
    "invoice",
    "and",
    "delivery",
    "to",
    "warehouse",
    "a",
    "refund",
    "pending",
    "review",
];

fn words(rng: &mut Rng, count: usize) -> String {
    Vec::from_iter((0..count).map(|_| WORDS[rng.usize(..WORDS.len())])).join(" ")
}

fn email(rng: &mut Rng) -> String {
    format!("{}.{}{}@example.com", words(rng, 1), words(rng, 1), rng.u16(..))
}

fn time(rng: &mut Rng) -> String {
    format!("2026-{:02}-{:02}T{:02}:{:02}:07Z", rng.u8(1..13), rng.u8(1..29), rng.u8(..24), rng.u8(..60))
}

/// A record with four values to mask in about 400 bytes.
pub(crate) fn customer(rng: &mut Rng) -> String {
    format!(
        r#"{{"id":{},"name":"{}","email":"{}","phone":"+1 415 555 {:04}","card":"4012 8888 8888 1881","iban":"DE89370400440532013000","date_of_birth":"19{}-04-12","created_at":"{}","status":"active","balance":{}.50,"address":{{"street":"{} {}","city":"Springfield","country":"US"}},"note":"{}"}}"#,
        rng.u32(..),
        words(rng, 2),
        email(rng),
        rng.u16(..10_000),
        rng.u8(40..99),
        time(rng),
        rng.u16(..),
        rng.u8(..),
        words(rng, 2),
        words(rng, 8),
    )
}

/// A record with one address, and with the escapes that make the text be searched three times.
pub(crate) fn ticket(rng: &mut Rng) -> String {
    format!(
        r#"{{"id":{},"url":"https://tickets.example.com/search?q=is%3Aopen&page={}","updated_at":"{}","title":"{}","body":"Hello,\n\n{} \"{}\".\n{}\n\nFrom: {}","labels":["billing","open"]}}"#,
        rng.u32(..),
        rng.u8(..),
        time(rng),
        words(rng, 6),
        words(rng, 25),
        words(rng, 3),
        words(rng, 25),
        email(rng),
    )
}

/// A line of a log, full of digits and with nothing to mask.
pub(crate) fn log_line(rng: &mut Rng) -> String {
    format!(
        "{} INFO trace={:032x} GET /api/orders/{} status=200 bytes={} took={}ms {}",
        time(rng),
        rng.u128(..),
        rng.u32(..),
        rng.u16(..),
        rng.u8(..),
        words(rng, 5),
    )
}

/// Joins records with `separator` until there are `bytes`.
pub(crate) fn repeated(record: fn(&mut Rng) -> String, separator: &str, bytes: usize) -> String {
    let mut rng = Rng::with_seed(7);
    let mut text = record(&mut rng);
    while text.len() < bytes {
        text.extend([separator, &record(&mut rng)]);
    }
    text
}
