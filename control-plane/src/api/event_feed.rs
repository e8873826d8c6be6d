//! Serves events as pages or as a stream. In both forms, a reader can resume after the last id that it saw.

use std::convert::Infallible;
use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::time::Duration;

use axum::response::sse::{self, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

use super::operation::{Json, Output};
use super::paging::{Page, Paging};
use super::{Context, Problem};
use crate::store::{Event, EventPage};

/// An idle stream sends a comment this often, and its token is checked again.
const HEARTBEAT: Duration = Duration::from_secs(15);
const BATCH_EVENTS: u32 = 501;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct EventQuery {
    /// Return only the events of these types, separated by commas.
    types: Option<String>,
    /// The id of the last event that you have seen.
    after: Option<String>,
    /// The largest number of items to return. The default is 100.
    #[schemars(range(min = 1, max = 500))]
    limit: Option<u32>,
}

/// A sequence of events that one caller may see.
pub(super) trait Feed: Send + Sync + 'static {
    type Event: Serialize + JsonSchema + Send + 'static;

    fn event_in(item: &Self::Event) -> &Event;

    fn after(
        &self,
        after: i64,
        count: u32,
    ) -> impl Future<Output = Result<EventPage<Self::Event>, Problem>> + Send;

    /// Resolves when there may be new events.
    fn changed(&mut self) -> impl Future<Output = ()> + Send;
}

/// A feed, and the types of event that the caller has asked for.
struct Filtered<F> {
    feed: F,
    types: Vec<String>,
}

impl<F: Feed> Filtered<F> {
    async fn after(&self, after: i64, count: u32) -> Result<EventPage<F::Event>, Problem> {
        let mut page =
            self.feed.after(after, if self.types.is_empty() { count } else { BATCH_EVENTS }).await?;
        page.events.retain(|item| self.types.is_empty() || self.types.contains(&F::event_in(item).kind));
        Ok(page)
    }
}

/// Fails if one of `types` is not a type of event.
pub(super) fn check_types(types: &[String]) -> Result<(), Problem> {
    let are_known = types.iter().all(|kind| Event::KINDS.contains(&kind.as_str()));
    are_known
        .then_some(())
        .ok_or_else(|| Problem::invalid(format!("`types` may list only {}.", Event::KINDS.join(", "))))
}

pub(super) struct Events<T>(Response, PhantomData<T>);

impl<T: JsonSchema + Send + 'static> Output for Events<T> {
    type Body = Page<T>;

    fn respond(self) -> Response {
        self.0
    }
}

/// `resumable` has the ids after which no event has been pruned.
pub(super) async fn respond<F: Feed>(
    feed: F,
    cx: Context,
    EventQuery { types, after, limit }: EventQuery,
    resumable: RangeInclusive<i64>,
) -> Result<Events<F::Event>, Problem> {
    let types = Vec::from_iter(types.iter().flat_map(|types| types.split(',')).map(str::to_owned));
    check_types(&types)?;
    let (feed, paging) = (Filtered { feed, types }, Paging { after, limit });
    let given = cx.header("last-event-id").or(paging.after.as_deref()).map(str::parse::<i64>);
    let given = given.transpose().map_err(|_| Problem::invalid("`after` is the id of an event."))?;
    let after = given.unwrap_or(*resumable.start());
    if !resumable.contains(&after) {
        let cause = "Events after that id have been forgotten, or there has been no such event.";
        return Err(Problem::new(StatusCode::GONE, "cannot_resume", cause, "Start again without `after`."));
    }
    if !cx.header("accept").is_some_and(|accept| accept.contains("text/event-stream")) {
        let (events, cut_after) = collect(&feed, after, paging.count()?).await?;
        let mut page = paging.page(|_, _| Ok(events), |event| F::event_in(event).id.to_string())?;
        page.next = page.next.or(cut_after.map(|id| id.to_string()));
        return Ok(Events(Json(page).respond(), PhantomData));
    }
    let permit = cx.account.streams.clone().try_acquire_owned().map_err(|_| Problem::rate_limited())?;
    let batches = stream::unfold((feed, cx, after, permit), |(mut feed, cx, after, permit)| async move {
        next_batch(&mut feed, &cx, after).await.map(|(batch, after)| (batch, (feed, cx, after, permit)))
    });
    let opening = stream::iter([sse::Event::default().comment("")]);
    let events = opening.chain(batches.flat_map(stream::iter)).map(Ok::<_, Infallible>);
    // An nginx in front of the control plane would otherwise hold events back.
    Ok(Events(([("x-accel-buffering", "no")], Sse::new(events)).into_response(), PhantomData))
}

/// Each query searches a limited number of events, so that other requests get their turn in between. If the
/// events have bodies, the page may end early, and the id to continue after is returned too.
async fn collect<F: Feed>(
    feed: &Filtered<F>,
    mut after: i64,
    count: u32,
) -> Result<(Vec<F::Event>, Option<i64>), Problem> {
    let mut events = Vec::new();
    while let left @ 1.. = count.saturating_sub(events.len() as u32) {
        let page = feed.after(after, left).await?;
        let has_bodies = page.events.iter().any(|item| F::event_in(item).data.get("body_bytes").is_some());
        events.extend(page.events);
        after = page.searched_to;
        if page.is_at_end {
            break;
        } else if has_bodies {
            return Ok((events, Some(after)));
        }
    }
    Ok((events, None))
}

/// Waits for the next events or heartbeat. Also returns the id to continue after. `None` ends the stream.
async fn next_batch<F: Feed>(
    feed: &mut Filtered<F>,
    cx: &Context,
    mut after: i64,
) -> Option<(Vec<sse::Event>, i64)> {
    let until = Instant::now() + HEARTBEAT;
    while !cx.service.plane.leaving().is_cancelled() {
        cx.check_token().await.ok()?;
        let page = feed.after(after, BATCH_EVENTS).await.ok()?;
        after = page.searched_to;
        if !page.events.is_empty() {
            let format_one = |event: &F::Event| {
                sse::Event::default().id(F::event_in(event).id.to_string()).json_data(event).ok()
            };
            return Some((page.events.iter().map(format_one).collect::<Option<_>>()?, after));
        }
        if page.is_at_end {
            tokio::select! {
                () = feed.feed.changed() => {}
                () = sleep_until(until) => return Some((vec![sse::Event::default().comment("")], after)),
                () = cx.service.plane.leaving().cancelled() => {}
            }
        }
    }
    None
}
