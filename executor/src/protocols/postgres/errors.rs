//! The ways in which a query can fail, and their refusals.

use legate_protocol::Code;
use tokio_postgres::Error;
use tokio_postgres::error::{Severity, SqlState};

use crate::gates::too_large;
use crate::protocols::{TargetSession, protocol_error};
use crate::refusal::Refusal;

pub(super) enum QueryError {
    /// The server has not yet seen a parameter or a row, so its message cannot quote any data.
    Preparing(Error),
    Running(Error),
    TooLarge,
    Closed,
    TimedOut,
}

impl QueryError {
    /// Whether the session was lost, as opposed to the server refusing the query.
    pub(super) fn ends_the_session(&self) -> bool {
        match self {
            Self::Preparing(error) | Self::Running(error) => {
                error.as_db_error().is_none_or(|error| error.parsed_severity() != Some(Severity::Error))
            }
            Self::Closed => true,
            Self::TooLarge | Self::TimedOut => false,
        }
    }
}

/// Turns a query error into a refusal. The server's message is logged only if it is about the SQL or the login,
/// because other messages may quote data.
pub(super) fn to_refusal(failure: QueryError, session: &TargetSession<'_>) -> Refusal {
    let (error, may_quote_data) = match failure {
        QueryError::Preparing(error) => (error, false),
        QueryError::Running(error) => (error, true),
        QueryError::TooLarge => return too_large(session.job.connection.max_whole_response_bytes()),
        QueryError::Closed => return protocol_error("the server closed the socket"),
        QueryError::TimedOut => {
            return Refusal::new(Code::Timeout, "query", "the server did not respond within the `timeout`");
        }
    };
    let Some(db_error) = error.as_db_error() else {
        let hint = if error.to_string().contains("parameters") {
            "; check that `parameters` has one name for each $N"
        } else {
            ""
        };
        return protocol_error(format!("{error}{hint}"));
    };
    let sql_state = db_error.code();
    let excerpt = session.job.excerpt(db_error.message()).filter(|_| !may_quote_data);
    let detail = format!(
        "SQLSTATE {}: {}",
        sql_state.code(),
        excerpt.as_deref().unwrap_or("the server's log has more")
    );
    match sql_state.code().get(..2).unwrap_or_default() {
        "28" if !may_quote_data => Refusal { detail, ..session.on_rejected() },
        // PgBouncer reports every error of its own as a protocol violation.
        "08" if !may_quote_data && db_error.message().ends_with("authentication failed") => {
            Refusal { detail, ..session.on_rejected() }
        }
        "22" => Refusal::new(
            Code::InvalidRequest,
            "input",
            format!("SQLSTATE {}: a value does not fit its type or its use", sql_state.code()),
        ),
        "53" => Refusal::new(Code::Busy, "target", detail),
        _ if *sql_state == SqlState::QUERY_CANCELED => {
            Refusal::new(Code::Timeout, "query", "the query ran past its `timeout`")
        }
        _ if *sql_state == SqlState::READ_ONLY_SQL_TRANSACTION => {
            Refusal::new(Code::OutsideConnection, "read_only", detail)
        }
        _ => Refusal::new(Code::FetchFailed, "query", detail),
    }
}
