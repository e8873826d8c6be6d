//! Shares a single-use refresh token among replicas and commands (LEGATE-SEC-020).
//!
//! A [`RefreshState`] is stored beside the refresh token, in the same secret. It holds a lock:
//!
//! 1. A replica takes the lock with a check-and-set write. Only the lock's holder may use the refresh token.
//! 2. The holder stores the new refresh token and the access token in one write, which also releases the lock.
//! 3. The other replicas read the access token from the secret.

use std::time::Duration;

use legate_policy::{Inert, Location, Oauth};
use legate_protocol::Code;
use legate_resolvers::{Document, Edit, Secret};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use zeroize::Zeroizing;

use super::client::AuthClient;
use super::oauth::{self, AccessToken, now_ms, relink_hint};
use super::{Fields, REFUSED, RELINK, invalid, text};
use crate::refusal::Refusal;

const STATE_VERSION: u32 = 1;
/// How long the lock lasts. This is far longer than a token request and the write after it, to allow for clock skew.
const LOCK_MS: i64 = 120_000;
const MAX_LOCK_WAIT: Duration = Duration::from_secs(15);
/// An expired lock may belong to a replica that could not write because the store was down. Once the store is back,
/// that replica gets this long before another takes over. It retries more often than this.
const TAKEOVER_DELAY: Duration = Duration::from_secs(10);
const MAX_WRITE_DELAY: Duration = Duration::from_secs(2);
/// How soon a failed refresh is retried while the old access token stays in use.
const RETRY_MS: i64 = 5000;
const POLL_INTERVAL: Duration = Duration::from_millis(150);
/// How long the write of a new refresh token is retried. Until that write succeeds the token exists only in memory,
/// so the agent waits out an outage of the store.
const WRITE_RETRY_TIMEOUT: Duration = Duration::from_secs(3600);

/// The JSON that is stored beside the refresh token. This is a released format that replicas of different versions
/// share, so its field names must not change.
#[derive(Default, Serialize, Deserialize)]
struct RefreshState {
    version: u32,
    /// A hash of the client and the refresh token that the other fields apply to.
    #[serde(rename = "about")]
    token_hash: String,
    #[serde(rename = "lease")]
    lock: Option<RefreshLock>,
    access: Option<SharedAccessToken>,
    /// Whether the provider has said that the refresh token is no longer valid.
    #[serde(default)]
    refused: bool,
}

#[derive(Serialize, Deserialize)]
struct RefreshLock {
    holder: String,
    /// When the lock expires, in Unix milliseconds.
    until: i64,
}

#[derive(Clone, Serialize, Deserialize)]
struct SharedAccessToken {
    token: Zeroizing<String>,
    renew_at: i64,
    expires_at: i64,
}

/// Where the refresh token and its state are stored.
#[derive(Clone)]
struct TokenLocation {
    location: Location,
    field: String,
    oauth_client: String,
}

enum RefreshStatus {
    Missing,
    Refused,
    Shared(SharedAccessToken),
    HeldBy(String, Secret),
    /// The lock has expired, and was never released.
    Abandoned(Secret),
    Free(Secret),
}

/// Times one replica's wait for the lock.
struct LockWait {
    began: Instant,
    abandoned_since: Option<Instant>,
}

impl LockWait {
    fn start() -> Self {
        Self { began: Instant::now(), abandoned_since: None }
    }

    fn observe(&mut self, status: &RefreshStatus) {
        let is_abandoned = matches!(status, RefreshStatus::Abandoned(_));
        self.abandoned_since = is_abandoned.then(|| self.abandoned_since.unwrap_or_else(Instant::now));
    }

    fn may_take_over(&self) -> bool {
        self.abandoned_since.is_some_and(|since| since.elapsed() > TAKEOVER_DELAY)
    }

    fn has_timed_out(&self) -> bool {
        self.began.elapsed() >= MAX_LOCK_WAIT
    }
}

impl RefreshState {
    /// The status of the refresh token `token` at `now`, in Unix milliseconds.
    fn status(&self, token: Secret, now: i64) -> RefreshStatus {
        match (self.access.as_ref().filter(|access| now < access.renew_at), &self.lock) {
            _ if self.refused => RefreshStatus::Refused,
            (Some(access), _) => RefreshStatus::Shared(access.clone()),
            (None, Some(lock)) if now < lock.until => RefreshStatus::HeldBy(lock.holder.clone(), token),
            (None, Some(_)) => RefreshStatus::Abandoned(token),
            (None, None) => RefreshStatus::Free(token),
        }
    }
}

impl RefreshLock {
    /// Shortens a lock that expires far in the future, and returns whether it did so.
    ///
    /// Such a lock was taken under a clock that was ahead, and would block every refresh until that date. Its holder
    /// may still be working, so the lock lasts for one more `LOCK_MS`.
    fn shorten(&mut self, now: i64) -> bool {
        let is_too_long = self.until > now + 2 * LOCK_MS;
        if is_too_long {
            self.until = now + LOCK_MS;
        }
        is_too_long
    }
}

impl TokenLocation {
    fn of(oauth: &Oauth, fields: Fields<'_>) -> Result<Self, Refusal> {
        let reference = fields.credential.secrets.get(Oauth::REFRESH_TOKEN);
        let (location, field) = reference
            .and_then(|reference| Some((reference.location().clone(), reference.field()?.into())))
            .ok_or_else(|| invalid("`refresh_token` names no field of a secret"))?;
        Ok(Self {
            location,
            field,
            oauth_client: format!("{} {}", oauth.token_url, text(fields.get(Oauth::CLIENT_ID)?)?),
        })
    }

    fn state_field(&self) -> String {
        format!("{}_legate", self.field)
    }

    fn token_hash(&self, token: &Secret) -> String {
        hex::encode(legate_protocol::sha256(&Zeroizing::new(
            [self.oauth_client.as_bytes(), b" ", token.expose()].concat(),
        )))
    }

    fn state_entry(&self, token: &Secret, state: RefreshState) -> (String, Secret) {
        let state = RefreshState { version: STATE_VERSION, token_hash: self.token_hash(token), ..state };
        (self.state_field(), Secret::new(serde_json::to_vec(&state).unwrap_or_default()))
    }

    fn read(&self, document: &Document, rejected: Option<&Secret>) -> Option<(Secret, RefreshState)> {
        let token = document.field(&self.field)?;
        let state = document
            .field(&self.state_field())
            .and_then(|state| serde_json::from_slice::<RefreshState>(state.expose()).ok());
        let mut state = state.filter(|state| state.token_hash == self.token_hash(&token)).unwrap_or_default();
        state.access.take_if(|access| {
            now_ms() >= access.expires_at
                || rejected.is_some_and(|rejected| rejected.expose() == access.token.as_bytes())
        });
        Some((token, state))
    }

    /// Returns the field to write, if the stored lock must be shortened.
    fn shorten_lock(&self, document: &Document) -> Option<(String, Secret)> {
        let (token, mut state) = self.read(document, None)?;
        state.lock.as_mut()?.shorten(now_ms()).then(|| self.state_entry(&token, state))
    }

    /// Returns the status of the refresh token, and the access token if that still works, even if it is due for
    /// renewal.
    fn status(
        &self,
        document: &Document,
        rejected: Option<&Secret>,
    ) -> (RefreshStatus, Option<SharedAccessToken>) {
        let Some((token, state)) = self.read(document, rejected) else {
            return (RefreshStatus::Missing, None);
        };
        (state.status(token, now_ms()), state.access)
    }
}

impl SharedAccessToken {
    fn into_access(self) -> AccessToken {
        AccessToken {
            token: Secret::new(self.token.as_bytes()),
            renew_at: self.renew_at,
            expires_at: self.expires_at,
        }
    }

    fn of(access: &AccessToken) -> Self {
        let token = String::from_utf8_lossy(access.token.expose()).into_owned().into();
        Self { token, renew_at: access.renew_at, expires_at: access.expires_at }
    }
}

/// Returns an access token other than `rejected`. It is either one that another replica obtained, or a new one.
pub(super) async fn access(
    auth_client: &AuthClient<'_>,
    oauth: &Oauth,
    fields: Fields<'_>,
    rejected: Option<&Secret>,
) -> Result<AccessToken, Refusal> {
    let (stored, our_id) =
        (TokenLocation::of(oauth, fields)?, hex::encode(legate_protocol::random_bytes::<16>()));
    let mut wait = LockWait::start();
    loop {
        let may_take_over = wait.may_take_over();
        let take_lock = take_lock(stored.clone(), our_id.clone(), rejected.map(Secret::copy), may_take_over);
        let document = auth_client.stores.update(&stored.location, &take_lock).await?;
        let (status, old) = stored.status(&document, rejected);
        wait.observe(&status);
        match status {
            RefreshStatus::Missing | RefreshStatus::Refused => {
                let detail = format!(
                    "the refresh token is missing, or has been refused; {}",
                    relink_hint(auth_client)
                );
                return Err(Refusal::new(Code::AuthFailed, RELINK, detail));
            }
            RefreshStatus::Shared(access) => return Ok(access.into_access()),
            RefreshStatus::HeldBy(holder, token) if holder == our_id => {
                if may_take_over {
                    tracing::warn!(
                        "a refresh at {} never ended, so its token may be spent; trying it once",
                        stored.location
                    );
                }
                let refreshed =
                    refresh_and_store(auth_client, oauth, fields, stored, token, old.clone()).await;
                return refreshed.or_else(|refusal| fall_back_to_old(old, refusal));
            }
            _ if !wait.has_timed_out() => tokio::time::sleep(POLL_INTERVAL).await,
            _ => {
                let detail = "another replica or command has begun to refresh the token; its lock expires within two minutes";
                return fall_back_to_old(old, Refusal::new(Code::AuthFailed, "pending", detail));
            }
        }
    }
}

/// Returns the old access token if `refusal` is temporary. That token stays in use until it expires.
fn fall_back_to_old(old: Option<SharedAccessToken>, refusal: Refusal) -> Result<AccessToken, Refusal> {
    let is_temporary = ![Some(RELINK), Some(REFUSED)].contains(&refusal.failure.reason());
    let Some(old) = old.filter(|old| is_temporary && now_ms() < old.expires_at) else { return Err(refusal) };
    tracing::warn!("the old access token stays in use: {}", Inert(&refusal.detail));
    Ok(SharedAccessToken { renew_at: old.expires_at.min(now_ms() + RETRY_MS), ..old }.into_access())
}

fn take_lock(stored: TokenLocation, our_id: String, rejected: Option<Secret>, may_take_over: bool) -> Edit {
    Edit::exclusive(move |document| {
        let (token, access) = match stored.status(document, rejected.as_ref()) {
            (RefreshStatus::Free(token), access) => (token, access),
            (RefreshStatus::Abandoned(token), access) if may_take_over => (token, access),
            _ => return stored.shorten_lock(document).into_iter().collect(),
        };
        let lock = RefreshLock { holder: our_id.clone(), until: now_ms() + LOCK_MS };
        vec![stored.state_entry(&token, RefreshState { lock: Some(lock), access, ..RefreshState::default() })]
    })
}

async fn refresh_and_store(
    auth_client: &AuthClient<'_>,
    oauth: &Oauth,
    fields: Fields<'_>,
    stored: TokenLocation,
    used: Secret,
    old: Option<SharedAccessToken>,
) -> Result<AccessToken, Refusal> {
    let (access, next) = match oauth::refresh(auth_client, oauth, fields, used.expose()).await {
        Ok(response) => (response.access, response.refresh_token),
        Err(refusal) => (Err(refusal), None),
    };
    let timeout = if next.is_some() { WRITE_RETRY_TIMEOUT } else { Duration::ZERO };
    let refused = access.as_ref().is_err_and(|refusal| refusal.failure.reason() == Some(RELINK));
    let (location, shared) =
        (stored.location.clone(), access.as_ref().ok().map(SharedAccessToken::of).or(old));
    let store_result = Edit::exclusive(move |document| {
        // The token has changed: someone has linked the connection again, or an earlier attempt did succeed.
        if document.field(&stored.field).is_none_or(|now| now.expose() != used.expose()) {
            return Vec::new();
        }
        let token = next.as_ref().unwrap_or(&used);
        let state = stored
            .state_entry(token, RefreshState { access: shared.clone(), refused, ..RefreshState::default() });
        vec![(stored.field.clone(), token.copy()), state]
    });

    let (deadline, mut delay) = (Instant::now() + timeout, POLL_INTERVAL);
    while let Err(error) = auth_client.stores.update(&location, &store_result).await {
        if Instant::now() >= deadline {
            return if timeout.is_zero() { access } else { Err(error.into()) };
        }
        tracing::error!("a new refresh token is not yet stored, and is lost if the agent stops: {error}");
        tokio::time::sleep(delay).await;
        delay = (delay * 2).min(MAX_WRITE_DELAY);
    }
    access
}

/// Stores the tokens of a newly linked connection, and replaces any earlier ones.
pub(super) async fn store_linked(
    auth_client: &AuthClient<'_>,
    oauth: &Oauth,
    fields: Fields<'_>,
    token: Secret,
    access: &AccessToken,
) -> Result<(), Refusal> {
    let stored = TokenLocation::of(oauth, fields)?;
    let (location, shared) = (stored.location.clone(), SharedAccessToken::of(access));
    let edit = Edit::exclusive(move |_| {
        let state = stored
            .state_entry(&token, RefreshState { access: Some(shared.clone()), ..RefreshState::default() });
        vec![(stored.field.clone(), token.copy()), state]
    });
    auth_client.stores.update(&location, &edit).await.map(drop).map_err(Refusal::from)
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    const TICK: Duration = Duration::from_millis(1);
    const STORED: &str = r#"{"version":1,"about":"ab","lease":{"holder":"one","until":5000},"access":{"token":"t","renew_at":1000,"expires_at":9000},"refused":false}"#;

    fn token() -> Secret {
        Secret::new("refresh")
    }

    #[test]
    fn the_stored_format_keeps_its_field_names() {
        let state: RefreshState = serde_json::from_str(STORED).unwrap();
        assert_eq!(serde_json::to_string(&state).unwrap(), STORED);
    }

    #[test]
    fn a_lock_is_held_until_it_expires() {
        let state: RefreshState = serde_json::from_str(STORED).unwrap();
        assert!(matches!(state.status(token(), 999), RefreshStatus::Shared(_)));
        for now in [1000, 4999] {
            assert!(
                matches!(state.status(token(), now), RefreshStatus::HeldBy(holder, _) if holder == "one")
            );
        }
        assert!(matches!(state.status(token(), 5000), RefreshStatus::Abandoned(_)));

        let unlocked = RefreshState { lock: None, ..state };
        assert!(matches!(unlocked.status(token(), 1000), RefreshStatus::Free(_)));
        let refused = RefreshState { refused: true, ..unlocked };
        assert!(matches!(refused.status(token(), 0), RefreshStatus::Refused));
    }

    #[test]
    fn only_a_lock_that_expires_far_in_the_future_is_shortened() {
        let shortened = |until| {
            let mut lock = RefreshLock { holder: String::new(), until };
            (lock.shorten(1000), lock.until)
        };
        assert_eq!(shortened(241_000), (false, 241_000));
        assert_eq!(shortened(241_001), (true, 121_000));
    }

    #[tokio::test(start_paused = true)]
    async fn a_lock_is_taken_over_only_after_ten_seconds_of_being_abandoned() {
        let mut wait = LockWait::start();
        wait.observe(&RefreshStatus::Abandoned(token()));
        advance(Duration::from_secs(4)).await;
        // Another replica took the lock, so the ten seconds start again.
        wait.observe(&RefreshStatus::HeldBy("other".into(), token()));
        for _ in 0..10 {
            wait.observe(&RefreshStatus::Abandoned(token()));
            advance(Duration::from_secs(1)).await;
            assert!(!wait.may_take_over());
        }
        advance(TICK).await;
        assert!(wait.may_take_over() && !wait.has_timed_out());
    }

    #[tokio::test(start_paused = true)]
    async fn the_wait_for_a_held_lock_ends_after_fifteen_seconds() {
        let mut wait = LockWait::start();
        wait.observe(&RefreshStatus::HeldBy("other".into(), token()));
        advance(Duration::from_secs(15) - TICK).await;
        assert!(!wait.has_timed_out());
        advance(TICK).await;
        assert!(wait.has_timed_out() && !wait.may_take_over());
    }
}
