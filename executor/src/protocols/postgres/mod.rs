//! PostgreSQL: one named query, in a read-only transaction that is never committed (LEGATE-SEC-022).

mod parameter;
mod socket;

use std::pin::pin;

use futures_util::TryStreamExt;
use legate_policy::{Postgres, Query};
use legate_protocol::{Code, Lease, Sent};
use serde_json::{Map, Value};
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config, NoTls};

use self::parameter::Parameter;
use super::{Line, action_of, garbled};
use crate::Executor;
use crate::credentials::text;
use crate::gates::ceiling::Inside;
use crate::gates::read::{Answer, too_large};
use crate::pipeline::Trail;
use crate::refusal::Refusal;

/// Room on the socket for logging in, and for the framing of a row.
const LOGIN_BYTES: usize = 64 << 10;
const ROW_FRAME_BYTES: usize = 11;

pub(super) async fn run<'a>(
    postgres: &'a Postgres,
    job: Inside<'a>,
    executor: &'a Executor,
    trail: &mut Trail<'_>,
    memory: &mut Lease,
) -> Result<Answer, Refusal> {
    let (name, input) = action_of::<Map<String, Value>>(&job)?;
    let query = postgres
        .queries
        .get(name)
        .ok_or_else(|| Refusal::plain(Code::Internal, "the action has no query"))?;
    let parameters: Vec<_> = query.parameters.iter().map(|name| Parameter::of(input.get(name))).collect();
    drop(input);
    let mut line = Line::open(job, executor, trail, memory.sibling()).await?;
    let (limit, job) = (line.job.connection.max_response_bytes, &line.job);
    let _turn = executor.slots.turn(&job.origin, job.concurrency(), &job.call.job.consumer).await;
    // The driver's buffer, and the answer.
    line.reserve(2 * limit)?;

    let mut config = Config::new();
    let fields = line.job.fields();
    config
        .user(text(fields.get("username")?)?)
        .password(fields.get("password")?)
        .dbname(&postgres.database)
        .application_name("legate");
    // The socket has TLS already.
    config.ssl_mode(SslMode::Disable);
    let most_bytes = LOGIN_BYTES + limit + ROW_FRAME_BYTES * (postgres.max_rows as usize).min(limit);
    let (stream, meter) = socket::open(&line, most_bytes, trail).await?;
    let explain = |error| if meter.is_spent() { too_large(limit) } else { explain(&error, &line) };
    let (client, driver) = config.connect_raw(stream, NoTls).await.map_err(explain)?;

    trail.sent = Sent::Maybe;
    let (mut driver, reading) = (pin!(driver), read(client, postgres, query, parameters, limit));
    let read = tokio::select! {
        biased;
        read = reading => read.map_err(explain),
        ended = &mut driver => return Err(ended.map_or_else(explain, |()| garbled("the server hung up"))),
    };
    trail.sent = Sent::Yes;
    // With the client gone, one more turn says goodbye, which keeps the server's log clean.
    futures_util::FutureExt::now_or_never(driver);
    let json = read?.ok_or_else(|| too_large(limit))?;
    line.answer(json, limit, memory).await
}

/// None means that the rows are over `limit`.
async fn read(
    client: Client,
    postgres: &Postgres,
    query: &Query,
    parameters: Vec<Parameter>,
    limit: usize,
) -> Result<Option<Vec<u8>>, tokio_postgres::Error> {
    let begin = format!(
        "BEGIN READ ONLY; SET LOCAL statement_timeout = {}; SET LOCAL TimeZone = 'UTC'",
        postgres.timeout.as_millis()
    );
    client.batch_execute(&begin).await?;
    // The server spells every type, and one row more than the limit shows that there were more.
    let sql = format!(
        "SELECT pg_catalog.row_to_json(legate_row.*)::pg_catalog.text FROM (\n{}\n) AS legate_row LIMIT {}",
        query.sql,
        u64::from(postgres.max_rows) + 1
    );
    let mut rows = pin!(client.query_raw(&sql, parameters).await?);
    let (mut json, mut count, mut is_truncated) = (b"{\"rows\":[".to_vec(), 0, false);
    while let Some(row) = rows.try_next().await? {
        if count == postgres.max_rows {
            is_truncated = true;
            continue;
        }
        json.extend((count > 0).then_some(b','));
        json.extend(row.try_get::<_, &str>(0)?.as_bytes());
        count += 1;
        if json.len() > limit {
            return Ok(None);
        }
    }
    client.batch_execute("ROLLBACK").await?;
    json.extend(format!("],\"truncated\":{is_truncated}}}").as_bytes());
    Ok(Some(json))
}

/// The server's words are logged only where they are about the SQL or the login. Others may quote data.
fn explain(error: &tokio_postgres::Error, line: &Line<'_>) -> Refusal {
    let Some(said) = error.as_db_error() else {
        let hint = if error.to_string().contains("parameters") {
            "; check that `parameters` has one name for each $N"
        } else {
            ""
        };
        return garbled(format!("{error}{hint}"));
    };
    let (state, words) =
        (said.code(), line.job.scrubber.excerpt(said.message().as_bytes(), true).unwrap_or_default());
    let detail = format!("SQLSTATE {}: {words}", state.code());
    match state.code().get(..2).unwrap_or_default() {
        "28" => Refusal { detail, ..line.refused() },
        "22" => Refusal::new(
            Code::InvalidRequest,
            "input",
            format!("SQLSTATE {}: a value does not fit its type or its use", state.code()),
        ),
        "53" => Refusal::new(Code::Busy, "target", detail),
        _ if *state == SqlState::QUERY_CANCELED => {
            Refusal::new(Code::Timeout, "query", "the query ran past its `timeout`")
        }
        _ if *state == SqlState::READ_ONLY_SQL_TRANSACTION => {
            Refusal::new(Code::OutsideConnection, "read_only", detail)
        }
        "0A" | "3D" | "42" | "57" => Refusal::new(Code::FetchFailed, "query", detail),
        _ => Refusal::new(
            Code::FetchFailed,
            "query",
            format!("SQLSTATE {}; the server's log has more", state.code()),
        ),
    }
}
