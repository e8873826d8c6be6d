//! Routes for the URLs to which events are pushed. Their secrets are stored only encrypted (LEGATE-SEC-024).

use std::net::IpAddr;

use http::Uri;
use jiff::Timestamp;
use legate_protocol::webhook;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::store;
use crate::api::operation::{Created, Json, NoInput};
use crate::api::paging::Page;
use crate::api::{Context, Problem, event_feed};
use crate::limits;
use crate::service::{ServiceError, push};
use crate::store::{Subscription, SubscriptionSettings};

const MAX_URL_BYTES: usize = 2048;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::api) struct NewSubscription {
    /// The URL to post each event to. It must use HTTPS, unless its host is a loopback address.
    url: String,
    /// The types of event to send. The default is all types.
    #[serde(default)]
    types: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Subscription")]
pub(in crate::api) struct View {
    /// The subscription's id.
    id: String,
    /// The URL that each event is posted to.
    url: String,
    /// The types of event that are sent. An empty list means all types.
    types: Vec<String>,
    /// When the subscription was created.
    created_at: Timestamp,
    /// The id of the last event that was delivered or skipped.
    last_event: i64,
    /// How many attempts in a row have failed.
    failures: u64,
    /// Why the last attempt failed, if it did.
    last_error: Option<String>,
    /// The secret that signs the messages. Only the response that creates the subscription has this field.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    secret: Option<String>,
}

impl From<Subscription> for View {
    fn from(Subscription { id, settings, position, failures, last_error, .. }: Subscription) -> Self {
        let SubscriptionSettings { url, types, created_at, .. } = settings;
        Self { id, url, types, created_at, last_event: position, failures, last_error, secret: None }
    }
}

pub(in crate::api) async fn list(cx: Context, _: NoInput) -> Result<Json<Page<View>>, Problem> {
    let all = store(&cx).read(|tables| tables.subscriptions()).await?;
    Ok(Json(Page { items: all.into_iter().map(View::from).collect(), next: None }))
}

pub(in crate::api) async fn create(
    cx: Context,
    NewSubscription { url, mut types }: NewSubscription,
) -> Result<Created<View>, Problem> {
    if url.len() > MAX_URL_BYTES || !url.parse().is_ok_and(|url| is_allowed(&url)) {
        return Err(Problem::invalid(
            "`url` must be an https:// URL with no user name, or an http:// URL of a loopback address.",
        ));
    }
    event_feed::check_types(&types)?;
    types.sort();
    types.dedup();
    let id = cx.new_id("sub");
    let sealed = cx
        .service
        .cipher
        .encrypt(&push::secret_context(&id), &webhook::new_key())
        .ok_or_else(Problem::internal)?;
    let settings =
        SubscriptionSettings { url, types, sealed_secret_hex: hex::encode(sealed), created_at: cx.now() };
    let adding = store(&cx).try_write(move |tables| {
        tables.lock_shared_state()?;
        tables.add_subscription(&id, &settings)?;
        let all = tables.subscriptions()?;
        let is_within_quota = all.len() <= limits::MAX_SUBSCRIPTIONS as usize;
        let added = all.into_iter().find(|subscription| subscription.id == id && is_within_quota);
        Ok(added.ok_or_else(|| Problem::over_quota("subscription", limits::MAX_SUBSCRIPTIONS)))
    });
    // A retry finds the subscription of the first attempt, and must show that attempt's secret.
    let added = adding.await?;
    let sealed = hex::decode(&added.settings.sealed_secret_hex).unwrap_or_default();
    let secret = cx
        .service
        .cipher
        .decrypt(&push::secret_context(&added.id), &sealed)
        .map(|key| webhook::secret_of(&key));
    Ok(Created(View { secret, ..added.into() }))
}

fn is_allowed(url: &Uri) -> bool {
    let is_loopback =
        |host: &str| host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    url.authority().is_some_and(|authority| !authority.as_str().contains('@'))
        && (url.scheme_str() == Some("https")
            || url.scheme_str() == Some("http") && url.host().is_some_and(is_loopback))
}

pub(in crate::api) async fn delete(cx: Context, _: NoInput) -> Result<(), Problem> {
    let id = cx.path_param(0).to_owned();
    let existed = store(&cx).write(move |tables| tables.remove_subscription(&id)).await?;
    existed.then_some(()).ok_or_else(|| ServiceError::NotFound("subscription").into())
}
