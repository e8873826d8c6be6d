//! Events, as pages or as a stream. Either resumes after the last id that was seen.

use std::convert::Infallible;
use std::time::Duration;

use axum::response::sse::{self, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use http::StatusCode;

use crate::Scope;
use crate::api::context::{CONSUMER_HEADER, Need};
use crate::api::operation::{Json, Output};
use crate::api::paging::{Page, Paging};
use crate::api::{Context, Problem};
use crate::service::holdings::Holdings;
use crate::store::{Event, Owned};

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

/// A token that may read sees every event, unless it acts for a consumer. A message's id is a stranger's text.
fn visible(cx: &Context, after: i64, count: u32, owned: &Owned<'_>) -> Result<Vec<Event>, Problem> {
    let is_acting = cx.headers.contains_key(CONSUMER_HEADER);
    let consumer = (is_acting || !cx.token.scopes.contains(&Scope::Read)).then_some(cx.consumer.as_str());
    let is_owner = !is_acting && Need::Owner.check(&cx.token).is_ok();
    let with_messages = is_owner || !Holdings::of(&cx.consumer, owned)?.must_hear_no_stranger();
    Ok(owned.events(consumer, with_messages, after, count)?)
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
        let slot = cx
            .service
            .tenant(&cx.token.account)
            .streams
            .clone()
            .try_acquire_owned()
            .map_err(|_| Problem::too_fast())?;
        let batches = stream::unfold((cx, after, slot), |(cx, after, slot)| async move {
            next_batch(&cx, after).await.map(|(batch, after)| (batch, (cx, after, slot)))
        });
        let opening = stream::iter([sse::Event::default().comment("")]);
        return Ok(Events(
            Sse::new(opening.chain(batches.flat_map(stream::iter)).map(Ok::<_, Infallible>)).into_response(),
        ));
    }
    let own = cx.clone();
    let page = cx.read(move |owned| {
        paging.page(|_, count| visible(&own, after, count, owned), |event: &Event| event.id.to_string())
    });
    Ok(Events(Json(page.await?).respond()))
}

/// Also gives the id up to which all has been seen. None ends the stream.
async fn next_batch(cx: &Context, mut after: i64) -> Option<(Vec<sse::Event>, i64)> {
    let (tenant, until) = (cx.service.tenant(&cx.token.account), tokio::time::Instant::now() + HEARTBEAT);
    loop {
        let has_events = tenant.has_events.notified();
        cx.service.active_token(cx.hash).ok()??;
        let own = cx.clone();
        let (events, newest) = cx
            .read(move |owned| {
                Ok((visible(&own, after, STREAMED_AT_ONCE, owned)?, *owned.resumable()?.end()))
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
