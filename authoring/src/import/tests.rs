//! Imports of files in other encodings than plain UTF-8 (LEGATE-SEC-003).

use super::*;

/// Encodes text as Excel's plain CSV format does: in CP1252, with CRLF.
fn cp1252(text: &str) -> Vec<u8> {
    let byte = |character| if character == '–' { 0x96 } else { u8::try_from(character).unwrap() };
    text.replace('\n', "\r\n").chars().map(byte).collect()
}

fn import(bytes: &[u8], conditions: &[&str]) -> Result<String, String> {
    let conditions = conditions.iter().map(|condition| condition.parse().unwrap()).collect();
    let import =
        Import::read(bytes, None, &Selection { conditions, ..Selection::default() }, EntryKind::Allow)?;
    Ok(Vec::from_iter(import.networks.iter().map(Network::to_string)).join(" "))
}

fn assert_refused(bytes: &[u8], conditions: &[&str], words: &str) {
    let outcome = import(bytes, conditions);
    assert!(outcome.as_ref().is_err_and(|why| why.contains(words)), "{}: {outcome:?}", bytes.escape_ascii());
}

#[test]
fn windows_exports_and_files_with_a_byte_order_mark_load() {
    let text = "Büro;IP;Propriétaire\nZürich;10.0.0.1;–\nSão Paulo;10.0.0.2;André\n";
    let marked = format!("\u{feff}{text}");
    for bytes in [
        cp1252(text),
        text.replace('\n', "\r\r\n").into_bytes(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.into_bytes(),
    ] {
        assert_eq!(import(&bytes, &[]).unwrap(), "10.0.0.1 10.0.0.2");
    }
}

#[test]
fn other_encodings_and_line_endings_are_refused_with_the_fix() {
    for text in ["# ours\r10.0.0.1\r", "10.0.0.1 # a\r10.0.0.2\n", "a,10.0.0.1\rb,10.0.0.2"] {
        assert_refused(text.as_bytes(), &[], "LF or CRLF");
    }
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let unmarked = Vec::from_iter("10.0.0.1\r\n".encode_utf16().flat_map(to_bytes));
        assert_refused(&unmarked, &[], "byte-order mark");
    }
    assert_refused(b"\xff\xfe\0\x001\0\0\0", &[], "UTF-32");
}

#[test]
fn a_verdict_is_noticed_in_a_windows_export_as_it_is_in_utf8() {
    for (heading, first, second, words) in [
        ("État", "bon", "mauvais", "a verdict"),
        ("Dernier\u{a0}état", "bon", "mauvais", "a verdict"),
        ("Gültig bis", "Mai", "Juni", "an expiry"),
        ("GÜLTIGKEIT", "Mai", "Juni", "an expiry"),
        ("Échéance", "mai", "juin", "an expiry"),
        ("Liberado", "sim", "não", "a verdict"),
        ("Liberado", "sim", "NÃO\u{a0}", "a verdict"),
        ("Baja", "", "sí", "a verdict"),
        ("Block", "nunca", "Sí (mayo)", "a verdict"),
        ("Alt", "-\u{a0}", "×", "a verdict"),
        ("Notes", "web", "\u{a0}No", "a verdict"),
        ("Notes", "web", "not\u{a0}allowed", "a verdict"),
        ("Live?\u{a0}", "up", "down", "a verdict"),
        ("Block from", "", "\u{a0}2020-01-31", "an expiry"),
        ("Rule", "web", "deny\u{a0}", "this row says"),
    ] {
        let text = format!("IP;{heading}\n10.0.0.1;{first}\n10.0.0.2;{second}\n");
        assert_refused(text.as_bytes(), &[], words);
        assert_refused(&cp1252(&text), &[], words);
    }
}

#[test]
fn a_selection_matches_a_windows_export_exactly_or_is_refused() {
    let sheet = cp1252("IP;État\n10.0.0.1;sim\n10.0.0.2;não\n");
    for condition in ["État=Sim", "2=sim"] {
        assert_eq!(import(&sheet, &[condition]).unwrap(), "10.0.0.1");
    }
    for (first, second, condition) in [
        ("Süd", "Sød", "Site=Süd"),
        ("Süd", "Sød", "Site=S\u{fffd}d"),
        ("Nord", "Nord\u{a0}", "Site=Nord"),
        ("", "\u{a0}", "Site="),
    ] {
        let sheet = cp1252(&format!("IP;Site\n10.0.0.1;{first}\n10.0.0.2;{second}\n"));
        assert_refused(&sheet, &[condition], "CSV UTF-8");
    }
    assert_refused(&cp1252("IP;Süd;Sød\n10.0.0.1;a;b\n"), &["Süd=a"], "does not name one column");
}

#[test]
fn an_undecoded_character_beside_an_address_or_a_mask_is_refused() {
    for text in [
        "\u{a0}10.0.0.1\n10.0.0.2\n",
        "10.0.0.1\n10.0.0.2\u{a0}\n",
        "Name;IP\na;\u{a0}10.0.0.1\nb;10.0.0.2\n",
        "Name;IP\na;\u{a0} 10.0.0.1\nb;10.0.0.2\n",
        "Name;IP\na;fd12::1\u{a0}\nb;10.0.0.2\n",
        "web\u{a0}10.0.0.1\n10.0.0.2\n",
        "Name;IP\na;10.0.0.5 – 10.0.0.9\n",
        "Network;Prefix\n10.0.0.0;24\u{a0}\n",
        "Network;Mask\n10.0.0.0;\u{a0}255.255.255.0\n",
    ] {
        assert_refused(&cp1252(text), &[], "not UTF-8");
    }
    assert_eq!(import("\u{a0}10.0.0.1\n10.0.0.2\u{a0}\n".as_bytes(), &[]).unwrap(), "10.0.0.1 10.0.0.2");
}

#[test]
fn a_row_that_may_be_a_comment_is_never_imported() {
    let text = "Name,Network\nweb,10.1.0.0/24\n\u{a0}# old,10.2.0.0/24\n";
    assert_eq!(import(text.as_bytes(), &[]).unwrap(), "10.1.0.0/24");
    assert_refused(&cp1252(text), &[], "line 3: a character that is not UTF-8 comes before the `#`");
}

#[test]
fn prefix_lengths_under_a_blank_or_foreign_heading_are_never_dropped() {
    for heading in ["\u{a0}", "Präfix", "Máscara"] {
        let text = format!("Network;{heading}\n10.1.0.0;24\n10.2.0.0;16\n");
        for bytes in [cp1252(&text), text.into_bytes()] {
            assert_refused(&bytes, &[], "column 2 may hold prefix lengths");
        }
    }
    assert_eq!(import(b"IP;VLAN\n10.1.0.7;24\n10.2.0.9;16\n", &[]).unwrap(), "10.1.0.7 10.2.0.9");
}
