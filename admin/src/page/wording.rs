//! Rewords a message for the page. The page and the commands share their code, and so their messages, but a reader
//! of the page should be sent to a page or a field, and not to a command or a flag.

use std::sync::LazyLock;

use regex::Regex;

/// Each pattern with its replacement. They are applied in order.
const REWORDINGS: &[(&str, &str)] = &[
    (r"see `legate connections (list|show [^`]*)`", "see the Connections page"),
    (r"see `legate devices list`", "see the Devices page"),
    (r"see `legate allowlist list`", "see the Allowlist page"),
    (r"see `legate confirms list`", "see the Writes page"),
    (r"see `legate (status|check)`", "see the Overview page"),
    (r"`legate check` shows where", "the Overview page shows where"),
    (r"(run )?`legate devices repin [^`]*`", "click Compare on the Devices page"),
    (r"(see |with )?`legate connections tools[^`]*`", "${1}“Review the server's tools”"),
    (r"add a rule with `legate allowlist add`", "add a rule on the Allowlist page"),
    (r"until `legate resume`", "until you resume them"),
    (r"run `legate resume`", "resume on the Writes page"),
    (r", as `legate audit verify` prints it", ", as Verify shows it"),
    (r", or run `legate doctor`", ""),
    (r"start it, or give its --state-dir", "start it"),
    (r"--origin https://HOST", "“Origin”"),
    (r"(give )?--take FIELD", "tick it under “Your edits”"),
    (r"give --deny", "tick “A deny rule”"),
    (r"leave out --deny", "untick “A deny rule”"),
    (r"give --replace", "tick “Replace”"),
    (r"(or )?--via-proxy", "${1}tick “Through the proxy”"),
    (r"give --ignore-comments", "tick “Ignore comments”"),
    (r"--ignore-column ([^\s,;]+)", "$1 under “Columns to ignore”"),
    (r"--where ([^\s,;]+=[^\s,;]*)", "$1 under “Rows”"),
    (r"--column (all|\d+)", "$1 under “Column”"),
    (r"--column\b", "“Column”"),
    (r"--where\b", "“Rows”"),
    (r"--address\b", "“Address”"),
    (r"--path\b", "“Paths”"),
    (r"--port\b", "“Ports”"),
    (r"--name\b", "name"),
    (r"--kind\b", "kind"),
    (r"--secret\b", "reference"),
    (r"--header\b", "“Header”"),
    (r"--token-url\b", "“Token URL”"),
    (r"--tag or --operation", "“Tags” or “Operations”"),
    (r"--since\b", "“From”"),
    (r"--until\b", "“Until”"),
];

static PATTERNS: LazyLock<Vec<(Regex, String)>> = LazyLock::new(|| {
    // A flag counts only after a space, so that a path such as `/api/--name` stays as it is.
    let compile = |&(pattern, replacement): &(&str, &str)| {
        Some(match pattern.starts_with("--") {
            true => (Regex::new(&format!("(?:^| ){pattern}")).ok()?, format!(" {replacement}")),
            false => (Regex::new(pattern).ok()?, String::from(replacement)),
        })
    };
    REWORDINGS.iter().filter_map(compile).collect()
});

pub(super) fn for_page(message: &str) -> String {
    if !message.contains("`legate ") && !message.contains("--") {
        return message.into();
    }
    PATTERNS.iter().fold(message.into(), |text, (pattern, replacement)| {
        pattern.replace_all(&text, replacement.as_str()).trim_start().into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_and_flags_become_pages_and_fields() {
        assert_eq!(PATTERNS.len(), REWORDINGS.len());
        for (message, reworded) in [
            ("there is no `a`; see `legate connections list`", "there is no `a`; see the Connections page"),
            (
                "as in --where Status=VALUE, or give --ignore-column 3 to",
                "as in Status=VALUE under “Rows”, or give 3 under “Columns to ignore” to",
            ),
            (
                "no host a--path.test/--name, or give --address or --via-proxy",
                "no host a--path.test/--name, or give “Address” or tick “Through the proxy”",
            ),
        ] {
            assert_eq!(for_page(message), reworded);
        }
    }
}
