//! Events, as pages or as a stream. Either resumes after the last id that was seen.

use std::convert::Infallible;
use std::time::Duration;

use axum::response::sse::{self, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use http::StatusCode;

use crate::Scope;
use crate::api::context::CONSUMER_HEADER;
use crate::api::operation::{Json, Output};
use crate::api::paging::{Page, Paging};
use crate::api::{Context, Problem};
use crate::store::Event;

/// A quiet stream says something this often, and its token is checked again.
const HEARTBEAT: Duration = Duration::from_secs(15);
const STREAMED_AT_ONCE: u32 = 200;

pub(in crate::api) struct Events(Response);

impl Output for Events {
    type Body = Page<Event>;

    fn respond(self) -> Response {
        self.0
    }
}

/// A token that may read sees every event, unless it acts for a consumer.
fn reader(cx: &Context) -> Option<String> {
    (!cx.token.scopes.contains(&Scope::Read) || cx.headers.contains_key(CONSUMER_HEADER))
        .then(|| cx.consumer.clone())
}

pub(in crate::api) async fn list(cx: Context, paging: Paging) -> Result<Events, Problem> {
    let given = cx.header("last-event-id").or(paging.after.as_deref()).map(str::parse::<i64>);
    let given = given.transpose().map_err(|_| Problem::invalid("`after` is the id of an event."))?;
    let resumable = cx.read(|owned| Ok(owned.resumable()?)).await?;
    let after = given.unwrap_or(*resumable.start());
    if !resumable.contains(&after) {
        let cause = "Events after that id have been forgotten, or there has been no such event.";
        return Err(Problem::new(StatusCode::GONE, "cannot_resume", cause, "Start again without `after`."));
    }
    if cx.header("accept").is_some_and(|accept| accept.contains("text/event-stream")) {
        let batches = stream::unfold((cx, after), |(cx, after)| async move {
            next_batch(&cx, after).await.map(|(batch, after)| (batch, (cx, after)))
        });
        let opening = stream::iter([sse::Event::default().comment("")]);
        return Ok(Events(
            Sse::new(opening.chain(batches.flat_map(stream::iter)).map(Ok::<_, Infallible>)).into_response(),
        ));
    }
    let consumer = reader(&cx);
    let page = cx.read(move |owned| {
        paging.page(
            |_, count| Ok(owned.events(consumer.as_deref(), after, count)?),
            |event: &Event| event.id.to_string(),
        )
    });
    Ok(Events(Json(page.await?).respond()))
}

/// Also gives the id up to which all has been seen. None ends the stream.
async fn next_batch(cx: &Context, mut after: i64) -> Option<(Vec<sse::Event>, i64)> {
    let (tenant, until) = (cx.service.tenant(&cx.token.account), tokio::time::Instant::now() + HEARTBEAT);
    loop {
        let has_events = tenant.has_events.notified();
        cx.service.active_token(cx.hash).ok()??;
        let consumer = reader(cx);
        let (events, newest) = cx
            .read(move |owned| {
                Ok((owned.events(consumer.as_deref(), after, STREAMED_AT_ONCE)?, *owned.resumable()?.end()))
            })
            .await
            .ok()?;
        if let Some(last) = events.last() {
            let spell = |event: &Event| sse::Event::default().id(event.id.to_string()).json_data(event).ok();
            return Some((events.iter().map(spell).collect::<Option<_>>()?, last.id));
        }
        after = newest;
        tokio::select! {
            () = has_events => {}
            () = tokio::time::sleep_until(until) => return Some((vec![sse::Event::default().comment("")], after)),
            () = cx.service.plane.stopping().cancelled() => return None,
        }
    }
}
