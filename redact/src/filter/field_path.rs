//! An entry of `keep` or `drop`.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;
use serde_json_path::JsonPath;

/// The parser's time grows quickly with nested brackets, so their number is limited too.
const MAX_PATH_BYTES: usize = 500;
const MAX_BRACKETS: usize = 16;

/// A JSONPath query, as RFC 9535 defines it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldPath {
    text: String,
    pub(super) query: JsonPath,
    /// The queries for the objects and arrays on the way. For `$.items[*].id`, they are `$`, `$.items` and
    /// `$.items[*]`.
    pub(super) parents: Vec<JsonPath>,
}

impl FieldPath {
    /// Whether everything that `other` selects is inside something that this path selects. If in doubt, it is false.
    pub fn contains(&self, other: &Self) -> bool {
        self.query == other.query || other.parents.contains(&self.query)
    }

    /// The path as it was written.
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl FromStr for FieldPath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > MAX_PATH_BYTES || text.matches(['[', '(']).count() > MAX_BRACKETS {
            return Err(format!(
                "a path has at most {MAX_PATH_BYTES} bytes and {MAX_BRACKETS} pairs of brackets; split it into several"
            ));
        }
        if !text.starts_with('$') {
            let name = text.trim_start_matches(['.', '/']).replace("[]", "[*]");
            return Err(format!(
                "a path starts with `$`; write `$.{name}` for the top level, or `$..{name}` for any depth"
            ));
        }
        check_cost(text)?;
        let query = JsonPath::parse(text).map_err(|error| {
            format!(
                "`{text}` is not JSONPath, from character {}; write a path such as `$.items[*].id`, or `$['first-name']` for a name with punctuation",
                error.position() + 1
            )
        })?;
        if query == JsonPath::default() {
            return Err(
                "`$` alone is the whole response; name a field, or write `$.*` for every field".into()
            );
        }
        // A prefix that ends inside a segment is not a valid query.
        let parents = text
            .match_indices(['.', '['])
            .filter_map(|(end, _)| JsonPath::parse(text[..end].trim_end()).ok());
        Ok(Self { text: text.into(), query, parents: parents.collect() })
    }
}

/// Refuses the forms whose time grows faster than the response, because the platform could repeat such a job.
fn check_cost(path: &str) -> Result<(), &'static str> {
    #[allow(clippy::expect_used, reason = "the expression is a constant")]
    static STRINGS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"'(\\.|[^'\\])*'|"(\\.|[^"\\])*""#).expect("a valid expression"));
    let syntax = STRINGS.replace_all(path, "");
    if syntax.contains("match(") || syntax.contains("search(") {
        Err("`match` and `search` are not available; compare with `==`, or mask the value with `patterns`")
    } else if syntax[1..].contains('$') {
        Err(
            "`$` may only start a path; give each path its own quotes, refer only to `@` in a condition, and write a name with `$` as in `$['$ref']`",
        )
    } else if syntax.matches("..").count() > 2 {
        Err("a path may have `..` at most twice; name the fields on the way")
    } else {
        Ok(())
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}
