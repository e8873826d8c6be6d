//! Lists, a page at a time.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Problem;
use crate::store::{Order, Owned, Record};

const DEFAULT_ITEMS: u32 = 100;
const MOST_ITEMS: u32 = 500;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Paging {
    /// The `next` of the page before.
    pub(super) after: Option<String>,
    /// How many items a page has; 100 unless given.
    #[schemars(range(min = 1, max = 500))]
    pub(super) limit: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub(super) struct Page<T> {
    pub(super) items: Vec<T>,
    /// Send it as `after` for the next page. Null on the last.
    pub(super) next: Option<String>,
}

impl Paging {
    /// `fetch` is asked for so many items after a cursor.
    pub(super) fn page<T>(
        &self,
        fetch: impl FnOnce(Option<&str>, u32) -> Result<Vec<T>, Problem>,
        cursor: impl Fn(&T) -> String,
    ) -> Result<Page<T>, Problem> {
        let limit =
            Some(self.limit.unwrap_or(DEFAULT_ITEMS)).filter(|limit| (1..=MOST_ITEMS).contains(limit));
        let limit = limit.ok_or_else(|| Problem::invalid("`limit` is from 1 to 500."))?;
        let mut items = fetch(self.after.as_deref(), limit + 1)?;
        let has_more = items.drain(items.len().min(limit as usize)..).count() > 0;
        Ok(Page { next: items.last().filter(|_| has_more).map(cursor), items })
    }

    pub(super) fn records<R: Record>(
        &self,
        filters: &[(&'static str, Option<&str>)],
        order: Order,
        owned: &Owned<'_>,
    ) -> Result<Page<R>, Problem> {
        self.page(
            |after, count| Ok(owned.page(filters, order, after, count)?),
            |record: &R| record.id().into(),
        )
    }
}

impl<T> Page<T> {
    pub(super) fn try_map<U>(self, view: impl FnMut(T) -> Result<U, Problem>) -> Result<Page<U>, Problem> {
        Ok(Page { items: self.items.into_iter().map(view).collect::<Result<_, _>>()?, next: self.next })
    }
}
