//! Splits long lists into pages.

use serde_json::{Value, json};

use super::request::PageRequest;

/// Returns the items of the requested page, and the context for the `pages` macro.
pub(super) fn page_of<'a, T>(items: &'a [T], size: usize, request: &PageRequest) -> (&'a [T], Value) {
    let last = items.len().div_ceil(size).max(1);
    let number = request.fields.get("page").parse().unwrap_or(1).clamp(1, last);
    let (start, end) = ((number - 1) * size, (number * size).min(items.len()));
    let link = |number: usize| request.link_with(&request.route, "page", &number.to_string());
    let pager = json!({
        "first": start + 1, "last": end, "total": items.len(),
        "previous": (number > 1).then(|| link(number - 1)),
        "next": (number < last).then(|| link(number + 1)),
    });
    (&items[start..end], pager)
}
