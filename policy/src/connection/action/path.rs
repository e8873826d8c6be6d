//! The `path` of an action, and how its parameters are filled in (LEGATE-SEC-004).

use std::fmt;

use legate_allowlist::PathPattern;
use percent_encoding::utf8_percent_encode;

use super::RESERVED;

/// Some servers decode a path before they split it. There, these characters end a segment even when encoded.
const ENDS_A_SEGMENT: [char; 8] = ['/', '\\', ';', '%', '?', '#', '\u{ff0f}', '\u{ff3c}'];

/// What happens to a slash in a parameter's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Slashes {
    Refused,
    Kept,
    Encoded,
}

#[derive(Debug, PartialEq, Eq)]
enum Part {
    Text(String),
    Parameter(String, Slashes),
}

/// A path, as the parts of each of its segments.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct PathTemplate(Vec<Vec<Part>>);

impl PathTemplate {
    pub(super) fn parse(path: &str, slashes_of: impl Fn(&str) -> Slashes) -> Result<Self, String> {
        if path.contains('?') {
            return Err("`path` has no query; list the input's properties that go there in `query`".into());
        }
        let segments = path.split('/').map(|segment| parts_of(segment, &slashes_of)).collect::<Option<_>>();
        let malformed = "in `path`, write each parameter in braces, as in /items/{id} or /commits/{sha}.diff, and use no `*`";
        segments.map(Self).ok_or(malformed.into())
    }

    /// A path that has no parameters.
    pub(super) fn fixed(path: &str) -> Self {
        Self(path.split('/').map(|segment| vec![Part::Text(segment.into())]).collect())
    }

    pub(super) fn parameters(&self) -> impl Iterator<Item = (&str, Slashes)> {
        self.0.iter().flatten().filter_map(|part| match part {
            Part::Parameter(name, slashes) => Some((name.as_str(), *slashes)),
            Part::Text(_) => None,
        })
    }

    /// Returns a pattern that matches every filled path. It matches anything after the first parameter whose slashes
    /// are among `separating`.
    pub(super) fn pattern(&self, separating: &[Slashes]) -> Result<PathPattern, String> {
        let mut segments = Vec::new();
        for parts in &self.0 {
            segments.push(match &parts[..] {
                [] => "",
                [Part::Text(text)] => text,
                _ => "*",
            });
            if parts
                .iter()
                .any(|part| matches!(part, Part::Parameter(_, slashes) if separating.contains(slashes)))
            {
                segments.push("**");
                break;
            }
        }
        segments.join("/").parse().map_err(|error| format!("`path`: {error}"))
    }

    /// For each segment that has a parameter, returns whether it may hold encoded slashes. The last segment counts only
    /// if `with_last`.
    pub(super) fn encoded_segments(&self, with_last: bool) -> Vec<bool> {
        let has_parameter = |parts: &[Part]| parts.iter().any(|part| matches!(part, Part::Parameter(..)));
        let is_encoded = |part: &Part| matches!(part, Part::Parameter(_, Slashes::Encoded));
        let segments = self.0.iter().zip(1..).filter(|(parts, _)| has_parameter(parts));
        segments
            .map(|(parts, number)| parts.iter().any(is_encoded) && (with_last || number < self.0.len()))
            .collect()
    }

    /// Whether the two differ only in the names of their parameters.
    pub(super) fn has_shape_of(&self, other: &Self) -> bool {
        let is_alike = |parts: (&Part, &Part)| match parts {
            (Part::Parameter(_, own), Part::Parameter(_, theirs)) => own == theirs,
            (own, theirs) => own == theirs,
        };
        let is_same = |(own, theirs): (&Vec<Part>, &Vec<Part>)| {
            own.len() == theirs.len() && own.iter().zip(theirs).all(is_alike)
        };
        self.0.len() == other.0.len() && self.0.iter().zip(&other.0).all(is_same)
    }

    /// The error names the parameter and its rule, and never quotes the value.
    pub(super) fn fill(&self, value_of: impl Fn(&str) -> Option<String>) -> Result<String, String> {
        let fill_part = |part: &Part| match part {
            Part::Text(text) => Ok(text.clone()),
            Part::Parameter(name, slashes) => value_of(name)
                .and_then(|value| encode(&value, *slashes))
                .ok_or_else(|| format!("`{name}` {slashes}")),
        };
        let segments = self.0.iter().map(|parts| parts.iter().map(fill_part).collect::<Result<String, _>>());
        Ok(segments.collect::<Result<Vec<_>, _>>()?.join("/"))
    }
}

fn parts_of(segment: &str, slashes_of: impl Fn(&str) -> Slashes) -> Option<Vec<Part>> {
    let plain = |text: &str| (!text.contains(['{', '}', '*'])).then(|| text.to_owned());
    let (mut parts, mut rest) = (Vec::new(), segment);
    while let Some((before, after)) = rest.split_once('{') {
        let name;
        (name, rest) = after.split_once('}')?;
        // After `%` or `%2`, a value would complete an escape.
        if before.bytes().rev().take(2).any(|byte| byte == b'%') {
            return None;
        }
        parts.extend([Part::Text(plain(before)?), Part::Parameter(plain(name)?, slashes_of(name))]);
    }
    parts.push(Part::Text(plain(rest)?));
    parts.retain(|part| *part != Part::Text(String::new()));
    Some(parts)
}

fn encode(value: &str, slashes: Slashes) -> Option<String> {
    let is_segment =
        |piece: &str| !matches!(piece.trim(), "" | "." | "..") && !piece.contains(ENDS_A_SEGMENT);
    let pieces = value.split(|character| character == '/' && slashes != Slashes::Refused);
    let encoded =
        pieces.map(|piece| is_segment(piece).then(|| utf8_percent_encode(piece, RESERVED).to_string()));
    Some(encoded.collect::<Option<Vec<_>>>()?.join(if slashes == Slashes::Kept { "/" } else { "%2F" }))
}

impl fmt::Display for Slashes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Refused => r"must be one path segment: not empty, `.` or `..`, and with none of / \ ; % ? #",
            Self::Kept | Self::Encoded => {
                r"must be a path such as a/b: with no slash at either end, no part that is empty, `.` or `..`, and none of \ ; % ? #"
            }
        })
    }
}
