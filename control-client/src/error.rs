//! Why a link could not be made, or ended.

use std::time::Duration;

use legate_dial::DialError;
use legate_protocol::{LoginRefusal, MessageError, REFUSAL_HEADER};

/// The end of one attempt at a link, with the remedy where there is one.
#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    /// There is no bearer token to log in with.
    #[error("no token for the link: {0}")]
    Token(String),
    /// No socket could be made.
    #[error(transparent)]
    Dial(#[from] DialError),
    /// The server answered the upgrade with something else.
    #[error("the control plane answered HTTP {status}; {}", remedy(*status))]
    Refused {
        /// Its status.
        status: u16,
        /// Its `Retry-After`.
        retry_after: Option<Duration>,
    },
    /// The platform has withdrawn this agent's login.
    #[error(
        "THE PLATFORM HAS REVOKED THIS AGENT, so it gets no jobs; ask for a new token, then run `legate enroll --replace` or replace `token_file`"
    )]
    Revoked,
    /// The plane found the login's times off its own.
    #[error(
        "this machine's clock is over five minutes off the control plane's, so it cannot log in; set it by NTP"
    )]
    Clock,
    /// The trusted keys have changed, and only a new hello can say so.
    #[error("`keys` in agent.toml has changed")]
    NewKeys,
    /// A message failed its check.
    #[error("{0}; check `keys` in agent.toml, and what stands between here and the control plane")]
    Message(#[from] MessageError),
    /// The plane broke the protocol.
    #[error("the control plane {0}")]
    Protocol(&'static str),
    /// The websocket failed.
    #[error("the websocket failed: {0}")]
    Socket(String),
    /// The plane closed the link.
    #[error(
        "the other end closed the link with code {code}; its words, which are not signed and prove nothing: {reason:?}"
    )]
    Closed {
        /// The websocket's close code.
        code: u16,
        /// The plane's words.
        reason: String,
    },
    /// The plane is going away, and asked for a new link.
    #[error("the control plane asked for a new link")]
    Reconnect,
    /// Nothing moved for too long.
    #[error("the control plane {0} in time")]
    Stalled(&'static str),
}

fn remedy(status: u16) -> &'static str {
    match status {
        401 | 403 => {
            "it does not accept this agent's token; check the path in `url`, or ask the platform for a new token"
        }
        300..=405 => "check `url` under [control_plane], which is never redirected",
        _ => "it may be starting or overloaded",
    }
}

impl From<tokio_tungstenite::tungstenite::Error> for LinkError {
    fn from(error: tokio_tungstenite::tungstenite::Error) -> Self {
        let tokio_tungstenite::tungstenite::Error::Http(response) = error else {
            return Self::Socket(error.to_string().escape_debug().to_string());
        };
        match response
            .headers()
            .get(REFUSAL_HEADER)
            .and_then(|value| LoginRefusal::from_header(value.as_bytes()))
        {
            Some(LoginRefusal::Revoked) => return Self::Revoked,
            Some(LoginRefusal::Clock) => return Self::Clock,
            _ => {}
        }
        let retry_after = response.headers().get(http::header::RETRY_AFTER).and_then(|value| {
            let text = value.to_str().ok()?.trim();
            let until_date =
                || httpdate::parse_http_date(text).ok()?.duration_since(std::time::SystemTime::now()).ok();
            text.parse().ok().map(Duration::from_secs).or_else(until_date)
        });
        Self::Refused { status: response.status().as_u16(), retry_after }
    }
}
