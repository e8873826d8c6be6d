//! Applies `keep` and `drop` to one JSON record.
//!
//! The paths are evaluated on the parsed record, but the output is copied from the record's own text. So the order of
//! keys and every digit of a number stay as they were. Whitespace does not.

use std::borrow::Cow;

use legate_protocol::{MAX_PARSED_BYTES, Reservation, parse_unambiguous, parsed_size};
use memchr::memchr2;
use serde_json::Value;

use super::{FieldPath, Removals, ResponseFilter, Withheld};

/// Appends the filtered `record` to `output`, and returns how many values were removed.
pub(super) fn filter_record(
    record: &[u8],
    filter: &ResponseFilter,
    memory: &mut Reservation,
    output: &mut Vec<u8>,
) -> Result<u64, Withheld> {
    // The budget already sets aside some working memory for the one body that is being redacted.
    if !memory.grow_by(parsed_size(record).saturating_sub(MAX_PARSED_BYTES)) {
        return Err(Withheld::OutOfMemory);
    }
    let removed = copy_filtered(record, filter, output);
    memory.shrink_to(0);
    removed.ok_or(Withheld::NotJson)
}

fn copy_filtered(record: &[u8], filter: &ResponseFilter, output: &mut Vec<u8>) -> Option<u64> {
    // A bare number or string is not a record. One column of CSV would pass for a series of them.
    let root = parse_unambiguous(record).filter(|root| root.is_object() || root.is_array())?;
    // Every path sees the whole record, so the order of the filters does not matter.
    let dropped = filter.rules.iter().flat_map(|rule| &rule.drop);
    let keeps =
        Vec::from_iter(filter.rules.iter().filter_map(|rule| Some(Keep::new(rule.keep.as_ref()?, &root))));
    let mut copier = Copier {
        rest: record,
        output,
        dropped: Nodes::from_iter(dropped.flat_map(|path| path.query.query(&root))),
        removed: 0,
        removals: filter.removals.as_deref(),
        path: "$".into(),
    };
    copier.copy_value(&root, &Vec::from_iter(&keeps))?;
    Some(copier.removed)
}

/// A set of nodes of one record, each identified by its address.
struct Nodes(Vec<*const Value>);

impl<'v> FromIterator<&'v Value> for Nodes {
    fn from_iter<I: IntoIterator<Item = &'v Value>>(nodes: I) -> Self {
        let mut addresses = Vec::from_iter(nodes.into_iter().map(std::ptr::from_ref));
        addresses.sort_unstable();
        Self(addresses)
    }
}

impl Nodes {
    fn contains(&self, node: &Value) -> bool {
        self.0.binary_search(&std::ptr::from_ref(node)).is_ok()
    }
}

/// What one `keep` list selects in a record.
struct Keep {
    selected: Nodes,
    /// The objects, arrays and nulls on the way. They stay even if they are empty, so that the shape stays.
    shape: Nodes,
}

impl Keep {
    fn new(paths: &[FieldPath], root: &Value) -> Self {
        let selected = Nodes::from_iter(paths.iter().flat_map(|path| path.query.query(root)));
        let named = paths.iter().flat_map(|path| &path.parents).flat_map(|parent| parent.query(root));
        let mut shape =
            Vec::from_iter(named.filter(|node| node.is_object() || node.is_array() || node.is_null()));
        add_ancestors(root, &selected, &mut shape);
        Self { selected, shape: Nodes::from_iter(shape) }
    }
}

/// Adds each node that has a `selected` node inside it. Returns whether `node` is selected or was added.
fn add_ancestors<'v>(node: &'v Value, selected: &Nodes, ancestors: &mut Vec<&'v Value>) -> bool {
    if selected.contains(node) {
        return true;
    }
    let members = node.as_object().into_iter().flat_map(|object| object.values());
    let children = members.chain(node.as_array().into_iter().flatten());
    let is_ancestor = children.filter(|child| add_ancestors(child, selected, ancestors)).count() > 0;
    ancestors.extend(is_ancestor.then_some(node));
    is_ancestor
}

/// Walks the text of a record together with its parsed value. The text is known to be valid JSON.
struct Copier<'a> {
    rest: &'a [u8],
    output: &'a mut Vec<u8>,
    dropped: Nodes,
    removed: u64,
    removals: Option<&'a Removals>,
    /// The path of the current node. It is kept up to date only if there are `removals`.
    path: String,
}

impl<'a> Copier<'a> {
    /// `open` has the `keep` lists that have selected neither `node` nor a node around it.
    fn copy_value(&mut self, node: &Value, open: &[&Keep]) -> Option<()> {
        let first = self.token()?;
        self.output.extend_from_slice(first);
        if !matches!(first, b"{" | b"[") {
            return Some(());
        }
        let (mut index, mut is_empty) = (0, true);
        while !matches!(self.rest.trim_ascii_start().first()?, b'}' | b']') {
            let key = if node.is_object() { Some(self.token()?) } else { None };
            let name = match key {
                Some(key) => Some(unquoted(key)?),
                None => None,
            };
            let child = name.as_ref().map_or_else(|| node.get(index), |name| node.get(name.as_ref()))?;
            let parent_path = self.enter(name.as_deref());
            let stays = |keep: &&Keep| keep.selected.contains(child) || keep.shape.contains(child);
            if self.dropped.contains(child) || !open.iter().all(stays) {
                self.skip_value()?;
            } else {
                self.output.extend((!std::mem::take(&mut is_empty)).then_some(b','));
                self.output.extend(key.into_iter().flat_map(|key| key.iter().chain(b":")));
                let open = Vec::from_iter(open.iter().copied().filter(|keep| !keep.selected.contains(child)));
                self.copy_value(child, &open)?;
            }
            self.path.truncate(parent_path);
            index += 1;
        }
        let last = self.token()?;
        self.output.extend_from_slice(last);
        Some(())
    }

    /// Extends the path to a member or an item, and returns its length before.
    fn enter(&mut self, name: Option<&str>) -> usize {
        let before = self.path.len();
        let is_plain = |name: &str| {
            name.starts_with(char::is_alphabetic) && name.chars().all(|c| c.is_alphanumeric() || c == '_')
        };
        match name {
            _ if self.removals.is_none() => {}
            Some(name) if is_plain(name) => self.path += &format!(".{name:.100}"),
            Some(name) => self.path += &format!("[{}]", Value::from(format!("{name:.100}"))),
            None => self.path += "[*]",
        }
        before
    }

    fn skip_value(&mut self) -> Option<()> {
        self.removed += 1;
        self.removals.iter().for_each(|removals| removals.add_field(&self.path));
        let mut depth = 0_usize;
        loop {
            match self.token()? {
                b"{" | b"[" => depth += 1,
                b"}" | b"]" => depth = depth.checked_sub(1)?,
                _ => {}
            }
            if depth == 0 {
                return Some(());
            }
        }
    }

    /// Returns the next bracket, string, number or word. Commas, colons and whitespace are skipped.
    fn token(&mut self) -> Option<&'a [u8]> {
        let is_separator = |byte: &u8| byte.is_ascii_whitespace() || matches!(byte, b',' | b':');
        let text = &self.rest[self.rest.iter().position(|byte| !is_separator(byte))?..];
        let length = match text[0] {
            b'{' | b'}' | b'[' | b']' => 1,
            b'"' => string_length(text)?,
            _ => text.iter().position(|byte| is_separator(byte) || matches!(byte, b'}' | b']'))?,
        };
        let token;
        (token, self.rest) = text.split_at(length);
        Some(token)
    }
}

fn string_length(text: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        at += memchr2(b'"', b'\\', text.get(at..)?)?;
        if text[at] == b'"' {
            return Some(at + 1);
        }
        at += 2;
    }
}

fn unquoted(string: &[u8]) -> Option<Cow<'_, str>> {
    match string.contains(&b'\\') {
        true => serde_json::from_slice::<String>(string).ok().map(Cow::Owned),
        false => str::from_utf8(string.get(1..string.len() - 1)?).ok().map(Cow::Borrowed),
    }
}
