//! A logged-in session with the server, in which one query runs at a time.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::{FutureExt, TryStreamExt};
use legate_egress::Hop;
use legate_policy::{Postgres, Query};
use tokio::time::Instant;
use tokio_postgres::config::SslMode;
use tokio_postgres::types::Type;
use tokio_postgres::{CancelToken, Client, Config, Error, NoTls};

use super::errors::{QueryError, to_refusal};
use super::parameter::Parameter;
use super::socket::{self, Meter};
use crate::auth::text;
use crate::context::JobContext;
use crate::protocols::TargetSession;
use crate::refusal::Refusal;

/// Extra bytes that may be read from the socket for the login, and for the framing of each row.
pub(super) const LOGIN_BYTES: usize = 64 << 10;
const ROW_FRAME_BYTES: usize = 11;
/// The extra time that a server gets beyond its own timeouts. It is also the timeout for cancelling a query.
pub(super) const GRACE: Duration = Duration::from_secs(2);
/// The driver's buffer never shrinks, and an idle session is outside the memory budget.
const MAX_BYTES_BEFORE_REUSE: usize = 128 << 10;

type Driver = Pin<Box<dyn Future<Output = Result<(), Error>> + Send>>;

pub(super) struct Session {
    client: Option<Client>,
    /// This reads and writes the socket. It keeps the socket open until it is dropped, even after it has failed.
    driver: Driver,
    has_driver_ended: bool,
    pub(super) cancel_token: CancelToken,
    pub(super) meter: Meter,
    pub(super) hop: Hop,
    pub(super) opened: Instant,
    /// A session that the policy stops before its first query is sent nothing more, not even a goodbye.
    was_used: bool,
}

/// Everything that is needed to run a query. It owns its data, so that the query can outlast its job.
pub(super) struct QueryRun {
    sql: String,
    parameters: Vec<Parameter>,
    max_rows: u32,
    limit: usize,
}

pub(super) struct QueryOutcome {
    pub(super) json: Result<Vec<u8>, QueryError>,
    /// Whether the server was asked to run the query, and not only to prepare it.
    pub(super) was_started: bool,
    /// Whether the session has been reset, and can run another query.
    pub(super) is_reusable: bool,
}

impl QueryRun {
    /// Wraps the query so that the server converts each row to JSON. It requests one row more than `max_rows`, to find
    /// out whether the result is truncated.
    pub(super) fn new(query: &Query, parameters: Vec<Parameter>, max_rows: u32, limit: usize) -> Self {
        let sql = format!(
            "SELECT pg_catalog.row_to_json(legate_row.*)::pg_catalog.text FROM (\n{}\n) AS legate_row LIMIT {}",
            query.sql,
            u64::from(max_rows) + 1
        );
        Self { sql, parameters, max_rows, limit }
    }
}

impl Session {
    pub(super) async fn open(
        postgres: &Postgres,
        target: &TargetSession<'_>,
        context: &mut JobContext<'_>,
    ) -> Result<Self, Refusal> {
        let (mut config, fields) = (Config::new(), target.job.fields());
        config
            .user(text(fields.get("username")?)?)
            .password(fields.get("password")?)
            .dbname(&postgres.database)
            .application_name("legate");
        // The socket already has TLS.
        config.ssl_mode(SslMode::Disable);
        let (stream, meter, hop) = socket::open(target, LOGIN_BYTES, context).await?;
        let (client, driver) = config.connect_raw(stream, NoTls).await.map_err(|error| {
            to_refusal(
                if meter.is_spent() { QueryError::TooLarge } else { QueryError::Preparing(error) },
                target,
            )
        })?;
        Ok(Self {
            cancel_token: client.cancel_token(),
            client: Some(client),
            driver: Box::pin(driver),
            has_driver_ended: false,
            meter,
            hop,
            opened: Instant::now(),
            was_used: false,
        })
    }

    /// Runs the query in a read-only transaction, and rolls the transaction back.
    pub(super) async fn run(
        &mut self,
        query: &QueryRun,
        timeout: Duration,
        has_job_ended: impl Fn() -> bool,
    ) -> QueryOutcome {
        let max_bytes =
            LOGIN_BYTES + query.limit + ROW_FRAME_BYTES * (query.max_rows as usize).min(query.limit);
        self.meter.allow(max_bytes);
        self.was_used = true;
        let was_started = AtomicBool::new(false);
        let may_start = || {
            was_started.store(!has_job_ended(), Ordering::Relaxed);
            was_started.load(Ordering::Relaxed)
        };
        let read = match self.client.as_ref().filter(|_| !self.has_driver_ended) {
            Some(client) => tokio::select! {
                biased;
                read = read(client, query, timeout, may_start) => read,
                ended = &mut self.driver => {
                    self.has_driver_ended = true;
                    Err(ended.map_or_else(QueryError::Running, |()| QueryError::Closed))
                }
                // Preparing and running each have the whole timeout.
                () = tokio::time::sleep(2 * timeout + GRACE) => Err(QueryError::TimedOut),
            },
            None => Err(QueryError::Closed),
        };
        let is_small = max_bytes - self.meter.left() <= MAX_BYTES_BEFORE_REUSE;
        QueryOutcome {
            is_reusable: is_small && matches!(read, Ok((_, true))),
            json: if self.meter.is_spent() { Err(QueryError::TooLarge) } else { read.map(|(json, _)| json) },
            was_started: was_started.into_inner(),
        }
    }
}

impl Drop for Session {
    /// Once the client is gone, one more poll lets the driver end the session properly. That keeps the server's log clean.
    fn drop(&mut self) {
        self.client = None;
        if self.was_used && !self.has_driver_ended {
            (&mut self.driver).now_or_never();
        }
    }
}

/// Returns the result, and whether the session is fit for another query.
async fn read(
    client: &Client,
    QueryRun { sql, parameters, max_rows, limit }: &QueryRun,
    timeout: Duration,
    may_start: impl Fn() -> bool,
) -> Result<(Vec<u8>, bool), QueryError> {
    // Behind PgBouncer, the session may hold a statement of the same name from another replica or an earlier run.
    let begin = format!(
        "BEGIN READ ONLY; DEALLOCATE ALL; SET LOCAL statement_timeout = {}; SET LOCAL TimeZone = 'UTC'",
        timeout.as_millis()
    );
    // The driver sends requests in the order in which they are first polled, so both take one round trip.
    let (begun, prepared) = tokio::join!(biased; client.batch_execute(&begin), client.prepare(sql));
    let statement = begun.and(prepared).map_err(QueryError::Preparing)?;
    // For a custom type, the driver keeps statements of its own, which a reset would take away behind its back.
    let has_custom_type = statement.params().iter().any(|kind| Type::from_oid(kind.oid()).is_none());
    if !may_start() {
        return Err(QueryError::TimedOut);
    }
    let mut rows = Box::pin(client.query_raw(&statement, parameters).await.map_err(QueryError::Running)?);
    let (mut json, mut count, mut is_truncated) = (b"{\"rows\":[".to_vec(), 0, false);
    while let Some(row) = rows.try_next().await.map_err(QueryError::Running)? {
        if count == *max_rows {
            is_truncated = true;
            continue;
        }
        json.extend((count > 0).then_some(b','));
        json.extend(row.try_get::<_, &str>(0).map_err(QueryError::Running)?.as_bytes());
        count += 1;
        if json.len() > *limit {
            return Err(QueryError::TooLarge);
        }
    }
    // This closes the statement within the transaction. After it, PgBouncer may give the agent another session.
    drop((rows, statement));
    // Some state, such as an advisory lock, outlasts a rollback.
    let (rolled_back, reset) =
        tokio::join!(biased; client.batch_execute("ROLLBACK"), client.batch_execute("DISCARD ALL"));
    rolled_back.map_err(QueryError::Running)?;
    json.extend(format!("],\"truncated\":{is_truncated}}}").as_bytes());
    Ok((json, reset.is_ok() && !has_custom_type))
}
