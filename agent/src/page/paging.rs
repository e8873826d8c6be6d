//! Long lists, a page at a time.

use serde_json::{Value, json};

use super::visit::Visit;

/// The items of the page that was asked for, and what the `pager` macro needs.
pub(super) fn page_of<'a, T>(items: &'a [T], size: usize, visit: &Visit) -> (&'a [T], Value) {
    let last = items.len().div_ceil(size).max(1);
    let number = visit.fields.get("page").parse().unwrap_or(1).clamp(1, last);
    let (start, end) = ((number - 1) * size, (number * size).min(items.len()));
    let link = |number: usize| visit.link_with(&visit.route, "page", &number.to_string());
    let pager = json!({
        "first": start + 1, "last": end, "total": items.len(),
        "previous": (number > 1).then(|| link(number - 1)),
        "next": (number < last).then(|| link(number + 1)),
    });
    (&items[start..end], pager)
}
