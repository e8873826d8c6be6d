//! Tracks the token's lifetime, renews the token, and replaces it before it expires.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::Instant;
use vaultrs::api::token::requests::LookupTokenSelfRequest;

use super::{LoginResponse, Session};
use crate::vault::cluster::{Data, parse};
use crate::vault::lifetime::Lifetime;
use crate::vault::requests::Post;
use crate::vault::token::Token;
use crate::{Cause, Secret, StoreError};

/// How long to wait before another lookup of a token from a file, after a lookup failed.
const DELAY_AFTER_REFUSAL: Duration = Duration::from_secs(60);
const DELAY_AFTER_OUTAGE: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
struct Lookup {
    ttl: u64,
    /// `ttl` is zero both for a token that never expires and in the last second of any token. Only a token
    /// that expires has an `expire_time`.
    expire_time: Option<IgnoredAny>,
    #[serde(default)]
    renewable: bool,
}

impl Session {
    /// Revokes the tokens that are no longer used, and renews or replaces the current token if that is due.
    pub(in crate::vault) async fn maintain(&self) {
        let unused: Vec<_> =
            self.replaced.lock().extract_if(.., |token| Arc::strong_count(token) == 1).collect();
        tokio::join!(self.revoke(unused), self.keep_alive());
    }

    async fn keep_alive(&self) {
        // Jobs that reuse a lease do not read the token file. So the file is read here, while anything uses
        // its token.
        let is_held = |token: &Arc<Token>| token.is_from_file && Arc::strong_count(token) > 1;
        if self.current.lock().as_ref().is_some_and(is_held) {
            self.token().await.ok();
        }
        let is_due =
            |token: &Arc<Token>| token.lifetime.lock().is_none_or(|lifetime| Instant::now() >= lifetime.due);
        if let Some(token) = self.current().filter(is_due) {
            self.refresh(&token).await.ok();
        }
    }

    /// Runs `read`, which issues a lease to `token`. A lease ends with its token, so this first finds out
    /// when the token ends. A token that has ended is refused.
    pub(super) async fn issue_under(
        &self,
        token: &Token,
        read: impl Future<Output = Result<Secret, StoreError>>,
    ) -> Result<Secret, StoreError> {
        let needs_lookup = token.lifetime.lock().is_none_or(|lifetime| lifetime.has_ended(Instant::now()));
        let refreshed = if needs_lookup { self.refresh(token).await } else { Ok(()) };
        if !token.has_ended(Instant::now()) {
            return read.await;
        }
        let ended = || Cause::Denied.because("the token has ended; write a new one to `token_file`");
        match refreshed {
            Ok(()) => Err(ended()),
            // Either the token has expired, or its policy no longer lets it look itself up. The read shows
            // which is the case.
            Err(error) if matches!(error.cause(), Cause::Denied | Cause::Invalid) => {
                let issued = read
                    .await
                    .map_err(|error| if error.cause() == Cause::Denied { ended() } else { error })?;
                let now = Instant::now();
                *token.lifetime.lock() = Some(Lifetime::unknown(now, now + DELAY_AFTER_REFUSAL));
                Ok(issued)
            }
            Err(error) => Err(error.about("looking the token up")),
        }
    }

    /// Updates the token's lifetime, by a renewal, a login or a lookup. After a failure, it schedules the
    /// next attempt.
    async fn refresh(&self, token: &Token) -> Result<(), StoreError> {
        let known = *token.lifetime.lock();
        let updated = match known {
            Some(lifetime) if lifetime.renewable && !lifetime.has_ended(Instant::now()) => {
                self.renew(token, lifetime).await
            }
            Some(lifetime) if !token.is_from_file => {
                self.log_in(&mut *self.logins.lock().await).await.map(|_| lifetime)
            }
            // The program that maintains the token file may be renewing the token too.
            _ => self.look_up(token).await,
        };
        let mut lifetime = token.lifetime.lock();
        *lifetime = Some(match &updated {
            Ok(updated) => *updated,
            Err(error) => after_failure(*lifetime, token.is_from_file, error),
        });
        updated.map(drop)
    }

    pub(super) async fn look_up(&self, token: &Token) -> Result<Lifetime, StoreError> {
        let requested_at = Instant::now();
        let lookup =
            parse::<Data<Lookup>>(&self.call_token_endpoint(LookupTokenSelfRequest {}, token).await?)?.data;
        if lookup.ttl == 0 && lookup.expire_time.is_none() {
            return Ok(Lifetime::new(requested_at, 0, lookup.renewable));
        }
        Ok(Lifetime::looked_up(requested_at, lookup.ttl, lookup.renewable))
    }

    async fn renew(&self, token: &Token, lifetime: Lifetime) -> Result<Lifetime, StoreError> {
        let requested_at = Instant::now();
        match self.call_token_endpoint(Post("auth/token/renew-self".into(), json!({})), token).await {
            Ok(response) => {
                Ok(lifetime.renewed(requested_at, parse::<LoginResponse>(&response)?.auth.lease_duration))
            }
            Err(error) => match error.cause() {
                Cause::Denied if !token.is_from_file => Ok(lifetime.ended_early(requested_at, requested_at)),
                // For a token from a file, the next lookup shows whether the token has expired or may just
                // not be renewed.
                Cause::Denied | Cause::Invalid => Ok(lifetime.not_renewed(requested_at)),
                _ => Err(error),
            },
        }
    }
}

fn after_failure(known: Option<Lifetime>, is_from_file: bool, error: &StoreError) -> Lifetime {
    let now = Instant::now();
    match (known, error.cause()) {
        (Some(lifetime), Cause::Denied | Cause::Invalid) if is_from_file && !lifetime.never_expires() => {
            lifetime.ended_early(now, now + DELAY_AFTER_REFUSAL)
        }
        // A token may still work even if its policy does not let it look itself up.
        (_, Cause::Denied | Cause::Invalid) if is_from_file => {
            Lifetime::unknown(now, now + DELAY_AFTER_REFUSAL)
        }
        (Some(lifetime), _) => {
            tracing::warn!("the Vault token cannot be kept alive: {error}");
            lifetime.postponed(now)
        }
        (None, _) => Lifetime::unknown(now, now + DELAY_AFTER_OUTAGE),
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{advance, sleep_until};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_failed_renewal_is_retried_more_often_as_the_end_gets_closer() {
        let mut lifetime = Lifetime::new(Instant::now(), 320, true);
        let mut delays = Vec::new();
        for _ in 0..4 {
            sleep_until(lifetime.due).await;
            lifetime = after_failure(Some(lifetime), false, &Cause::Unreachable.because("sealed"));
            delays.push((lifetime.due - Instant::now()).as_secs());
        }
        assert_eq!(delays, [30, 30, 25, 18]);
        assert!(lifetime.renewable && !lifetime.has_ended(lifetime.due));
    }

    #[tokio::test(start_paused = true)]
    async fn a_refused_lookup_ends_a_token_from_a_file_only_if_it_was_known_to_expire() {
        let (expiring, endless) =
            (Lifetime::new(Instant::now(), 100, false), Lifetime::new(Instant::now(), 0, false));
        advance(Duration::from_secs(50)).await;
        for (known, has_ended) in [(Some(expiring), true), (Some(endless), false), (None, false)] {
            let (lifetime, now) = (after_failure(known, true, &Cause::Denied.because("403")), Instant::now());
            assert_eq!((lifetime.has_ended(now), lifetime.due - now), (has_ended, DELAY_AFTER_REFUSAL));
        }
    }
}
