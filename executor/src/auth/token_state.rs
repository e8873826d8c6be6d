//! What is held for one connection or session, and when it is time to mint again.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use legate_resolvers::Secret;
use zeroize::Zeroizing;

use super::digest::Nonce;
use super::{REFUSED, RELINK, Token};
use crate::refusal::{Cacheable, Refusal};

/// The platform may know a path that always answers 401, and must not run a device out of sessions with it.
const RENEWALS_A_MINUTE: usize = 3;
const FORMER_KEPT: usize = 4;
const SPARE_NONCES: usize = 16;
/// The first pause and the longest. A refused password is tried seldom, since accounts get locked.
const AFTER_TROUBLE: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));
const AFTER_REFUSAL: (Duration, Duration) = (Duration::from_secs(60), Duration::from_secs(3600));

type Fingerprint = [u8; 32];

#[derive(Default)]
pub(super) struct TokenState {
    /// Of the secrets that the rest came from.
    made_from: Fingerprint,
    current: Option<Arc<Token>>,
    is_rejected: bool,
    /// These may still work, so they are still redacted. The newest is last.
    former: VecDeque<Arc<Token>>,
    backoff: Option<Backoff>,
    rejections: VecDeque<Instant>,
    nonces: Vec<Nonce>,
}

struct Backoff {
    refusal: Cacheable,
    pause: Duration,
    /// None: until the secrets change.
    until: Option<Instant>,
}

/// What a job gets.
pub(crate) struct CachedToken {
    pub(crate) current: Arc<Token>,
    pub(crate) former: Vec<Arc<Token>>,
}

impl TokenState {
    /// None, if it is time to mint.
    pub(super) fn answer(&self, made_from: Fingerprint) -> Option<Result<CachedToken, Refusal>> {
        if self.made_from != made_from {
            return None;
        }
        let now = Instant::now();
        let backoff = self.backoff.as_ref().filter(|backoff| backoff.until.is_none_or(|until| now < until));
        // While the provider is away, the old token serves to its end.
        let serves = |(renew_at, expires_at)| now < if backoff.is_some() { expires_at } else { renew_at };
        match self.current.as_ref().filter(|current| !self.is_rejected && current.term.is_none_or(serves)) {
            Some(current) => Some(Ok(CachedToken {
                current: current.clone(),
                former: self.former.iter().cloned().collect(),
            })),
            None => backoff.map(|Backoff { refusal, until, .. }| {
                Err(until.map_or_else(|| refusal.get(), |until| refusal.get().retry_after(until - now)))
            }),
        }
    }

    /// Says whether the next job gets another than `used`.
    pub(super) fn reject(&mut self, used: &Arc<Token>) -> bool {
        if self.is_rejected || !self.current.as_ref().is_some_and(|current| Arc::ptr_eq(current, used)) {
            return true;
        }
        self.rejections.retain(|at| at.elapsed() < Duration::from_secs(60));
        self.is_rejected = self.rejections.len() < RENEWALS_A_MINUTE;
        if self.is_rejected {
            self.rejections.push_back(Instant::now());
        }
        self.is_rejected
    }

    /// Before minting: what has ended, and what the target has turned down.
    pub(super) fn make_way(&mut self, made_from: Fingerprint) -> (Option<Arc<Token>>, Option<Arc<Token>>) {
        let has_changed = std::mem::replace(&mut self.made_from, made_from) != made_from;
        self.backoff.take_if(|_| has_changed);
        let is_rejected = self.is_rejected;
        let ended = self.current.take_if(|_| has_changed || is_rejected);
        self.remember(ended.clone());
        (ended, self.former.back().filter(|_| is_rejected).cloned())
    }

    pub(super) fn end(&mut self) -> Option<Arc<Token>> {
        self.current.take()
    }

    pub(super) fn needs_a_link(&self) -> bool {
        self.backoff.as_ref().is_some_and(|backoff| backoff.until.is_none())
    }

    pub(super) fn take_nonce(&mut self) -> Option<Nonce> {
        self.nonces.pop()
    }

    pub(super) fn keep_nonce(&mut self, nonce: Nonce) {
        self.nonces.truncate(SPARE_NONCES - 1);
        self.nonces.push(nonce);
    }

    fn remember(&mut self, ended: Option<Arc<Token>>) {
        self.former.extend(ended);
        self.former.drain(..self.former.len().saturating_sub(FORMER_KEPT));
    }

    pub(super) fn settle(&mut self, minted: Result<Token, Refusal>) -> Result<CachedToken, Refusal> {
        match minted.map(Arc::new) {
            Ok(current) => {
                let old = self.current.replace(current.clone());
                self.remember(old);
                (self.is_rejected, self.backoff) = (false, None);
                Ok(CachedToken { current, former: self.former.iter().cloned().collect() })
            }
            Err(refusal) => {
                self.back_off(refusal.clone().try_into()?);
                self.answer(self.made_from).unwrap_or(Err(refusal))
            }
        }
    }

    fn back_off(&mut self, refusal: Cacheable) {
        let failure = refusal.get().failure;
        let reason = failure.reason();
        let (first, longest) = if reason == Some(REFUSED) { AFTER_REFUSAL } else { AFTER_TROUBLE };
        let pause = self.backoff.take().map_or(first, |earlier| (earlier.pause * 2).clamp(first, longest));
        let until = (reason != Some(RELINK)).then(|| Instant::now() + pause);
        self.backoff = Some(Backoff { refusal, pause, until });
    }
}

pub(super) fn fingerprint(secrets: &[(&str, Secret)]) -> Fingerprint {
    // A client certificate is renewed on its own, and has no bearing on a session.
    let fields = secrets.iter().filter(|(name, _)| !name.contains('.'));
    let hashes: Vec<_> = fields.flat_map(|(_, secret)| legate_protocol::sha256(secret.expose())).collect();
    legate_protocol::sha256(&Zeroizing::new(hashes))
}
