//! The manual's generated pages match the programs, and its links lead somewhere.
//!
//! To write the generated pages again, run `LEGATE_UPDATE=1 cargo test --workspace generated`.

mod commands;
mod config_keys;
mod links;
mod routes;

use std::fs;
use std::process::Command;

use legate_tests::{binary, in_checkout};

/// Runs one of the two programs with an empty environment, so that no setting of this machine shows in its output.
fn run(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(binary(program)).args(arguments).env_clear().output().unwrap();
    assert!(output.status.success(), "{program} {arguments:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Checks that the reference page `name` holds exactly `text`, or writes it if `LEGATE_UPDATE` is set.
fn assert_page_is(name: &str, text: &str) {
    let file = in_checkout(&format!("docs/reference/{name}"));
    let text =
        format!("<!-- Generated. To change this page, see CONTRIBUTING.md. -->\n\n{}\n", text.trim_end());
    if std::env::var_os("LEGATE_UPDATE").is_some() {
        fs::write(&file, &text).unwrap();
    }
    let is_current = fs::read_to_string(file).is_ok_and(|page| page == text);
    assert!(is_current, "{name} is out of date; run `LEGATE_UPDATE=1 cargo test --workspace generated`");
}

/// Turns a description into text that fits in one cell of a Markdown table.
fn cell(description: &serde_json::Value) -> String {
    let words = description.as_str().unwrap_or_default().split_whitespace();
    Vec::from_iter(words).join(" ").replace('|', "\\|")
}
