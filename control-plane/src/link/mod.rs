//! `GET /v1/link`: an agent's websocket, from its token to its close.
//!
//! Whatever an agent wrote is logged with `?`, which escapes it.

mod clock;
mod ending;
mod handshake;
mod reader;
mod writer;

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::Response;
use futures_util::StreamExt;
use http::header::SEC_WEBSOCKET_PROTOCOL;
use http::{HeaderMap, HeaderValue};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use legate_protocol::{FRAGMENT_BYTES, Hello, MAX_MESSAGE_BYTES, PublicKey, SUBPROTOCOL};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use self::ending::Ending;
use self::handshake::Greeted;
use crate::api::Problem;
use crate::fleet::LinkId;
use crate::login::{self, Login};
use crate::plane::Agent;
use crate::standing::Standing;
use crate::store::LoginId;
use crate::{Plane, limits};

type WebSocket = WebSocketStream<TokioIo<Upgraded>>;

/// What it takes to accept links.
#[derive(Clone)]
pub(crate) struct Gateway {
    pub(crate) plane: Plane,
    pub(crate) standing: watch::Receiver<Standing>,
    pub(crate) halt: CancellationToken,
}

pub(crate) async fn accept(
    State(gateway): State<Gateway>,
    mut request: Request,
) -> Result<Response, Problem> {
    let login = login::authenticate(&gateway, request.headers()).await?;
    let mut response = create_response_with_body(&request, Body::empty)
        .ok()
        .filter(|_| offers_subprotocol(request.headers()))
        .ok_or_else(Problem::not_a_link)?;
    response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(SUBPROTOCOL));

    let agent = gateway.plane.agent(login.agent.as_str()).await?;
    let slot = agent.link_slots.clone().try_acquire_owned().map_err(|_| Problem::too_many_links())?;
    let upgrade = hyper::upgrade::on(&mut request);
    // At error level, so that the agent's id is on the link's lines under any filter.
    let span = tracing::error_span!("link", agent = %agent.id);
    let halt = gateway.halt.clone();
    let link = async move {
        serve(upgrade, &agent, &login, &gateway).await;
        drop(slot);
    };
    tokio::spawn(halt.run_until_cancelled_owned(link.instrument(span)));
    Ok(response)
}

fn offers_subprotocol(headers: &HeaderMap) -> bool {
    let offers = headers.get_all(SEC_WEBSOCKET_PROTOCOL).iter().filter_map(|value| value.to_str().ok());
    offers.flat_map(|list| list.split(',')).any(|offer| offer.trim() == SUBPROTOCOL)
}

async fn serve(upgrade: OnUpgrade, agent: &Agent, login: &Login, gateway: &Gateway) {
    let Ok(Ok(upgraded)) = timeout(limits::HANDSHAKE_TIME, upgrade).await else { return };
    let config = WebSocketConfig::default()
        .read_buffer_size(16 * 1024)
        // Bounds the pongs that pile up for an agent which pings and never reads.
        .max_write_buffer_size(8 * FRAGMENT_BYTES)
        .max_message_size(Some(MAX_MESSAGE_BYTES))
        .max_frame_size(Some(MAX_MESSAGE_BYTES));
    let mut socket = WebSocket::from_raw_socket(TokioIo::new(upgraded), Role::Server, Some(config)).await;

    let Err(ending) = converse(&mut socket, agent, login, gateway).await;
    ending.close(socket).await;
}

async fn converse(
    socket: &mut WebSocket,
    agent: &Agent,
    login: &Login,
    gateway: &Gateway,
) -> Result<Infallible, Ending> {
    let Greeted { hello, signer, time, mac, unsent } = handshake::greet(socket, login, gateway).await?;
    let link = Attachment::new(agent, login, hello, gateway);
    let (sink, stream) = socket.split();
    tokio::select! {
        biased;
        ending = link.withdrawn() => Err(ending),
        ended = writer::run(sink, signer, time, unsent, &link) => ended,
        ended = reader::run(stream, mac, &link) => ended,
    }
}

/// A link's place in its agent's fleet, given up on drop.
struct Attachment<'a> {
    agent: &'a Agent,
    gateway: &'a Gateway,
    id: LinkId,
    login: LoginId,
    /// Absent if it came only to drain, or to try its login.
    instance: Option<String>,
    trusted_keys: Vec<PublicKey>,
    has_news: Arc<Notify>,
}

impl<'a> Attachment<'a> {
    fn new(agent: &'a Agent, login: &Login, hello: Hello, gateway: &'a Gateway) -> Self {
        let (authenticated, login) = (login.authenticates(), login.id);
        tracing::info!(instance = ?hello.instance, version = ?hello.version, capacity = hello.capacity, authenticated, "linked");
        let (has_news, trusted_keys) = (Arc::new(Notify::new()), hello.keys.clone());
        let instance = (!hello.draining).then(|| hello.instance.clone());
        instance.iter().for_each(|instance| agent.trust.lock().linked(login, instance, &trusted_keys));
        let id = agent.fleet.lock().attach(hello, login, authenticated, has_news.clone());
        agent.linked.notify_waiters();
        Self { agent, gateway, id, login, instance, trusted_keys, has_news }
    }

    /// Resolves when the link's login is revoked, or the last key that it trusts is retired.
    async fn withdrawn(&self) -> Ending {
        let login = self.login;
        let is_over = |now: &Standing| now.is_revoked(login) || now.key_among(&self.trusted_keys).is_none();
        match self.gateway.standing.clone().wait_for(is_over).await.map(|now| now.is_revoked(login)) {
            Ok(true) => {
                self.agent.fleet.lock().expel(self.id);
                Ending::Revoked
            }
            Ok(false) => Ending::UntrustedKey,
            Err(_) => Ending::ShuttingDown,
        }
    }
}

impl Drop for Attachment<'_> {
    fn drop(&mut self) {
        self.agent.fleet.lock().detach(self.id);
        self.instance.iter().for_each(|instance| self.agent.trust.lock().unlinked(self.login, instance));
    }
}
