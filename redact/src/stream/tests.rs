//! Tests that the division of a body into pieces changes nothing (LEGATE-SEC-007).

use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::window::WINDOW_BYTES;
use super::*;
use crate::testing::{escape, secret, seeded};

fn redactor(secret: &str) -> Redactor {
    let mut redactor = Redactor::new(crate::Labels::new(["Bearer"]));
    redactor.add(secret.as_bytes());
    redactor
}

/// Returns what is released after each piece, and at the end.
fn releases(
    redactor: &Redactor,
    body_type: BodyType,
    pieces: &[&[u8]],
) -> Result<Vec<Redacted>, MatchInBinary> {
    let mut stream = StreamRedactor::new(redactor.clone(), body_type);
    let mut released = Vec::new();
    for piece in pieces {
        stream.push(piece);
        released.push(stream.release()?);
    }
    released.push(stream.finish()?);
    Ok(released)
}

fn joined(parts: Vec<Redacted>) -> (String, u64) {
    let mut whole = Redacted::default();
    parts.into_iter().for_each(|part| whole.append(part));
    (String::from_utf8_lossy(whole.as_bytes()).into_owned(), whole.redactions())
}

fn split_at(text: &[u8], mut cuts: Vec<usize>) -> Vec<&[u8]> {
    cuts.extend([0, text.len()]);
    cuts.iter_mut().for_each(|cut| *cut = text.len().min(*cut));
    cuts.sort_unstable();
    cuts.windows(2).map(|ends| &text[ends[0]..ends[1]]).collect()
}

/// Writes `secret` in one of the ways in which a target might echo it.
fn echo(secret: &str, way: u8, choices: u64) -> String {
    let wrapped = |line_end: &str| {
        let encoded = BASE64_STANDARD.encode(format!("{}{secret}{}", "-".repeat(50), "-".repeat(70)));
        let lines: Vec<_> = encoded.as_bytes().chunks(76).map(String::from_utf8_lossy).collect();
        lines.join(line_end)
    };
    match way {
        0..5 => escape(way, secret, choices),
        5 => escape(0, &escape(1, secret, choices), choices.rotate_left(7)),
        6 => wrapped("\n"),
        7 => wrapped("\r\n").replace('/', "%2F"),
        8 => format!("Bearer {secret}"),
        _ => "10.1.2.3".into(),
    }
}

const MIN_RELEASE_BYTES: usize = WINDOW_BYTES / RELEASES_PER_WINDOW;
const FILLERS: &[&str] =
    &["word ", "QUJD", "line\n", "\\u00e9", "é", "%20", "7", "\\udc00", "\\ud83d\\ude00"];
const JOINTS: &[&str] = &["", " ", "\n", "\n\n", "\",\"", "x"];

proptest! {
    #![proptest_config(seeded())]

    /// The pieces end inside the echoes, and also a window's length after them, where the release ends inside them.
    #[test]
    fn any_chunking_is_redacted_like_the_whole(
        secret in prop_oneof![secret(), "[a-z0-9]{20,40}", "[0-9]{6}"],
        echoes in prop::collection::vec((0..10u8, any::<u64>(), select(FILLERS), select(JOINTS), any::<Index>()), 1..4),
        (opening, is_json) in (select(&["", "[\"", "[", "data: "][..]), any::<bool>()),
        is_in_request in prop::bool::weighted(0.2),
        other_cuts in prop::collection::vec(any::<Index>(), 0..8),
    ) {
        let mut redactor = redactor(&secret);
        if is_in_request {
            redactor.note_request(secret.as_bytes());
        }
        let (mut text, mut cuts) = (opening.to_owned(), Vec::new());
        for (way, choices, filler, joint, inside) in &echoes {
            let echo = echo(&secret, *way, *choices);
            text += &(filler.repeat(MIN_RELEASE_BYTES / filler.len() + 1) + joint);
            let cut = text.len() + inside.index(echo.len() + 1);
            cuts.extend([cut, cut + WINDOW_BYTES]);
            text += &(echo + joint);
        }
        text += &echoes[0].2.repeat(WINDOW_BYTES / echoes[0].2.len() + 100);
        cuts.extend(other_cuts.iter().map(|cut| cut.index(text.len())));

        let body_type = if is_json { BodyType::Json } else { BodyType::Text };
        let streamed = joined(releases(&redactor, body_type, &split_at(text.as_bytes(), cuts)).unwrap());
        let whole = joined(vec![redactor.redact_body(text.into(), usize::MAX, is_json).unwrap()]);
        prop_assert!(streamed == whole, "{} redactions in the stream, and {} in the whole", streamed.1, whole.1);
    }

    /// The text is a guess that is right in all but its last character, under one secret, and wholly wrong under the
    /// other.
    #[test]
    fn what_is_held_back_does_not_depend_on_the_secret(
        (secret, other) in ("[a-z0-9+/]{8,60}", "[A-Z !\"%,:]{8,200}"),
        (way, choices) in (0..9u8, any::<u64>()),
        (filler, joint) in (select(FILLERS), select(JOINTS)),
        (repeats, cuts) in (0..12_000usize, prop::collection::vec(any::<Index>(), 0..8)),
    ) {
        let guess = echo(&format!("{}~", &secret[..secret.len() - 1]), way, choices);
        let text = [&filler.repeat(repeats), joint, &guess, joint].concat();
        let inside_guess = text.len() - guess.len() - joint.len()..text.len();
        let pieces = split_at(text.as_bytes(), cuts.iter().map(|cut| cut.index(text.len())).chain(inside_guess).collect());
        let lengths = |secret: &str| {
            let released = releases(&redactor(secret), BodyType::Text, &pieces).unwrap();
            Vec::from_iter(released.iter().map(|part| part.as_bytes().len()))
        };
        prop_assert_eq!(lengths(&secret), lengths(&other));
    }

    #[test]
    fn an_echo_in_binary_data_ends_the_stream_before_any_of_it_is_released(
        secret in "[a-z0-9]{8,40}",
        (way, choices) in (0..9u8, any::<u64>()),
        (noise, piece_bytes) in (prop::collection::vec(any::<u8>(), 500), 1000..70_000usize),
    ) {
        let (noise, redactor) = (noise.repeat(100), redactor(&secret));
        let echo = echo(&secret, way, choices);
        let text = [&noise[..], echo.as_bytes(), &noise].concat();
        let (mut stream, mut released) = (StreamRedactor::new(redactor.clone(), BodyType::Binary), Vec::new());
        let pushed = text.chunks(piece_bytes).try_for_each(|piece| {
            stream.push(piece);
            stream.release().map(|part| released.extend_from_slice(part.as_bytes()))
        });
        prop_assert_eq!(pushed.and_then(|()| stream.finish().map(drop)), Err(MatchInBinary));
        let redacted = redactor.redact(text, usize::MAX).unwrap();
        prop_assert!(redacted.redactions() > 0 && redacted.as_bytes().starts_with(&released));
    }
}

fn texts(secret: &str, pieces: &[&str]) -> Vec<String> {
    let pieces = Vec::from_iter(pieces.iter().map(|piece| piece.as_bytes()));
    let released = releases(&redactor(secret), BodyType::Text, &pieces).unwrap();
    released.iter().map(|part| String::from_utf8_lossy(part.as_bytes()).into_owned()).collect()
}

#[test]
fn a_complete_line_is_released_at_once() {
    let pieces = ["data: a\n\ndata: open-", "sesame\n", "\ndata: c"];
    assert_eq!(texts("open-sesame", &pieces), ["data: a\n\n", "data: [REDACTED]\n", "\n", "data: c"]);
}

#[test]
fn a_line_that_may_be_wrapped_base64_waits_for_the_next_line() {
    let line = format!("data: {}\n", "QUJD".repeat(20));
    assert_eq!(texts("open-sesame", &[&line, "\n"]), ["", &format!("{line}\n"), ""]);
    assert_eq!(texts("open-sesame", &[&line, &line, &line]), ["", "", "", &line.repeat(3)]);
    assert_eq!(texts("open-sesame", &["tick\n"; 20])[..20], ["tick\n"; 20]);
}

#[test]
fn a_match_is_found_across_wrapped_lines_that_arrive_one_by_one() {
    let padding = "A".repeat(60);
    for lines in [
        vec![format!("key: {padding}open-\n"), format!("sesame-0123456789 {padding}\n")],
        vec![format!("{padding}op\n"), "en-se\n".into(), "same-0123456789\n".into()],
        vec![format!("{padding}open-\r\r\n"), "sesame-0123456789\n".into()],
    ] {
        let secret = "open-sesame-0123456789";
        let whole = redactor(secret).redact(lines.concat().into(), usize::MAX).unwrap();
        assert_eq!(whole.redactions(), 1, "{lines:?}");
        let streamed = texts(secret, &Vec::from_iter(lines.iter().map(String::as_str))).concat();
        assert_eq!(streamed.as_bytes(), whole.as_bytes());
    }
}

#[test]
fn a_wrapped_secret_is_found_even_if_it_has_punctuation_in_a_middle_line() {
    let lines = ["a".repeat(70), format!("b.{}", "c".repeat(68)), "d".repeat(10)];
    let pieces = lines.each_ref().map(|line| format!("{line}\n"));
    let streamed = texts(&lines.concat(), &pieces.each_ref().map(String::as_str)).concat();
    assert_eq!(streamed, "[REDACTED]\n");
}

#[test]
fn a_long_run_of_half_characters_does_not_hide_a_secret() {
    for shift in 0..6 {
        let text = format!("[\"{}{}!@$*-sesame\"]", "a".repeat(shift), "\\udc00".repeat(8000));
        let (start, end) = text.split_at(40_000);
        assert_eq!(texts("!@$*-sesame", &[start, end]).concat(), text.replace("!@$*-sesame", "[REDACTED]"));
    }
}

#[test]
fn a_secret_of_several_lines_is_not_released_line_by_line() {
    assert_eq!(texts("two\nlines", &["<two\n", "lines>\n"]), ["", "", "<[REDACTED]>\n"]);
}

#[test]
fn a_secret_that_is_longer_than_the_window_is_still_found() {
    let secret = String::from_iter((0..WINDOW_BYTES).map(|n| (n * 7919 % 1009).to_string()));
    let text = format!("<{}>{}", hex::encode(&secret), " ".repeat(1 << 20));
    let pieces = Vec::from_iter(text.as_bytes().chunks(50_000));
    let (redacted, _) = joined(releases(&redactor(&secret), BodyType::Text, &pieces).unwrap());
    assert_eq!(redacted.trim_end(), "<[REDACTED]>");
}

#[test]
fn a_zero_byte_makes_a_body_binary_wherever_it_is() {
    let redactor = redactor("open-sesame");
    for pieces in [[&b"\0\n"[..], b"open-sesame\n"], [b"open-sesame\n", b"\0\n"]] {
        assert_eq!(releases(&redactor, BodyType::Text, &pieces).err(), Some(MatchInBinary));
    }
    assert_eq!(joined(releases(&redactor, BodyType::Text, &[b"a\0\n", b"b"]).unwrap()).0, "a\0\nb");
}

/// Escapes every byte of `text`. The last two ways are the longest that the decoders accept.
fn escape_every_byte(way: usize, text: &str) -> String {
    let each = |byte: u8| match way {
        0 => format!("%{byte:02x}"),
        1 => format!("\\u{byte:04x}"),
        2 => format!("{}{}", char::from(byte), "\0".repeat(15)),
        _ => format!("&#{byte:015};"),
    };
    text.bytes().map(each).collect()
}

fn secret_of(length: usize) -> String {
    (0..)
        .flat_map(|n: usize| (n * 7919 % 1009).to_string().into_bytes())
        .take(length)
        .map(char::from)
        .collect()
}

#[test]
fn a_secret_with_every_byte_escaped_twice_is_redacted_like_the_whole() {
    let mut missed = Vec::new();
    for (length, in_utf16_hex, inner, outer) in [
        (4096, false, 0, 0),
        (4096, false, 1, 1),
        (4096, true, 0, 1),
        (1024, false, 3, 2),
        (120, false, 3, 3),
        (256, true, 3, 3),
    ] {
        let secret = secret_of(length);
        let utf16 = Vec::from_iter(secret.encode_utf16().flat_map(u16::to_le_bytes));
        let echo = if in_utf16_hex { hex::encode(utf16) } else { secret.clone() };
        let echo = escape_every_byte(outer, &escape_every_byte(inner, &echo));
        let text = format!("{0}<{echo}>{0}", "word ".repeat(10_000));
        let redactor = redactor(&secret);
        let whole = redactor.redact(text.clone().into(), usize::MAX).unwrap();
        assert_eq!(whole.redactions(), 1);
        // A stream with zero bytes must end instead of replacing the match.
        let expected = if text.contains('\0') { Err(MatchInBinary) } else { Ok(joined(vec![whole])) };
        for piece_bytes in [61, 1000, 4099, 70_000] {
            let pieces = Vec::from_iter(text.as_bytes().chunks(piece_bytes));
            if releases(&redactor, BodyType::Text, &pieces).map(joined) != expected {
                missed.push((length, inner, outer, piece_bytes));
            }
        }
    }
    assert_eq!(missed, []);
}

#[test]
fn a_long_run_of_escapes_is_released_alike_under_any_secret_of_the_same_length() {
    let guess = escape_every_byte(3, &escape_every_byte(3, &format!("{}~", secret_of(299))));
    let text = guess.repeat(10);
    let pieces = Vec::from_iter(text.as_bytes().chunks(5000));
    let lengths = |secret: &str| {
        let released = releases(&redactor(secret), BodyType::Text, &pieces).unwrap();
        Vec::from_iter(released.iter().map(|part| part.as_bytes().len()))
    };
    let under_near_miss = lengths(&secret_of(300));
    assert_eq!(under_near_miss, lengths(&"é !".repeat(75)));
    assert!(under_near_miss.last().unwrap() < &text.len());
}

#[test]
fn a_release_that_ends_inside_a_long_match_redacts_both_sides() {
    let secret = secret_of(256);
    let echo = escape_every_byte(3, &escape_every_byte(3, &hex::encode(&secret)));
    let filler = "%20".repeat(150_000);
    let text = format!("{filler}{echo}{filler}");
    let pieces = Vec::from_iter(text.as_bytes().chunks(4099));
    let streamed = joined(releases(&redactor(&secret), BodyType::Text, &pieces).unwrap());
    assert!(streamed == (format!("{filler}[REDACTED]{filler}"), 1));
}
