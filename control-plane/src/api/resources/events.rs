//! An account's events.

use crate::api::context::{CONSUMER_HEADER, RequiredScopes};
use crate::api::event_feed::{self, EventQuery, Events, Feed};
use crate::api::{Context, Problem};
use crate::service::{AccountWatch, hook_events};
use crate::store::{Event, EventFilter, EventPage, Scope};

struct AccountFeed {
    cx: Context,
    watch: AccountWatch,
}

impl Feed for AccountFeed {
    type Event = Event;

    fn event_in(event: &Event) -> &Event {
        event
    }

    /// A token with `read` sees the events of every consumer, unless it acts for one consumer. A webhook
    /// message's id is untrusted input, so those events are hidden from a consumer that must not get untrusted
    /// input.
    async fn after(&self, after: i64, count: u32) -> Result<EventPage<Event>, Problem> {
        let (cx, is_acting) = (&self.cx, self.cx.headers.contains_key(CONSUMER_HEADER));
        let is_owner = !is_acting && RequiredScopes::Owner.check(&cx.token).is_ok();
        let filter = EventFilter {
            consumer: (is_acting || !cx.token.scopes.contains(&Scope::Read)).then(|| cx.consumer.clone()),
            with_messages: is_owner || !cx.entitlements().await?.must_avoid_untrusted_input(),
        };
        let (service, account, reader) =
            (cx.service.clone(), cx.token.account.clone(), (!is_owner).then(|| cx.consumer.clone()));
        cx.read(move |db| {
            let mut page = db.events(&filter, after, count)?;
            hook_events::add_bodies(&mut page, (&account, reader.as_deref()), &service.cipher, db)?;
            Ok(page)
        })
        .await
    }

    async fn changed(&mut self) {
        self.watch.changed().await;
    }
}

pub(in crate::api) async fn list(cx: Context, query: EventQuery) -> Result<Events<Event>, Problem> {
    let feed = AccountFeed { cx: cx.clone(), watch: cx.service.watch_account(&cx.token.account, None) };
    let resumable = cx.read(|db| Ok(db.resumable()?)).await?;
    event_feed::respond(feed, cx, query, resumable).await
}
