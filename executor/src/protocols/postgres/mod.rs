//! PostgreSQL: one named query, in a read-only transaction that is never committed (LEGATE-SEC-022).

mod parameter;
mod socket;

use std::pin::pin;
use std::time::Duration;

use futures_util::{FutureExt, TryStreamExt};
use legate_policy::{Postgres, Query};
use legate_protocol::{Code, Lease, Sent};
use serde_json::{Map, Value};
use tokio::sync::oneshot;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::{CancelToken, Client, Config, Error, NoTls};

use self::parameter::Parameter;
use super::{TargetSession, action_of, garbled};
use crate::auth::text;
use crate::context::JobContext;
use crate::gates;
use crate::gates::WithinLimits;
use crate::gates::{JobResponse, too_large};
use crate::memory::reserve_separately;
use crate::refusal::Refusal;
use crate::resources::Resources;

/// Room on the socket for logging in, and for the framing of a row.
const LOGIN_BYTES: usize = 64 << 10;
const ROW_FRAME_BYTES: usize = 11;
/// How long a server gets beyond its own timeouts, and to take a request to cancel.
const GRACE: Duration = Duration::from_secs(2);

/// All that a session needs, so that it can outlast its job.
struct Reading {
    sql: String,
    parameters: Vec<Parameter>,
    timeout: Duration,
    max_rows: u32,
    limit: usize,
}

enum Fault {
    /// The server has seen no parameter and no row, so its words can quote none.
    Preparing(Error),
    Running(Error),
    TooLarge,
    HungUp,
    Late,
}

pub(super) async fn run<'a>(
    postgres: &'a Postgres,
    job: WithinLimits<'a>,
    resources: &'a Resources,
    context: &mut JobContext<'_>,
    memory: &mut Lease,
) -> Result<JobResponse, Refusal> {
    // The input, and the parameters that are copied from it.
    let input_room = reserve_separately(2 * legate_protocol::parsed_size(&job.body), memory)?;
    let (name, input) = action_of::<Map<String, Value>>(&job)?;
    let query = postgres
        .queries
        .get(name)
        .ok_or_else(|| Refusal::plain(Code::Internal, "the action has no query"))?;
    let parameters: Vec<_> = query.parameters.iter().map(|name| Parameter::of(input.get(name))).collect();
    drop(input);
    let target = TargetSession::open(job, resources, context, memory.sibling()).await?;
    let (limit, job) = (target.job.connection.max_response_bytes, &target.job);
    let turn = resources.concurrency.acquire(&job.origin, job.concurrency(), &job.call.job.consumer).await;
    // The driver's buffer, and the answer.
    let room = (input_room, reserve_separately(2 * limit, memory)?);

    let mut config = Config::new();
    let fields = target.job.fields();
    config
        .user(text(fields.get("username")?)?)
        .password(fields.get("password")?)
        .dbname(&postgres.database)
        .application_name("legate");
    // The socket has TLS already.
    config.ssl_mode(SslMode::Disable);
    let most_bytes = LOGIN_BYTES + limit + ROW_FRAME_BYTES * (postgres.max_rows as usize).min(limit);
    let (stream, meter, hop) = socket::open(&target, most_bytes, context).await?;
    let explain = |fault| if meter.is_spent() { too_large(limit) } else { explain(fault, &target) };
    let (client, driver) =
        config.connect_raw(stream, NoTls).await.map_err(Fault::Preparing).map_err(explain)?;
    // Logging in took time too.
    let _rechecked = gates::recheck(job, None, resources, hop)?;

    // To the server, zero would mean no limit.
    let timeout = postgres.timeout.min(context.deadline.left()).max(Duration::from_millis(1));
    let reading = Reading {
        sql: as_json_rows(query, postgres.max_rows),
        parameters,
        timeout,
        max_rows: postgres.max_rows,
        limit,
    };
    let (token, (done, outcome)) = (client.cancel_token(), oneshot::channel());
    context.sent = Sent::Maybe;
    // A server goes on with a query whose client has left. So the session keeps the turn, also after its job has ended.
    tokio::spawn(async move {
        let mut driver = pin!(driver.fuse());
        let read = tokio::select! {
            biased;
            read = read(client, reading, || done.is_closed()) => read,
            ended = &mut driver => Err(ended.map_or_else(Fault::Running, |()| Fault::HungUp)),
            // Preparing and running each have the whole timeout.
            () = tokio::time::sleep(2 * timeout + GRACE) => Err(Fault::Late),
        };
        // With the client gone, one more turn says goodbye, which keeps the server's log clean.
        driver.now_or_never();
        done.send((read, turn, room)).ok();
    });
    let (read, _permit, room) = outcome.await.map_err(|error| Refusal::plain(Code::Internal, error))?;
    context.sent = Sent::Yes;
    if meter.is_spent() || matches!(read, Err(Fault::TooLarge)) {
        tokio::time::timeout(GRACE, cancel(token, &target, context)).await.ok();
    }
    let json = read.map_err(explain)?;
    drop(room);
    target.answer(json, limit, memory).await
}

/// For a query whose rows are read no further. If this fails, its timeout still ends it.
async fn cancel(token: CancelToken, target: &TargetSession<'_>, context: &mut JobContext<'_>) -> Option<()> {
    let (mut stream, ..) = socket::open(target, LOGIN_BYTES, context).await.ok()?;
    token.cancel_query_raw(&mut stream, NoTls).await.ok()?;
    // The server hangs up once it has acted.
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.ok().map(drop)
}

/// The server spells every type, and one row more than the limit shows that there were more.
fn as_json_rows(query: &Query, max_rows: u32) -> String {
    format!(
        "SELECT pg_catalog.row_to_json(legate_row.*)::pg_catalog.text FROM (\n{}\n) AS legate_row LIMIT {}",
        query.sql,
        u64::from(max_rows) + 1
    )
}

async fn read(client: Client, reading: Reading, has_job_ended: impl Fn() -> bool) -> Result<Vec<u8>, Fault> {
    let Reading { sql, parameters, timeout, max_rows, limit } = reading;
    let begin = format!(
        "BEGIN READ ONLY; SET LOCAL statement_timeout = {}; SET LOCAL TimeZone = 'UTC'",
        timeout.as_millis()
    );
    client.batch_execute(&begin).await.map_err(Fault::Preparing)?;
    let statement = client.prepare(&sql).await.map_err(Fault::Preparing)?;
    if has_job_ended() {
        return Err(Fault::Late);
    }
    let mut rows = pin!(client.query_raw(&statement, parameters).await.map_err(Fault::Running)?);
    let (mut json, mut count, mut is_truncated) = (b"{\"rows\":[".to_vec(), 0, false);
    while let Some(row) = rows.try_next().await.map_err(Fault::Running)? {
        if count == max_rows {
            is_truncated = true;
            continue;
        }
        json.extend((count > 0).then_some(b','));
        json.extend(row.try_get::<_, &str>(0).map_err(Fault::Running)?.as_bytes());
        count += 1;
        if json.len() > limit {
            return Err(Fault::TooLarge);
        }
    }
    client.batch_execute("ROLLBACK").await.map_err(Fault::Running)?;
    json.extend(format!("],\"truncated\":{is_truncated}}}").as_bytes());
    Ok(json)
}

/// The server's words are logged only where they are about the SQL or the login. Others may quote data.
fn explain(fault: Fault, target: &TargetSession<'_>) -> Refusal {
    let (error, may_quote_data) = match fault {
        Fault::Preparing(error) => (error, false),
        Fault::Running(error) => (error, true),
        Fault::TooLarge => return too_large(target.job.connection.max_response_bytes),
        Fault::HungUp => return garbled("the server hung up"),
        Fault::Late => {
            return Refusal::new(Code::Timeout, "query", "the server was silent past the `timeout`");
        }
    };
    let Some(said) = error.as_db_error() else {
        let hint = if error.to_string().contains("parameters") {
            "; check that `parameters` has one name for each $N"
        } else {
            ""
        };
        return garbled(format!("{error}{hint}"));
    };
    let state = said.code();
    let words = target.job.redactor.excerpt(said.message().as_bytes(), true).filter(|_| !may_quote_data);
    let detail =
        format!("SQLSTATE {}: {}", state.code(), words.as_deref().unwrap_or("the server's log has more"));
    match state.code().get(..2).unwrap_or_default() {
        "28" if !may_quote_data => Refusal { detail, ..target.refused() },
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
        _ => Refusal::new(Code::FetchFailed, "query", detail),
    }
}
