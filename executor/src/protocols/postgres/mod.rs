//! PostgreSQL: one named query, in a read-only transaction that is never committed (LEGATE-SEC-022).

mod errors;
mod idle;
mod parameter;
mod session;
mod socket;

use std::time::Duration;

use legate_policy::Postgres;
use legate_protocol::{Code, Reservation, Sent};
use serde_json::{Map, Value};
use tokio::io::AsyncWriteExt;
use tokio::sync::oneshot;
use tokio_postgres::{CancelToken, NoTls};

use self::errors::{QueryError, to_refusal};
pub(super) use self::idle::IdleSessions;
use self::idle::SessionKey;
use self::parameter::Parameter;
use self::session::{GRACE, LOGIN_BYTES, QueryOutcome, QueryRun, Session};
use super::{TargetSession, action_of};
use crate::concurrency::ConcurrencyPermit;
use crate::context::{JobContext, note_hop};
use crate::gates::{self, JobResponse, WithinLimits};
use crate::memory::reserve_separately;
use crate::refusal::Refusal;
use crate::resources::Resources;

/// A query, and what it holds until it has ended on the server.
struct Work {
    query: QueryRun,
    _running: ConcurrencyPermit,
    _memory: Reservation,
}

pub(super) async fn run<'a>(
    postgres: &'a Postgres,
    job: WithinLimits<'a>,
    resources: &'a Resources,
    idle: &IdleSessions,
    context: &mut JobContext<'_>,
    memory: &mut Reservation,
) -> Result<JobResponse, Refusal> {
    // This covers the input, and the parameters that are copied from it.
    let mut reserved = reserve_separately(2 * legate_protocol::parsed_size(&job.body), memory)?;
    let (name, input) = action_of::<Map<String, Value>>(&job)?;
    let query = postgres
        .queries
        .get(name)
        .ok_or_else(|| Refusal::plain(Code::Internal, "the action has no query"))?;
    let parameters = query.parameters.iter().map(|name| Parameter::of(input.get(name))).collect();
    drop(input);
    let target = TargetSession::open(job, resources, context, memory.sibling()).await?;
    let limit = target.job.connection.max_whole_response_bytes();
    let running = resources.concurrency.acquire(target.job.requester()).await;
    // This covers the driver's buffer, and the result.
    let mut share = resources.memory_queues.for_job(&target.job.connection.name);
    share.reserve(2 * limit, &mut reserved).await?;
    let query = QueryRun::new(query, parameters, postgres.max_rows, limit);
    let mut work = Work { query, _running: running, _memory: reserved };

    let key = SessionKey::of(&target);
    let mut kept = idle.take(&key, &target);
    let (session, outcome) = loop {
        let was_kept = kept.is_some();
        let mut session = match kept.take() {
            Some(session) => session,
            None => Box::pin(Session::open(postgres, &target, context)).await?,
        };
        note_hop(&mut context.facts, &target.job.route, session.hop);
        // The policy may have changed during the login, or since the session was last used.
        let _rechecked = gates::recheck(&target.job, None, resources, session.hop)?;
        let before = std::mem::replace(&mut context.sent, Sent::Maybe);
        // The server would treat zero as no limit.
        let timeout = postgres.timeout.min(context.deadline.left()).max(Duration::from_millis(1));
        let (done, finished) = oneshot::channel();
        // A server keeps running a query after its client has left. So this task keeps the concurrency permit until the
        // query ends, even if the job has already ended.
        tokio::spawn(async move {
            let outcome = session.run(&work.query, timeout, || done.is_closed()).await;
            done.send((session, outcome, work)).ok();
        });
        let outcome: QueryOutcome;
        (session, outcome, work) = finished.await.map_err(|error| Refusal::plain(Code::Internal, error))?;
        // The server may have closed a session while it was idle.
        if !was_kept || outcome.was_started || !outcome.json.as_ref().is_err_and(QueryError::ends_the_session)
        {
            break (session, outcome);
        }
        context.sent = before;
    };
    context.sent = Sent::Yes;
    if matches!(outcome.json, Err(QueryError::TooLarge)) {
        // PgBouncer passes a cancel on only while the socket of the query is still open.
        tokio::time::timeout(GRACE, cancel(session.cancel_token.clone(), &target, context)).await.ok();
    }
    match outcome.is_reusable {
        true => idle.give_back(key, session, &target),
        false => drop(session),
    }
    drop(work);
    let json = outcome.json.map_err(|error| to_refusal(error, &target))?;
    target.finish(json, limit, memory).await
}

/// Cancels a query whose remaining rows will not be read. If this fails, the query's timeout still ends it.
async fn cancel(token: CancelToken, session: &TargetSession<'_>, context: &mut JobContext<'_>) -> Option<()> {
    let (mut stream, ..) = socket::open(session, LOGIN_BYTES, context).await.ok()?;
    // The driver would half-close the socket after this message, and PgBouncer would then drop the request.
    let mut message = Vec::new();
    token.cancel_query_raw(tokio::io::join(tokio::io::empty(), &mut message), NoTls).await.ok()?;
    stream.write_all(&message).await.ok()?;
    stream.flush().await.ok()?;
    // The server closes the socket once it has cancelled the query.
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.ok().map(drop)
}
