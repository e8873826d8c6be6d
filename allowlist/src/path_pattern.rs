//! An entry of `paths`, in the allowlist and in connections.
//!
//! LEGATE-SEC-004: a pattern that allows must match the exact bytes that are sent. A pattern that restricts
//! also matches any path that a server might treat as the same.

use std::fmt;
use std::str::FromStr;

use crate::error::{ParseError, parse_error};
use crate::path::{Path, fold_segment, format_stems, split_folded};

/// A path with wildcards. `*` matches one whole segment. A final `**` matches the rest of the path, which may
/// be empty.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PathPattern {
    text: Box<str>,
    exact: Vec<Segment>,
    /// The folded variants of the pattern. One keeps encoded slashes inside their segments, and one treats
    /// them as separators.
    loose: Vec<Vec<Segment>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Segment {
    Literal(String),
    One,
    Rest,
}

impl PathPattern {
    /// Compares byte for byte. Use this for rules that allow. `a%2Fb` is one segment, as GitLab's API
    /// requires.
    pub fn matches(&self, path: &Path) -> bool {
        matches(&self.exact, segments(path), matches_allow_wildcard)
    }

    /// Also matches variants of the path. Use this for rules that restrict. A variant is decoded and
    /// case-folded. It has no `;parameters`, no repeated or trailing slashes, and no format suffix such as
    /// `.json`. Here, `*` also matches the empty segment between two slashes.
    pub fn matches_loosely(&self, path: &Path) -> bool {
        matches(&self.exact, segments(path), |segment| !segment.is_empty())
            || path.variants().iter().any(|variant| {
                self.loose
                    .iter()
                    .any(|pattern| matches(pattern, variant.iter().map(String::as_str), |_| true))
            })
    }

    /// Like [`Self::matches_loosely`], but some wildcards match one or more segments. `is_wide` has an entry for each `*`.
    pub fn matches_loosely_across(&self, path: &Path, is_wide: &[bool]) -> bool {
        let matches_across = |pattern: &[Segment], segments: &[String]| {
            // Entry `n` says whether the pattern so far matches the first `n` segments.
            let (mut ends, mut is_wide) = (vec![false; segments.len() + 1], is_wide.iter());
            ends[0] = true;
            for part in pattern {
                let (literal, repeats) = match part {
                    Segment::Literal(text) => (Some(text), false),
                    Segment::One => (None, is_wide.next() == Some(&true)),
                    Segment::Rest => return ends.contains(&true),
                };
                let mut next = vec![false];
                for (index, segment) in segments.iter().enumerate() {
                    next.push(
                        ends[index] && literal.is_none_or(|text| text == segment) || repeats && next[index],
                    );
                }
                ends = next;
            }
            ends[segments.len()]
        };
        path.variants()
            .iter()
            .any(|variant| self.loose.iter().any(|pattern| matches_across(pattern, variant)))
    }

    /// An example of a path that both patterns match exactly, if there is such a path.
    pub fn shared_example(&self, other: &Self) -> Option<Path> {
        let fixed =
            |pattern: &Self| pattern.exact.iter().take_while(|segment| **segment != Segment::Rest).count();
        let literal = |index| {
            let mut at_index = [self, other].into_iter().filter_map(|pattern| pattern.exact.get(index));
            at_index.find_map(
                |segment| if let Segment::Literal(text) = segment { Some(text.as_str()) } else { None },
            )
        };
        let segments: Vec<_> =
            (0..fixed(self).max(fixed(other))).map(|index| literal(index).unwrap_or("x")).collect();
        format!("/{}", segments.join("/"))
            .parse()
            .ok()
            .filter(|path| self.matches(path) && other.matches(path))
    }

    /// The pattern for the paths that both patterns match exactly, if there are any.
    pub fn shared_with(&self, other: &Self) -> Option<Self> {
        let segments = shared(&self.exact, &other.exact)?.into_iter().map(|segment| match segment {
            Segment::Literal(text) => text.as_str(),
            Segment::One => "*",
            Segment::Rest => "**",
        });
        format!("/{}", segments.collect::<Vec<_>>().join("/")).parse().ok().map(|path| Self::new(&path))
    }

    /// Whether this pattern loosely matches some plain variant of a path that `other` matches exactly.
    pub fn overlaps_loosely(&self, other: &Self) -> bool {
        let meets = |theirs: &[Segment]| self.loose.iter().any(|own| shared(own, theirs).is_some());
        let meets_without_suffix = |theirs: &[Segment]| match theirs {
            [parents @ .., Segment::Literal(last)]
            | [parents @ .., Segment::Literal(last), Segment::Rest] => {
                format_stems(last).any(|stem| meets(&[parents, &[Segment::Literal(stem.into())]].concat()))
            }
            _ => false,
        };
        shared(&self.exact, &other.exact).is_some()
            || other.loose.iter().any(|theirs| meets(theirs) || meets_without_suffix(theirs))
    }

    /// Whether this pattern may loosely match a path that `allowed` matches exactly. If in doubt, it is true. A
    /// wildcard in `allowed` can stand for several segments, because it matches `a%2Fb`.
    pub fn may_restrict(&self, allowed: &Self) -> bool {
        let prefix = allowed.literal_prefix();
        if prefix.len() == allowed.text.len() {
            return prefix.parse().ok().is_none_or(|path| self.matches_loosely(&path));
        }
        let below = format!("{prefix}/**");
        below.contains(['%', ';'])
            || below.contains("//")
            || below.parse().ok().is_none_or(|below| self.overlaps_loosely(&below))
    }

    /// The pattern that matches this path and no other. Returns `None` if the path would be parsed as a
    /// wildcard.
    pub fn only(path: &Path) -> Option<Self> {
        let pattern = path.as_str().parse::<Self>().ok()?;
        (!path.as_str().contains('*') && pattern.matches(path)).then_some(pattern)
    }

    /// Whether the pattern is `/**`.
    pub fn is_everything(&self) -> bool {
        self.exact == [Segment::Rest]
    }

    /// Whether this pattern exactly matches every path that `other` exactly matches.
    pub fn covers(&self, other: &Self) -> bool {
        covers(&self.exact, &other.exact)
    }

    /// Whether this pattern loosely matches every path that `other` loosely matches. This is stricter than
    /// [`PathPattern::covers`]. For example, `/*` covers `/a%2Fb`, but only `/a%2Fb` loosely matches `/a/b`.
    pub fn covers_loosely(&self, other: &Self) -> bool {
        self.covers(other)
            && other.loose.iter().all(|theirs| self.loose.iter().any(|own| covers(own, theirs)))
    }

    /// The whole segments before the first wildcard. Every exact match starts with this prefix.
    pub fn literal_prefix(&self) -> &str {
        self.text.split_once("/*").map_or(&self.text, |(prefix, _)| prefix)
    }

    fn new(path: &Path) -> Self {
        let mut exact: Vec<_> = segments(path)
            .map(|segment| match segment {
                "*" => Segment::One,
                "**" => Segment::Rest,
                literal => Segment::Literal(literal.to_owned()),
            })
            .collect();
        let whole = map_literals(&exact, |literal| fold_segment(literal.as_bytes()));
        let split = map_literals(&whole, split_folded);
        let mut loose = if whole == split { vec![whole] } else { vec![whole, split] };
        // A large policy has tens of thousands of patterns.
        loose.iter_mut().chain([&mut exact]).for_each(Vec::shrink_to_fit);
        Self { text: path.as_str().into(), exact, loose }
    }
}

fn covers(pattern: &[Segment], other: &[Segment]) -> bool {
    let mut theirs = other.iter();
    for own in pattern {
        match (own, theirs.next()) {
            (Segment::Rest, _) => return true,
            (Segment::One, Some(Segment::Literal(text))) if matches_allow_wildcard(text) => {}
            (own, Some(theirs)) if own == theirs => {}
            _ => return false,
        }
    }
    theirs.next().is_none()
}

fn shared<'a>(mut one: &'a [Segment], mut other: &'a [Segment]) -> Option<Vec<&'a Segment>> {
    let mut shared = Vec::new();
    loop {
        shared.push(match (one, other) {
            ([Segment::Rest], rest) | (rest, [Segment::Rest]) => {
                return Some(shared.into_iter().chain(rest).collect());
            }
            ([], []) => return Some(shared),
            ([Segment::One, ..], [narrower, ..]) | ([narrower, ..], [Segment::One, ..]) => narrower,
            ([first, ..], [second, ..]) if first == second => first,
            _ => return None,
        });
        (one, other) = (&one[1..], &other[1..]);
    }
}

/// Whether `*` matches this segment in a rule that allows. Servlet containers read `/users/;x` as `/users/`,
/// which `/users/*` does not allow.
fn matches_allow_wildcard(segment: &str) -> bool {
    !segment.is_empty() && !segment.starts_with(';')
}

fn segments(path: &Path) -> impl Iterator<Item = &str> {
    path.as_str().split('/').skip(1)
}

fn matches<'a>(
    pattern: &[Segment],
    mut path: impl Iterator<Item = &'a str>,
    matches_wildcard: fn(&str) -> bool,
) -> bool {
    for segment in pattern {
        let fits = match segment {
            Segment::Literal(literal) => path.next() == Some(literal),
            Segment::One => path.next().is_some_and(matches_wildcard),
            Segment::Rest => return true,
        };
        if !fits {
            return false;
        }
    }
    path.next().is_none()
}

fn map_literals<'a, I>(pattern: &'a [Segment], replace: impl Fn(&'a str) -> I) -> Vec<Segment>
where
    I: IntoIterator<Item = String>,
{
    let mut mapped = Vec::with_capacity(pattern.len());
    for segment in pattern {
        match segment {
            Segment::Literal(literal) => mapped.extend(replace(literal).into_iter().map(Segment::Literal)),
            wildcard => mapped.push(wildcard.clone()),
        }
    }
    mapped
}

impl FromStr for PathPattern {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        let path = text.split(['?', '#']).next().unwrap_or_default();
        if !text.starts_with('/') {
            let meant = match path.split_once("://") {
                Some((_, rest)) => rest.split_once('/').map_or("**", |(_, path)| path),
                None if matches!(path, "" | "*") => "**",
                None => path,
            };
            return Err(parse_error!("a path pattern starts with a slash; write `/{meant}`"));
        }
        if path != text {
            return Err(parse_error!("a path pattern has no query or fragment; write `{path}`"));
        }
        check_wildcards(text)?;
        text.parse().map(|path| Self::new(&path)).map_err(|error| parse_error!("{error}"))
    }
}

/// Refuses unsupported wildcards. If they were parsed as literals, a deny rule would silently match nothing.
fn check_wildcards(text: &str) -> Result<(), ParseError> {
    let mut segments = text.split('/').peekable();
    while let Some(segment) = segments.next() {
        if segment == "**" && segments.peek().is_some() {
            return Err(parse_error!(
                "in `{text}`, `**` is not last; write `*` for each segment in the middle"
            ));
        }
        if segment.contains('*') && !matches!(segment, "*" | "**") {
            return Err(parse_error!(
                "`{segment}` has a wildcard inside a segment; write `/*` for one whole segment, a final `/**` \
                 for the rest, or `%2A` for a literal star"
            ));
        }
        if segment.starts_with('{') && segment.ends_with('}') {
            return Err(parse_error!("`{segment}` is not a wildcard here; write `*` for one whole segment"));
        }
    }
    Ok(())
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl fmt::Debug for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PathPattern({self})")
    }
}
