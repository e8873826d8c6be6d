//! Detects a credential in a proposal, which should hold only references to secrets.
//!
//! The check catches mistakes. It does not stop a sender who hides a credential on purpose.

use serde_json::Value;

/// The prefixes of well-known services' tokens, each with the minimum number of characters after it.
const PREFIXES: &[(&str, usize)] = &[
    ("ghp_", 20),
    ("gho_", 20),
    ("ghs_", 20),
    ("github_pat_", 20),
    ("glpat-", 16),
    ("glsa_", 20),
    ("xoxb-", 10),
    ("xoxp-", 10),
    ("xoxa-", 10),
    ("xapp-", 10),
    ("AKIA", 16),
    ("ASIA", 16),
    ("sk-", 32),
    ("sk_live_", 16),
    ("hvs.", 20),
    ("eyJ", 16),
    ("legate_enroll_", 16),
];

/// Describes where the first credential is, without quoting any of it.
pub(super) fn find(proposal: &Value) -> Option<String> {
    let (key, _) =
        proposal.as_object()?.iter().find(|(key, value)| is_credential(key) || contains_credential(value))?;
    Some(if super::PROPOSABLE.contains(&key.as_str()) {
        format!("a value under `{key}`")
    } else {
        "a value".into()
    })
}

fn contains_credential(value: &Value) -> bool {
    match value {
        Value::String(text) => is_credential(text),
        Value::Array(items) => items.iter().any(contains_credential),
        Value::Object(object) => {
            object.iter().any(|(key, value)| is_credential(key) || contains_credential(value))
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => false,
    }
}

fn is_credential(text: &str) -> bool {
    let words = || text.split(|c: char| !c.is_ascii_alphanumeric() && !"_-.".contains(c));
    let has_known_prefix = |word: &str| {
        PREFIXES
            .iter()
            .any(|(prefix, minimum)| word.strip_prefix(prefix).is_some_and(|rest| rest.len() >= *minimum))
    };
    let has_password = |url: &str| {
        url.split(['/', ' '])
            .next()
            .and_then(|host| host.rsplit_once('@'))
            .is_some_and(|(user, _)| user.contains(':'))
    };
    text.contains("-----BEGIN")
        || words().any(has_known_prefix)
        || text.split("://").skip(1).any(has_password)
        || follows_a_scheme(text)
        || text.split(|c: char| !c.is_ascii_alphanumeric()).any(looks_random)
}

/// Matches a whole text such as `Bearer abc123def456`.
fn follows_a_scheme(text: &str) -> bool {
    let Some((scheme, token)) = text.trim().split_once(' ') else { return false };
    ["bearer", "basic", "token"].contains(&scheme.to_lowercase().as_str())
        && token.len() >= 8
        && !token.contains([' ', '{'])
}

/// Names have a digit or two in one place, but random text has digits throughout.
fn looks_random(run: &str) -> bool {
    let changes =
        run.as_bytes().windows(2).filter(|pair| pair[0].is_ascii_digit() != pair[1].is_ascii_digit());
    run.len() >= 20 && changes.count() >= 4
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_told_from_what_a_proposal_rightly_holds() {
        let filler = "x".repeat(36);
        for credential in [
            format!("ghp_{filler}"),
            format!("Use xoxb-{filler} here."),
            format!("vault:hvs.{filler}"),
            "0f9e8d7c6b5a40312f9e8d7c6b5a4031".into(),
            "Bearer hunter2hunter2".into(),
            "https://admin:hunter2@api.example.test".into(),
            "-----BEGIN PRIVATE KEY-----".into(),
        ] {
            assert!(is_credential(&credential), "{credential}");
        }
        for innocent in [
            "Bearer {{token}}",
            "Token token={{api_key}}",
            "Basic information about one dashboard",
            "aws:arn:aws:secretsmanager:eu-west-1:123456789012:secret:prod/grafana-Ab12Cd#token",
            "3f2504e0-4f89-41d3-9a0c-0305e82c3301",
            "/redfish/v1/Systems/{id}/Actions/ComputerSystem.Reset",
            "/api/IPv4StaticAddressesOfInterfaces",
            "https://grafana.corp.example:3000/@team",
        ] {
            assert!(!is_credential(innocent), "{innocent}");
        }
    }
}
