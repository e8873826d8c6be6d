//! Errors of the API, as `application/problem+json`.

use std::borrow::Cow;

use axum::response::{IntoResponse, Response};
use http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use legate_protocol::{LoginRefusal, REFUSAL_HEADER};
use schemars::JsonSchema;
use serde::Serialize;

use crate::Refusal;
use crate::store::Fault;

/// Why a request failed (RFC 9457).
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Problem")]
pub(super) struct ProblemJson<'a> {
    title: &'a str,
    status: u16,
    /// A stable word for programs.
    code: &'a str,
    detail: &'a str,
    remedy: &'a str,
}

#[derive(Clone)]
pub(crate) struct Problem {
    status: StatusCode,
    /// A stable word for programs.
    code: &'static str,
    cause: Cow<'static, str>,
    remedy: &'static str,
    login: Option<LoginRefusal>,
}

impl Problem {
    pub(crate) fn new(
        status: StatusCode,
        code: &'static str,
        cause: impl Into<Cow<'static, str>>,
        remedy: &'static str,
    ) -> Self {
        Self { status, code, cause: cause.into(), remedy, login: None }
    }

    pub(crate) fn bad_api_token() -> Self {
        let remedy = "Send `Authorization: Bearer` and a token from `legate-control tokens add`.";
        Self::new(
            StatusCode::UNAUTHORIZED,
            "unauthorized",
            "The API token is missing, wrong, expired or revoked.",
            remedy,
        )
    }

    pub(crate) fn bad_login(refusal: LoginRefusal) -> Self {
        let new_token = "Ask the platform's operator for a new token.";
        let (cause, remedy) = match refusal {
            LoginRefusal::Unknown => ("The token is missing or wrong.", new_token),
            LoginRefusal::Revoked => ("This login has been revoked.", new_token),
            LoginRefusal::Expired => ("The token has expired.", new_token),
            LoginRefusal::Used => ("The token has been used already.", new_token),
            LoginRefusal::Clock => ("The two clocks differ by over five minutes.", "Set both by NTP."),
        };
        let (status, code) = match refusal {
            LoginRefusal::Revoked => (StatusCode::FORBIDDEN, "revoked"),
            _ => (StatusCode::UNAUTHORIZED, "unauthorized"),
        };
        Self { login: Some(refusal), ..Self::new(status, code, cause, remedy) }
    }

    pub(crate) fn no_record() -> Self {
        let cause = "No write with that id is on record: it never left, was a read, or is over a day old.";
        Self::new(StatusCode::NOT_FOUND, "unknown_job", cause, "Check the id, or send the job.")
    }

    pub(crate) fn not_a_link() -> Self {
        let remedy = "Open a websocket with the subprotocol legate.v1.";
        Self::new(StatusCode::BAD_REQUEST, "not_a_link", "This request does not open a Legate link.", remedy)
    }

    pub(crate) fn too_many_links() -> Self {
        let cause = "This agent has as many links as it may.";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "no_room", cause, "Stop some of its instances.")
    }

    pub(crate) fn code(&self) -> &'static str {
        self.code
    }

    pub(crate) fn in_words(&self) -> String {
        format!("{}: {} {}", self.code, self.cause, self.remedy)
    }

    pub(crate) fn invalid(cause: impl Into<Cow<'static, str>>) -> Self {
        Self::new(
            StatusCode::BAD_REQUEST,
            "invalid_request",
            cause,
            "GET /v1/openapi.json describes every request.",
        )
    }

    pub(crate) fn unknown(noun: &str) -> Self {
        Self::new(
            StatusCode::NOT_FOUND,
            "not_found",
            format!("No {noun} has that id."),
            "Take an id from its list.",
        )
    }

    pub(crate) fn not_approved() -> Self {
        Self::new(
            StatusCode::CONFLICT,
            "not_approved",
            "The agent's admin has not approved this connection.",
            "Wait until its `status` is `approved`.",
        )
    }

    pub(crate) fn leak(status: StatusCode, consumer: &str, how: &str) -> Self {
        let remedy = "Split the work between two consumers, have that action wait for a person, or declare a connection's true `exposure`.";
        Self::new(status, "unsafe_combination", format!("`{consumer}` would have {how}."), remedy)
    }

    pub(crate) fn over_quota(noun: &str, most: u32) -> Self {
        Self::new(StatusCode::CONFLICT, "quota", format!("There may be {most} {noun}s."), "Delete one first.")
    }

    pub(crate) fn too_fast() -> Self {
        Self::new(
            StatusCode::TOO_MANY_REQUESTS,
            "rate_limited",
            "Too many requests came in a second, or are open at once.",
            "Slow down, and send it again.",
        )
    }

    pub(crate) fn too_large(limit: usize) -> Self {
        Self::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "too_large",
            format!("The body is over {limit} bytes."),
            "Send a smaller request.",
        )
    }

    pub(crate) fn slow_upload() -> Self {
        let cause = "The request's body did not arrive in time.";
        Self::new(StatusCode::REQUEST_TIMEOUT, "slow_upload", cause, "Send it again, within a minute.")
    }

    pub(crate) fn too_many_uploads() -> Self {
        let cause = "Too many large requests are being read.";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "no_room", cause, "Try again shortly.")
    }

    pub(crate) fn no_route() -> Self {
        let remedy = "GET /v1/openapi.json lists the paths.";
        Self::new(StatusCode::NOT_FOUND, "no_route", "There is nothing at this path.", remedy)
    }

    pub(crate) fn wrong_method() -> Self {
        let cause = "This path does not take that method.";
        Self::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "wrong_method",
            cause,
            "Use a method that the Allow header lists.",
        )
    }

    pub(crate) fn internal() -> Self {
        let cause = "The control plane failed.";
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", cause, "Look in its log.")
    }
}

impl From<Fault> for Problem {
    fn from(_: Fault) -> Self {
        Refusal::Storage.into()
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        let unavailable = StatusCode::SERVICE_UNAVAILABLE;
        let (status, code, remedy) = match refusal {
            Refusal::UnknownAgent => (
                StatusCode::NOT_FOUND,
                "unknown_agent",
                "Take an id from GET /v1/agents, or add one with `legate-control agents add`.",
            ),
            Refusal::Revoked => (StatusCode::GONE, "revoked", "Give it a new token."),
            Refusal::StillRunning => (StatusCode::CONFLICT, "still_running", "Send it again shortly."),
            Refusal::IdTaken => (StatusCode::CONFLICT, "id_taken", "Give each job an id of its own."),
            Refusal::Unsupported => {
                (StatusCode::NOT_IMPLEMENTED, "unsupported", "Have its admin upgrade it.")
            }
            Refusal::Unanswered => {
                (StatusCode::GATEWAY_TIMEOUT, "unanswered", "It is safe to send this again.")
            }
            Refusal::NotWaiting => {
                (StatusCode::NOT_FOUND, "not_waiting", "Take an id from the list of waiting writes.")
            }
            Refusal::Storage => (unavailable, "storage", "Look in the control plane's log."),
            Refusal::NotConnected => {
                (unavailable, "not_connected", "Start the agent, or look in its log for why it cannot link.")
            }
            Refusal::Draining => (unavailable, "draining", "Try again when a new instance has linked."),
            Refusal::NoRoom => (unavailable, "no_room", "Try again shortly, with fewer jobs at once."),
            Refusal::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "too_large", "Send a smaller request."),
            Refusal::ShuttingDown => (unavailable, "shutting_down", "Try again when it is back."),
        };
        Self::new(status, code, refusal.to_string(), remedy)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let title = self.status.canonical_reason().unwrap_or_default();
        let body = ProblemJson {
            title,
            status: self.status.as_u16(),
            code: self.code,
            detail: &self.cause,
            remedy: self.remedy,
        };
        let mut response =
            (self.status, [(CONTENT_TYPE, "application/problem+json")], axum::Json(body)).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        } else if matches!(self.status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS) {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        if let Some(refusal) = self.login {
            response.headers_mut().insert(REFUSAL_HEADER, HeaderValue::from_static(refusal.as_str()));
        }
        response
    }
}
