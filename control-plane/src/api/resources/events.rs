//! Events, as pages or as a stream. In both forms, a reader can resume after the last id that it saw.

use std::convert::Infallible;
use std::time::Duration;

use axum::response::sse::{self, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use http::StatusCode;

use crate::api::context::{CONSUMER_HEADER, RequiredScopes};
use crate::api::operation::{Json, Output};
use crate::api::paging::{Page, Paging};
use crate::api::{Context, Problem};
use crate::service::entitlements::Entitlements;
use crate::store::{AccountDb, Event, Scope};

/// An idle stream sends a comment this often, and its token is checked again.
const HEARTBEAT: Duration = Duration::from_secs(15);
const STREAM_BATCH_EVENTS: u32 = 200;

pub(in crate::api) struct Events(Response);

impl Output for Events {
    type Body = Page<Event>;

    fn respond(self) -> Response {
        self.0
    }
}

/// Returns the events that the caller may see.
///
/// A token with `read` sees the events of every consumer, unless it acts for one consumer. A webhook
/// message's id is untrusted input, so those events are hidden from a consumer that must not get untrusted
/// input.
fn visible(cx: &Context, after: i64, count: u32, db: &AccountDb<'_>) -> Result<Vec<Event>, Problem> {
    let is_acting = cx.headers.contains_key(CONSUMER_HEADER);
    let consumer = (is_acting || !cx.token.scopes.contains(&Scope::Read)).then_some(cx.consumer.as_str());
    let is_owner = !is_acting && RequiredScopes::Owner.check(&cx.token).is_ok();
    let with_messages = is_owner || !Entitlements::of(&cx.consumer, db)?.must_avoid_untrusted_input();
    Ok(db.events(consumer, with_messages, after, count)?)
}

pub(in crate::api) async fn list(cx: Context, paging: Paging) -> Result<Events, Problem> {
    let given = cx.header("last-event-id").or(paging.after.as_deref()).map(str::parse::<i64>);
    let given = given.transpose().map_err(|_| Problem::invalid("`after` is the id of an event."))?;
    let resumable = cx.read(|db| Ok(db.resumable()?)).await?;
    let after = given.unwrap_or(*resumable.start());
    if !resumable.contains(&after) {
        let cause = "Events after that id have been forgotten, or there has been no such event.";
        return Err(Problem::new(StatusCode::GONE, "cannot_resume", cause, "Start again without `after`."));
    }
    if cx.header("accept").is_some_and(|accept| accept.contains("text/event-stream")) {
        let permit = cx
            .service
            .account_state(&cx.token.account)
            .streams
            .clone()
            .try_acquire_owned()
            .map_err(|_| Problem::rate_limited())?;
        let batches = stream::unfold((cx, after, permit), |(cx, after, permit)| async move {
            next_batch(&cx, after).await.map(|(batch, after)| (batch, (cx, after, permit)))
        });
        let opening = stream::iter([sse::Event::default().comment("")]);
        return Ok(Events(
            Sse::new(opening.chain(batches.flat_map(stream::iter)).map(Ok::<_, Infallible>)).into_response(),
        ));
    }
    let task_cx = cx.clone();
    let page = cx.read(move |db| {
        paging.page(|_, count| visible(&task_cx, after, count, db), |event: &Event| event.id.to_string())
    });
    Ok(Events(Json(page.await?).respond()))
}

/// Waits for the next events or heartbeat. Also returns the id to continue after. `None` ends the stream.
async fn next_batch(cx: &Context, mut after: i64) -> Option<(Vec<sse::Event>, i64)> {
    let (account_state, until) =
        (cx.service.account_state(&cx.token.account), tokio::time::Instant::now() + HEARTBEAT);
    loop {
        let has_events = account_state.has_events.notified();
        cx.service.active_token(cx.token_hash).ok()??;
        let task_cx = cx.clone();
        let (events, newest) = cx
            .read(move |db| Ok((visible(&task_cx, after, STREAM_BATCH_EVENTS, db)?, *db.resumable()?.end())))
            .await
            .ok()?;
        if let Some(last) = events.last() {
            let format_one =
                |event: &Event| sse::Event::default().id(event.id.to_string()).json_data(event).ok();
            return Some((events.iter().map(format_one).collect::<Option<_>>()?, last.id));
        }
        after = newest;
        tokio::select! {
            () = has_events => {}
            () = tokio::time::sleep_until(until) => return Some((vec![sse::Event::default().comment("")], after)),
            () = cx.service.plane.stopping().cancelled() => return None,
        }
    }
}
