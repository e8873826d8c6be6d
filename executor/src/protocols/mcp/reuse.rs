//! Chooses between a new session and one that the same consumer has used before (LEGATE-SEC-022).

use std::time::Duration;

use serde_json::value::RawValue;

use super::session::{KeptSession, Session};
use crate::context::JobContext;
use crate::protocols::{ProtocolState, TargetSession};
use crate::refusal::Refusal;

/// The platform can invent consumers, and each session uses memory on the server.
const MAX_KEPT_SESSIONS: usize = 16;
/// A server may check a user's rights only when a session opens.
const MAX_AGE: Duration = Duration::from_secs(600);

type Listed = Result<Vec<Box<RawValue>>, Refusal>;

/// Opens or resumes a session, and lists the server's tools in it. Even a resumed session lists them, so that a tool
/// that has changed never runs. If the listing fails, the caller must still close the session.
pub(super) async fn open_and_list<'a>(
    mut transport: TargetSession<'a>,
    may_resume: bool,
    state: &ProtocolState,
    context: &mut JobContext<'_>,
) -> Result<(Session<'a>, Listed), Refusal> {
    let (connection, origin, consumer) =
        (transport.job.connection, transport.job.origin.clone(), transport.job.consumer());
    let (kept, is_known_older) = state.with(connection, |state| {
        let is_own = |kept: &KeptSession| may_resume && kept.origin == origin && kept.consumer == consumer;
        let newest = state.mcp_sessions.iter().rposition(is_own);
        (newest.map(|index| state.mcp_sessions.remove(index)), state.older_mcp_servers.contains(&origin))
    });
    if let Some(kept) = kept {
        let is_current = kept.secrets == transport.secrets_digest() && kept.opened.elapsed() < MAX_AGE;
        let mut session = Session::resume(transport, kept);
        // Servers report a session that they have forgotten in many ways, so every failure gets a new session.
        if is_current && let Ok(listed) = session.list_tools(context).await {
            return Ok((session, Ok(listed)));
        }
        transport = session.close(context).await;
    }
    let mut session = Session::open(transport, is_known_older, context).await?;
    state.with(connection, |state| match session.is_stateless() {
        true => state.older_mcp_servers.remove(&origin),
        false => state.older_mcp_servers.insert(origin),
    });
    let listed = session.list_tools(context).await;
    Ok((session, listed))
}

pub(super) async fn keep_or_close<'a>(
    session: Session<'a>,
    may_keep: bool,
    state: &ProtocolState,
    context: &mut JobContext<'_>,
) -> TargetSession<'a> {
    if !may_keep || session.is_stateless() {
        return session.close(context).await;
    }
    let (transport, kept) = session.keep();
    let evicted = state.with(transport.job.connection, |state| {
        state.mcp_sessions.push(kept);
        (state.mcp_sessions.len() > MAX_KEPT_SESSIONS).then(|| state.mcp_sessions.remove(0))
    });
    // This job can end only a session with its own origin. Another is left for its server to clean up.
    match evicted.filter(|evicted| evicted.origin == transport.job.origin) {
        Some(evicted) => Session::resume(transport, evicted).close(context).await,
        None => transport,
    }
}
