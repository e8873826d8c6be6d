//! Reports readiness, liveness and a status line to systemd.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use legate_policy::Inert;
use sd_notify::NotifyState;

use crate::agent::Agent;

const NOTIFY_INTERVAL: Duration = Duration::from_secs(1);
/// The agent keeps asking for this much more time while it drains. The unit's own timeout therefore does not
/// need to match `drain_timeout`.
const EXTEND_TIMEOUT_MICROSECONDS: u32 = 60_000_000;
const MAX_STATUS_BYTES: usize = 300;

/// Sends notifications if systemd has set `NOTIFY_SOCKET`. This runs on the jobs' thread, so the watchdog
/// notices if that thread hangs.
pub(crate) async fn report_status(agent: &Agent) {
    let socket = match connect() {
        Ok(Some(socket)) => socket,
        Ok(None) => return,
        Err(error) => return tracing::warn!("cannot reach systemd at NOTIFY_SOCKET: {error}"),
    };
    let interval =
        sd_notify::watchdog_enabled().map_or(NOTIFY_INTERVAL, |limit| NOTIFY_INTERVAL.min(limit / 3));
    let mut last_sent = Vec::new();
    loop {
        let (line, is_draining) = status_line(agent);
        let phase = if is_draining { NotifyState::Stopping } else { NotifyState::Ready };
        let states = [phase, NotifyState::Status(&line)].map(|state| state.to_string());
        let more_time = is_draining.then_some(NotifyState::ExtendTimeoutUsec(EXTEND_TIMEOUT_MICROSECONDS));
        let heartbeat = [NotifyState::Watchdog].into_iter().chain(more_time).map(|state| state.to_string());
        let message: Vec<_> =
            states.iter().filter(|state| !last_sent.contains(*state)).cloned().chain(heartbeat).collect();
        if socket.send(message.join("\n").as_bytes()).is_ok() {
            last_sent = states.into();
        }
        tokio::time::sleep(interval).await;
    }
}

/// Opens the socket directly, because `sd_notify`'s sender can block and does not support abstract socket
/// names.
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
    (line[..line.floor_char_boundary(MAX_STATUS_BYTES)].into(), jobs.draining)
}
