//! A refresh token that can be spent only once, among replicas and commands (LEGATE-SEC-020).
//!
//! Beside the token, in the same secret, is a note. Whoever sets its lease by check-and-set may spend the
//! token. It then writes the new token and the access token in one step, and the others take the latter.

use std::time::{Duration, Instant};

use legate_policy::{Inert, Location, Oauth};
use legate_protocol::Code;
use legate_resolvers::{Document, Edit, Secret};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::client::AuthClient;
use super::oauth::{self, Access, link_again, now_ms};
use super::{Fields, REFUSED, RELINK, invalid, text};
use crate::refusal::Refusal;

const NOTE_VERSION: u32 = 1;
/// Well over a token call and the write after it, with room for clocks that differ.
const LEASE_MS: i64 = 120_000;
const LONGEST_WAIT: Duration = Duration::from_secs(15);
/// A lease that ran out may be that of a replica which the store's outage kept from writing. It gets this
/// long, once the store is seen to be back, and tries more often than that.
const LAST_CHANCE: Duration = Duration::from_secs(10);
const LONGEST_WRITE_PAUSE: Duration = Duration::from_secs(2);
/// How soon a refresh is tried again while the old access token serves.
const RETRY_MS: i64 = 5000;
const LOOK_EVERY: Duration = Duration::from_millis(150);
/// The new token exists only in memory until it is written, so a store's outage is sat out.
const KEEP_WRITING: Duration = Duration::from_secs(3600);

#[derive(Default, Serialize, Deserialize)]
struct Note {
    version: u32,
    /// Names the refresh token and the client that the rest is about.
    about: String,
    lease: Option<Lease>,
    access: Option<SharedAccess>,
    /// The provider has called the token dead.
    #[serde(default)]
    refused: bool,
}

#[derive(Serialize, Deserialize)]
struct Lease {
    holder: String,
    until: i64,
}

#[derive(Clone, Serialize, Deserialize)]
struct SharedAccess {
    token: Zeroizing<String>,
    renew_at: i64,
    expires_at: i64,
}

/// Where the token and its note are.
#[derive(Clone)]
struct Shelf {
    location: Location,
    field: String,
    client: String,
}

enum Finding {
    Missing,
    Refused,
    Shared(SharedAccess),
    HeldBy(String, Secret),
    /// Its lease has run out, and was never given back.
    Abandoned(Secret),
    Free(Secret),
}

impl Shelf {
    fn of(oauth: &Oauth, fields: Fields<'_>) -> Result<Self, Refusal> {
        let reference = fields.credential.secrets.get(Oauth::REFRESH_TOKEN);
        let (location, field) = reference
            .and_then(|reference| Some((reference.location().clone(), reference.field()?.into())))
            .ok_or_else(|| invalid("`refresh_token` names no field of a secret"))?;
        Ok(Self {
            location,
            field,
            client: format!("{} {}", oauth.token_url, text(fields.get(Oauth::CLIENT_ID)?)?),
        })
    }

    fn note_field(&self) -> String {
        format!("{}_legate", self.field)
    }

    fn about(&self, token: &Secret) -> String {
        hex::encode(legate_protocol::sha256(&Zeroizing::new(
            [self.client.as_bytes(), b" ", token.expose()].concat(),
        )))
    }

    fn note_entry(&self, token: &Secret, note: Note) -> (String, Secret) {
        let note = Note { version: NOTE_VERSION, about: self.about(token), ..note };
        (self.note_field(), Secret::new(serde_json::to_vec(&note).unwrap_or_default()))
    }

    fn read(&self, document: &Document, rejected: Option<&Secret>) -> Option<(Secret, Note)> {
        let token = document.field(&self.field)?;
        let note = document
            .field(&self.note_field())
            .and_then(|note| serde_json::from_slice::<Note>(note.expose()).ok());
        let mut note = note.filter(|note| note.about == self.about(&token)).unwrap_or_default();
        note.access.take_if(|access| {
            now_ms() >= access.expires_at
                || rejected.is_some_and(|rejected| rejected.expose() == access.token.as_bytes())
        });
        Some((token, note))
    }

    /// A lease that was taken under a clock far ahead would otherwise stop every refresh until that date.
    /// Its holder may still be at work, so it gets one more term.
    fn cut_lease_short(&self, document: &Document) -> Option<(String, Secret)> {
        let (token, mut note) = self.read(document, None)?;
        note.lease.as_mut().filter(|lease| lease.until > now_ms() + 2 * LEASE_MS)?.until =
            now_ms() + LEASE_MS;
        Some(self.note_entry(&token, note))
    }

    /// With the access token that still works, even if it is due for renewal.
    fn look(&self, document: &Document, rejected: Option<&Secret>) -> (Finding, Option<SharedAccess>) {
        let Some((token, note)) = self.read(document, rejected) else { return (Finding::Missing, None) };
        let finding = match (note.access.clone().filter(|access| now_ms() < access.renew_at), note.lease) {
            _ if note.refused => Finding::Refused,
            (Some(access), _) => Finding::Shared(access),
            (None, Some(lease)) if now_ms() < lease.until => Finding::HeldBy(lease.holder, token),
            (None, Some(_)) => Finding::Abandoned(token),
            (None, None) => Finding::Free(token),
        };
        (finding, note.access)
    }
}

impl SharedAccess {
    fn into_access(self) -> Access {
        Access {
            token: Secret::new(self.token.as_bytes()),
            renew_at: self.renew_at,
            expires_at: self.expires_at,
        }
    }

    fn of(access: &Access) -> Self {
        let token = String::from_utf8_lossy(access.token.expose()).into_owned().into();
        Self { token, renew_at: access.renew_at, expires_at: access.expires_at }
    }
}

/// An access token other than `rejected`, which another replica bought or this one buys.
pub(super) async fn access(
    client: &AuthClient<'_>,
    oauth: &Oauth,
    fields: Fields<'_>,
    rejected: Option<&Secret>,
) -> Result<Access, Refusal> {
    let (shelf, us) = (Shelf::of(oauth, fields)?, hex::encode(legate_protocol::random_bytes::<16>()));
    let (began, mut abandoned_since) = (Instant::now(), None);
    loop {
        let may_take_over = abandoned_since.is_some_and(|since: Instant| since.elapsed() > LAST_CHANCE);
        let take_lease = take_lease(shelf.clone(), us.clone(), rejected.map(Secret::copy), may_take_over);
        let document = client.stores.update(&shelf.location, &take_lease).await?;
        let (finding, old) = shelf.look(&document, rejected);
        abandoned_since =
            matches!(finding, Finding::Abandoned(_)).then(|| abandoned_since.unwrap_or_else(Instant::now));
        match finding {
            Finding::Missing | Finding::Refused => {
                let detail =
                    format!("the refresh token is missing, or has been refused; {}", link_again(client));
                return Err(Refusal::new(Code::AuthFailed, RELINK, detail));
            }
            Finding::Shared(access) => return Ok(access.into_access()),
            Finding::HeldBy(holder, token) if holder == us => {
                if may_take_over {
                    tracing::warn!(
                        "a refresh at {} never ended, so its token may be spent; trying it once",
                        shelf.location
                    );
                }
                let bought = spend(client, oauth, fields, shelf, token, old.clone()).await;
                return bought.or_else(|refusal| serve_on(old, refusal));
            }
            _ if began.elapsed() < LONGEST_WAIT => tokio::time::sleep(LOOK_EVERY).await,
            _ => {
                let detail = "another replica or command has begun to refresh the token; its lease ends within two minutes";
                return serve_on(old, Refusal::new(Code::AuthFailed, "pending", detail));
            }
        }
    }
}

/// While the provider is away, the old access token serves to its end.
fn serve_on(old: Option<SharedAccess>, refusal: Refusal) -> Result<Access, Refusal> {
    let is_passing = ![Some(RELINK), Some(REFUSED)].contains(&refusal.failure.reason());
    let Some(old) = old.filter(|old| is_passing && now_ms() < old.expires_at) else { return Err(refusal) };
    tracing::warn!("the old access token serves on: {}", Inert(&refusal.detail));
    Ok(SharedAccess { renew_at: old.expires_at.min(now_ms() + RETRY_MS), ..old }.into_access())
}

fn take_lease(shelf: Shelf, us: String, rejected: Option<Secret>, may_take_over: bool) -> Edit {
    Edit::exclusive(move |document| {
        let (token, access) = match shelf.look(document, rejected.as_ref()) {
            (Finding::Free(token), access) => (token, access),
            (Finding::Abandoned(token), access) if may_take_over => (token, access),
            _ => return shelf.cut_lease_short(document).into_iter().collect(),
        };
        let lease = Lease { holder: us.clone(), until: now_ms() + LEASE_MS };
        vec![shelf.note_entry(&token, Note { lease: Some(lease), access, ..Note::default() })]
    })
}

async fn spend(
    client: &AuthClient<'_>,
    oauth: &Oauth,
    fields: Fields<'_>,
    shelf: Shelf,
    spent: Secret,
    old: Option<SharedAccess>,
) -> Result<Access, Refusal> {
    let (access, next) = match oauth::refresh(client, oauth, fields, spent.expose()).await {
        Ok(bought) => (bought.access, bought.refresh_token),
        Err(refusal) => (Err(refusal), None),
    };
    let patience = if next.is_some() { KEEP_WRITING } else { Duration::ZERO };
    let refused = access.as_ref().is_err_and(|refusal| refusal.failure.reason() == Some(RELINK));
    let (location, shared) = (shelf.location.clone(), access.as_ref().ok().map(SharedAccess::of).or(old));
    let hand_on = Edit::exclusive(move |document| {
        // Somebody has linked it again meanwhile, or an earlier try did go through.
        if document.field(&shelf.field).is_none_or(|now| now.expose() != spent.expose()) {
            return Vec::new();
        }
        let token = next.as_ref().unwrap_or(&spent);
        let note = shelf.note_entry(token, Note { access: shared.clone(), refused, ..Note::default() });
        vec![(shelf.field.clone(), token.copy()), note]
    });

    let (give_up, mut pause) = (Instant::now() + patience, LOOK_EVERY);
    while let Err(error) = client.stores.update(&location, &hand_on).await {
        if Instant::now() >= give_up {
            return if patience.is_zero() { access } else { Err(error.into()) };
        }
        tracing::error!("a new refresh token is not yet stored, and is lost if the agent stops: {error}");
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_WRITE_PAUSE);
    }
    access
}

/// Stores what linking gave, in place of whatever was there.
pub(super) async fn begin(
    client: &AuthClient<'_>,
    oauth: &Oauth,
    fields: Fields<'_>,
    token: Secret,
    access: &Access,
) -> Result<(), Refusal> {
    let shelf = Shelf::of(oauth, fields)?;
    let (location, shared) = (shelf.location.clone(), SharedAccess::of(access));
    let edit = Edit::exclusive(move |_| {
        let note = shelf.note_entry(&token, Note { access: Some(shared.clone()), ..Note::default() });
        vec![(shelf.field.clone(), token.copy()), note]
    });
    client.stores.update(&location, &edit).await.map(drop).map_err(Refusal::from)
}
