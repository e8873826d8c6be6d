//! Signing in. A link works once, and opens the only session (LEGATE-SEC-021).

use std::sync::Arc;
use std::time::{Duration, Instant};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;

use super::form::Upload;
use super::recent::Recent;
use super::submission::Submissions;

const LINK_LIFETIME: Duration = Duration::from_secs(10 * 60);
const IDLE_TIMEOUT: Duration = Duration::from_secs(60 * 60);

/// A secret of 256 random bits. It has no `Debug`, and is compared in constant time.
pub(super) struct Token(String);

impl Token {
    fn random() -> Self {
        Self(hex::encode(legate_protocol::random_bytes::<32>()))
    }

    pub(super) fn is(&self, given: &str) -> bool {
        verify_slices_are_equal(self.0.as_bytes(), given.as_bytes()).is_ok()
    }

    pub(super) fn reveal(&self) -> &str {
        &self.0
    }
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Severity {
    Good,
    Warn,
    Bad,
}

/// A message for the top of the next page.
#[derive(Clone, Serialize)]
pub(super) struct Notice {
    pub(super) tone: Severity,
    pub(super) text: String,
}

/// Where a form leads: a route, and the notices to show there.
pub(super) type Redirect = (String, Vec<Notice>);

pub(super) struct Session {
    pub(super) cookie: Token,
    pub(super) csrf: Token,
    last_used: Mutex<Instant>,
    notices: Mutex<Vec<Notice>>,
    /// The pages that forms led to, each as a template and its context.
    pub(super) results: Recent<Arc<(&'static str, Value)>>,
    /// Uploaded files, which are kept from the review until the save.
    pub(super) uploads: Recent<Upload>,
    /// A form is identified by its route and the digest of its fields.
    pub(super) submissions: Submissions<(String, [u8; 32]), Redirect>,
}

impl Session {
    pub(super) fn set_notices(&self, notices: Vec<Notice>) {
        *self.notices.lock() = notices;
    }

    pub(super) fn take_notices(&self) -> Vec<Notice> {
        std::mem::take(&mut self.notices.lock())
    }

    pub(super) fn touch(&self, now: Instant) {
        *self.last_used.lock() = now;
    }
}

pub(super) struct Sessions {
    /// The random path prefix of every route, and the path of the cookie. Browsers send a cookie to every
    /// port of a host, and the prefix keeps the cookie away from other users' servers on loopback.
    pub(super) prefix: String,
    link: Mutex<Option<(Token, Instant)>>,
    session: Mutex<Option<Arc<Session>>>,
}

impl Sessions {
    pub(super) fn new() -> Self {
        let prefix = format!("/{}/", hex::encode(legate_protocol::random_bytes::<12>()));
        Self { prefix, link: Mutex::default(), session: Mutex::default() }
    }

    pub(super) fn new_link(&self) -> String {
        let mut link = self.link.lock();
        let (token, _) = link.insert((Token::random(), Instant::now() + LINK_LIFETIME));
        format!("{}sign-in?token={}", self.prefix, token.reveal())
    }

    /// Uses up the link and opens a session. The previous session ends.
    pub(super) fn sign_in(&self, given: &str, now: Instant) -> Option<Arc<Session>> {
        self.link.lock().take_if(|(token, _)| token.is(given)).filter(|(_, end)| now < *end)?;
        let session = Session {
            cookie: Token::random(),
            csrf: Token::random(),
            last_used: now.into(),
            notices: Mutex::default(),
            results: Recent::default(),
            uploads: Recent::default(),
            submissions: Submissions::default(),
        };
        Some(self.session.lock().insert(session.into()).clone())
    }

    pub(super) fn session(&self, cookie: &str, now: Instant) -> Option<Arc<Session>> {
        let is_alive = |session: &Arc<Session>| now < *session.last_used.lock() + IDLE_TIMEOUT;
        self.session.lock().clone().filter(|session| session.cookie.is(cookie)).filter(is_alive)
    }

    pub(super) fn sign_out(&self) {
        *self.session.lock() = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token(sessions: &Sessions) -> String {
        sessions.new_link().rsplit('=').next().unwrap().to_owned()
    }

    #[test]
    fn a_link_ends_after_ten_minutes_or_with_the_next_one() {
        let sessions = Sessions::new();
        assert!(
            sessions
                .sign_in(&token(&sessions), Instant::now() + LINK_LIFETIME + Duration::from_secs(1))
                .is_none()
        );
        let (first, second) = (token(&sessions), token(&sessions));
        assert!(sessions.sign_in(&first, Instant::now()).is_none());
        assert!(sessions.sign_in(&second, Instant::now()).is_some());
    }

    #[test]
    fn a_session_ends_an_hour_after_its_last_use() {
        let (sessions, start) = (Sessions::new(), Instant::now());
        let session = sessions.sign_in(&token(&sessions), start).unwrap();
        let is_alive_after = |wait| sessions.session(session.cookie.reveal(), start + wait).is_some();
        assert!(is_alive_after(IDLE_TIMEOUT / 2) && !is_alive_after(IDLE_TIMEOUT));
        session.touch(start + IDLE_TIMEOUT / 2);
        assert!(is_alive_after(IDLE_TIMEOUT) && !is_alive_after(IDLE_TIMEOUT * 2));
    }
}
