//! The parts of a rule, as text to show and as text that an admin typed.

use legate_allowlist::{PathPattern, RuleSpec};

/// Returns each list of a rule with its key. A list that the rule leaves out is `None`.
pub fn lists(rule: &RuleSpec) -> [(&'static str, Option<Vec<String>>); 5] {
    fn texts<T: ToString>(list: Option<&[T]>) -> Option<Vec<String>> {
        list.map(|entries| entries.iter().map(T::to_string).collect())
    }
    [
        ("hosts", texts(rule.hosts.as_deref())),
        ("networks", texts(rule.networks.as_deref())),
        ("ports", texts(rule.ports.as_deref())),
        ("methods", texts(rule.methods.as_deref())),
        ("paths", texts(rule.paths.as_deref())),
    ]
}

/// Returns when the rule expires, if it does.
pub fn expires(rule: &RuleSpec) -> Option<jiff::Timestamp> {
    rule.expires?.try_into().ok()
}

/// Splits typed text into paths. A path may hold a comma, so a comma or a semicolon separates two paths only if a
/// slash or a space follows it.
pub fn split_paths(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split_whitespace().flat_map(|word| {
        let separators =
            word.match_indices([',', ';']).map(|(at, _)| at).filter(|&at| word[at + 1..].starts_with('/'));
        let mut start = 0;
        separators.chain([word.len()]).map(move |end| &word[std::mem::replace(&mut start, end + 1)..end])
    });
    words.map(|path| path.trim_end_matches([',', ';'])).filter(|path| !path.is_empty())
}

/// Parses the values of a repeated `--path`. Each value may hold several paths.
pub fn parse_paths(values: &[String]) -> anyhow::Result<Vec<PathPattern>> {
    let mut paths = Vec::new();
    for value in values {
        // An empty list would stand for every path.
        anyhow::ensure!(
            split_paths(value).next().is_some(),
            "a --path is empty; give a pattern such as /api/**"
        );
        for path in split_paths(value) {
            paths.push(path.parse().map_err(|error| anyhow::anyhow!("--path `{path:.80}`: {error}"))?);
        }
    }
    Ok(paths)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_comma_separates_paths_only_before_a_slash_or_a_space() {
        let paths = Vec::from_iter(super::split_paths("/a,/b;/c, /d,e\r\n/f;v=1,"));
        assert_eq!(paths, ["/a", "/b", "/c", "/d,e", "/f;v=1"]);
    }
}
