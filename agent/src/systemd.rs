//! Telling systemd that the agent is up, alive, and how it stands.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use legate_policy::Inert;
use sd_notify::NotifyState;

use crate::daemon::Agent;

const EVERY: Duration = Duration::from_secs(1);
/// Asked for again and again while draining, so that the unit's own timeout need not know `drain_timeout`.
const MORE_TIME_MICROSECONDS: u32 = 60_000_000;
const LONGEST_STATUS: usize = 300;

/// Does nothing unless systemd asked to be told. It runs on the jobs' thread, so the watchdog sees that hang.
pub(crate) async fn keep_informed(agent: &Agent) {
    let socket = match connect() {
        Ok(Some(socket)) => socket,
        Ok(None) => return,
        Err(error) => return tracing::warn!("cannot reach systemd at NOTIFY_SOCKET: {error}"),
    };
    let every = sd_notify::watchdog_enabled().map_or(EVERY, |limit| EVERY.min(limit / 3));
    let mut told = Vec::new();
    loop {
        let (line, is_draining) = status_line(agent);
        let phase = if is_draining { NotifyState::Stopping } else { NotifyState::Ready };
        let standing = [phase, NotifyState::Status(&line)].map(|state| state.to_string());
        let more_time = is_draining.then_some(NotifyState::ExtendTimeoutUsec(MORE_TIME_MICROSECONDS));
        let pulse = [NotifyState::Watchdog].into_iter().chain(more_time).map(|state| state.to_string());
        let news: Vec<_> =
            standing.iter().filter(|state| !told.contains(*state)).cloned().chain(pulse).collect();
        if socket.send(news.join("\n").as_bytes()).is_ok() {
            told = standing.into();
        }
        tokio::time::sleep(every).await;
    }
}

/// `sd_notify`'s own sender can block, and knows no abstract names.
fn connect() -> io::Result<Option<UnixDatagram>> {
    let Some(name) = std::env::var_os("NOTIFY_SOCKET") else { return Ok(None) };
    let address = match name.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(&name)?,
    };
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    socket.connect_addr(&address).map(|()| Some(socket))
}

fn status_line(agent: &Agent) -> (String, bool) {
    let ((link, jobs), policy) = (agent.dispatcher.status(), agent.reloader.report());
    let state = match link.last_error {
        _ if jobs.draining => format!("Draining; jobs running: {}", jobs.running),
        _ if link.connected => format!("Linked as {}", agent.config.id),
        Some(error) => format!("No link: {error}"),
        None => "Dialling".into(),
    };
    let is_behind = policy.needs_restart || !policy.problems.is_empty();
    let line =
        Inert(format!("{}{state}", if is_behind { "An edit is not in force. " } else { "" })).to_string();
    (line[..line.floor_char_boundary(LONGEST_STATUS)].into(), jobs.draining)
}
