//! `GET /v1/link`: an agent's websocket, from its token to its close.
//!
//! Whatever an agent wrote is logged with `?`, which escapes it.

mod ending;
mod reader;
mod writer;

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::Response;
use futures_util::StreamExt;
use http::header::SEC_WEBSOCKET_PROTOCOL;
use http::{HeaderMap, HeaderValue};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use legate_protocol::{FRAGMENT_BYTES, Hello, MAX_MESSAGE_BYTES, SUBPROTOCOL, Signer, SigningKey};
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use self::ending::Ending;
use crate::api::Problem;
use crate::fleet::LinkId;
use crate::plane::Agent;
use crate::roster::AgentId;
use crate::{Plane, limits, token};

type WebSocket = WebSocketStream<TokioIo<Upgraded>>;

/// What it takes to accept links.
#[derive(Clone)]
pub(crate) struct Gateway {
    pub(crate) plane: Plane,
    pub(crate) key: SigningKey,
    pub(crate) halt: CancellationToken,
}

pub(crate) async fn accept(
    State(gateway): State<Gateway>,
    mut request: Request,
) -> Result<Response, Problem> {
    let agent_id = authenticate(&gateway.plane, request.headers()).await?;
    let mut response = create_response_with_body(&request, Body::empty)
        .ok()
        .filter(|_| offers_subprotocol(request.headers()))
        .ok_or_else(Problem::not_a_link)?;
    response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(SUBPROTOCOL));

    let agent = gateway.plane.admit(agent_id)?;
    let slot = agent.link_slots.clone().try_acquire_owned().map_err(|_| Problem::too_many_links())?;
    let upgrade = hyper::upgrade::on(&mut request);
    // At error level, so that the agent's id is on the link's lines under any filter.
    let span = tracing::error_span!("link", agent = %agent.id);
    let link = async move {
        serve(upgrade, &agent, gateway.key).await;
        drop(slot);
    };
    tokio::spawn(gateway.halt.run_until_cancelled_owned(link.instrument(span)));
    Ok(response)
}

async fn authenticate(plane: &Plane, headers: &HeaderMap) -> Result<AgentId, Problem> {
    match plane.roster().authenticate(token::bearer(headers).unwrap_or_default()).await {
        Ok(Some(id)) => Ok(id),
        Ok(None) => {
            tracing::info!("refused a link: its token is not known");
            Err(Problem::bad_link_token())
        }
        Err(error) => {
            tracing::error!(%error, "refused a link: cannot read the agents folder");
            Err(Problem::internal())
        }
    }
}

fn offers_subprotocol(headers: &HeaderMap) -> bool {
    let offers = headers.get_all(SEC_WEBSOCKET_PROTOCOL).iter().filter_map(|value| value.to_str().ok());
    offers.flat_map(|list| list.split(',')).any(|offer| offer.trim() == SUBPROTOCOL)
}

async fn serve(upgrade: OnUpgrade, agent: &Agent, key: SigningKey) {
    let Ok(Ok(upgraded)) = timeout(limits::HANDSHAKE_TIME, upgrade).await else { return };
    let config = WebSocketConfig::default()
        .read_buffer_size(16 * 1024)
        // Bounds the pongs that pile up for an agent which pings and never reads.
        .max_write_buffer_size(8 * FRAGMENT_BYTES)
        .max_message_size(Some(MAX_MESSAGE_BYTES))
        .max_frame_size(Some(MAX_MESSAGE_BYTES));
    let mut socket = WebSocket::from_raw_socket(TokioIo::new(upgraded), Role::Server, Some(config)).await;

    let ending = match reader::hello(&mut socket, &agent.id, key.public()).await {
        Ok((hello, frame)) => {
            let link = Attachment::new(agent, hello);
            let signer = Signer::new(key, &frame);
            let (sink, stream) = (&mut socket).split();
            let Err(ending) = tokio::select! {
                ended = reader::run(stream, &link) => ended,
                ended = writer::run(sink, signer, &link) => ended,
            };
            ending
        }
        Err(ending) => ending,
    };
    ending.close(socket).await;
}

/// A link's place in its agent's fleet, given up on drop.
struct Attachment<'a> {
    agent: &'a Agent,
    id: LinkId,
    has_news: Arc<Notify>,
}

impl<'a> Attachment<'a> {
    fn new(agent: &'a Agent, hello: Hello) -> Self {
        tracing::info!(instance = ?hello.instance, version = ?hello.version, capacity = hello.capacity, "linked");
        let has_news = Arc::new(Notify::new());
        let id = agent.fleet.lock().attach(hello, has_news.clone());
        Self { agent, id, has_news }
    }
}

impl Drop for Attachment<'_> {
    fn drop(&mut self) {
        self.agent.fleet.lock().detach(self.id);
    }
}
