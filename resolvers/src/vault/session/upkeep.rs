//! Tracks the token's lifetime, renews the token, and replaces it before it expires.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use vaultrs::api::token::requests::LookupTokenSelfRequest;

use super::{LoggedIn, Session};
use crate::vault::cluster::{Data, parse};
use crate::vault::requests::Post;
use crate::vault::term::Term;
use crate::vault::token::Token;
use crate::{Cause, Secret, StoreError};

/// How long to wait before another lookup of a token from a file, after a lookup failed.
const AFTER_REFUSAL: Duration = Duration::from_secs(60);
const AFTER_OUTAGE: Duration = Duration::from_secs(1);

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
    pub(in crate::vault) async fn tend(&self) {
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
        let is_due = |token: &Arc<Token>| token.term.lock().is_none_or(|term| Instant::now() >= term.due);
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
        let is_in_doubt = token.term.lock().is_none_or(|term| term.has_ended(Instant::now()));
        let refreshed = if is_in_doubt { self.refresh(token).await } else { Ok(()) };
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
                *token.term.lock() = Some(Term::unknown(now, now + AFTER_REFUSAL));
                Ok(issued)
            }
            Err(error) => Err(error.about("looking the token up")),
        }
    }

    /// Updates the token's lifetime, by a renewal, a login or a lookup. After a failure, it schedules the
    /// next attempt.
    async fn refresh(&self, token: &Token) -> Result<(), StoreError> {
        let known = *token.term.lock();
        let learnt = match known {
            Some(term) if term.renewable && !term.has_ended(Instant::now()) => self.renew(token, term).await,
            Some(term) if !token.is_from_file => {
                self.log_in(&mut *self.logins.lock().await).await.map(|_| term)
            }
            // The program that maintains the token file may be renewing the token too.
            _ => self.look_up(token).await,
        };
        let mut term = token.term.lock();
        *term = Some(match &learnt {
            Ok(learnt) => *learnt,
            Err(error) => after_failure(*term, token.is_from_file, error),
        });
        learnt.map(drop)
    }

    pub(super) async fn look_up(&self, token: &Token) -> Result<Term, StoreError> {
        let asked = Instant::now();
        let lookup = parse::<Data<Lookup>>(&self.about_token(LookupTokenSelfRequest {}, token).await?)?.data;
        if lookup.ttl == 0 && lookup.expire_time.is_none() {
            return Ok(Term::new(asked, 0, lookup.renewable));
        }
        Ok(Term::looked_up(asked, lookup.ttl, lookup.renewable))
    }

    async fn renew(&self, token: &Token, term: Term) -> Result<Term, StoreError> {
        let asked = Instant::now();
        match self.about_token(Post("auth/token/renew-self".into(), json!({})), token).await {
            Ok(answer) => Ok(term.renewed(asked, parse::<LoggedIn>(&answer)?.auth.lease_duration)),
            Err(error) => match error.cause() {
                Cause::Denied if !token.is_from_file => Ok(term.cut_short(asked, asked)),
                // For a token from a file, the next lookup shows whether the token has expired or may just
                // not be renewed.
                Cause::Denied | Cause::Invalid => Ok(term.not_renewed(asked)),
                _ => Err(error),
            },
        }
    }
}

fn after_failure(known: Option<Term>, is_from_file: bool, error: &StoreError) -> Term {
    let now = Instant::now();
    match (known, error.cause()) {
        (Some(term), Cause::Denied | Cause::Invalid) if is_from_file && !term.is_endless() => {
            term.cut_short(now, now + AFTER_REFUSAL)
        }
        // A token may still work even if its policy does not let it look itself up.
        (_, Cause::Denied | Cause::Invalid) if is_from_file => Term::unknown(now, now + AFTER_REFUSAL),
        (Some(term), _) => {
            tracing::warn!("the Vault token cannot be kept alive: {error}");
            term.postponed(now)
        }
        (None, _) => Term::unknown(now, now + AFTER_OUTAGE),
    }
}
