//! `legate init` and `legate generate`.

use std::fs;
use std::path::{Path, PathBuf};

use legate_tests::*;
use serde_json::{Value, json};

async fn schema(kind: &str) -> jsonschema::Validator {
    jsonschema::validator_for(&Site::default().legate(&["generate", "schema", kind]).await.json()).unwrap()
}

/// A date becomes text, as it does in an editor.
fn as_json(value: toml::Value) -> Value {
    match value {
        toml::Value::Table(table) => table.into_iter().map(|(key, value)| (key, as_json(value))).collect(),
        toml::Value::Array(items) => items.into_iter().map(as_json).collect(),
        toml::Value::Datetime(moment) => moment.to_string().into(),
        plain => json!(plain),
    }
}

fn parse(text: &str) -> Value {
    as_json(toml::from_str(text).unwrap())
}

/// Every Markdown file in `directory`, at any depth.
fn pages_under(directory: &Path) -> Vec<PathBuf> {
    let mut pages = Vec::new();
    for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            pages.extend(pages_under(&path));
        } else if path.extension().is_some_and(|extension| extension == "md") {
            pages.push(path);
        }
    }
    pages
}

const AGENT: &str = "id = 'a'\ncontrol_plane = { url = 'wss://a.test', keys = 'ed25519:A6EHv/POEL4dcN0Y50vAmWfk1jCbpQ1fHdyGZBJVMbg=' }\n";

#[tokio::test]
async fn every_example_in_the_manual_fits_a_schema() {
    let schemas =
        [schema("agent").await, schema("allowlist").await, schema("connection").await, schema("hook").await];
    let mut examples = 0;
    for page in pages_under(&in_checkout("docs")) {
        // These pages show `control.toml`, which has no schema.
        if page.to_string_lossy().rsplit('/').next().is_some_and(|name| name.contains("control-plane")) {
            continue;
        }
        for block in fs::read_to_string(&page).unwrap().split("```toml\n").skip(1) {
            let example = parse(block.split("```").next().unwrap());
            let mut in_agent_toml = parse(AGENT);
            example.as_object().unwrap().iter().for_each(|(key, value)| in_agent_toml[key] = value.clone());
            let fits = schemas[0].is_valid(&in_agent_toml)
                || schemas[1..].iter().any(|schema| schema.is_valid(&example));
            assert!(fits, "{}: {example}", page.display());
            examples += 1;
        }
    }
    assert!(examples > 10);
}

#[tokio::test]
async fn a_schema_refuses_the_shapes_that_loading_refuses() {
    for (kind, text) in [
        ("agent", "[limits]\nmemroy = '1GiB'"),
        ("agent", "[stores.a]\ntype = 'file'"),
        ("agent", "[stores.a]\ntype = 'file'\ndirectory = 'a'\nregion = 'eu-west-1'"),
        ("agent", "[stores.a]\ntype = 'vault'\naddress = 'https://a.test'\nauth = { method = 'password' }"),
        ("allowlist", "[[allow]]\nname = 'a'\nhosts = []"),
        ("allowlist", "[[allow]]\nhosts = ['a.test']"),
        ("connection", "kind = 'magic'\norigins = 'https://a.test'"),
        ("connection", "kind = 'none'\norigins = 'https://a.test'\n[[standing]]\nmethods = ['POST']"),
    ] {
        let site = Site::default();
        site.write("agent.toml", AGENT);
        site.write("allowlist.toml", "");
        site.legate(&["check"]).await.ok();
        let text = if kind == "agent" { format!("{AGENT}{text}") } else { text.into() };
        site.write(&format!("{}.toml", if kind == "connection" { "connections/a" } else { kind }), &text);
        assert_eq!(
            (site.legate(&["check"]).await.status, schema(kind).await.is_valid(&parse(&text))),
            (2, false),
            "{text}"
        );
    }
}

#[tokio::test]
async fn the_starter_config_takes_an_enrolment_and_every_commented_line_of_it_is_valid() {
    let (rig, site) = (Rig::new().await, Site::default());
    let control = Control::start(&rig).await;
    site.legate(&["init"]).await.ok();
    assert_contains(&site.legate(&["check"]).await.stderr, "run `legate enroll`");
    site.write("corp-ca.pem", rig.pki.pem());
    let uncomment = |file: &str| {
        let is_setting = |line: &&str| line.starts_with('[') || line.split(' ').nth(1) == Some("=");
        let text = site.read(file);
        text.lines()
            .map(|line| line.strip_prefix("# ").filter(is_setting).unwrap_or(line))
            .collect::<Vec<_>>()
            .join("\n")
    };
    site.write("agent.toml", uncomment("agent.toml").replace("no_proxy = [", "no_proxy = [\"127.0.0.1\", "));
    site.write("allowlist.toml", uncomment("allowlist.toml"));
    site.write("connections/grafana.toml", uncomment("connections/grafana.toml.example"));
    site.legate(&["enroll", "--url", &control.url, "--token-file", &control.invite("acme").await]).await.ok();

    let enrolled = site.read("agent.toml");
    site.legate(&["init"]).await.ok();
    assert!(enrolled.starts_with("# Who this agent is") && site.read("agent.toml") == enrolled);
    assert_contains(
        &site.legate(&["check"]).await.ok(),
        "allow rules: 1, deny rules: 1, connections: 1, stores: 4",
    );
}
