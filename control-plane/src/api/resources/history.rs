//! The history of calls and changes.

use crate::api::operation::Json;
use crate::api::paging::{FilteredPaging, Page};
use crate::api::{Context, Problem};
use crate::store::{HistoryEntry, Order};

pub(in crate::api) async fn list(
    cx: Context,
    query: FilteredPaging,
) -> Result<Json<Page<HistoryEntry>>, Problem> {
    cx.read(move |db| query.page(Order::NewestFirst, db)).await
}
