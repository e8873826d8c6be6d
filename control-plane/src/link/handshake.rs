//! From the agent's hello to a link that may carry jobs (LEGATE-SEC-001).

use futures_util::SinkExt;
use legate_protocol::{
    AgentRecord, Frame, Frames, Hello, KeyAgreement, LinkMac, PlaneRecord, Signer, Welcome,
};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::Message;

use super::clock::AgentsView;
use super::reader::next_message;
use super::{Ending, Gateway, WebSocket};
use crate::limits;
use crate::login::Login;

/// For `instance` and `version`, which go into jobs and logs.
const LONGEST_NAME: usize = 128;

/// A link whose welcome is ready, or has been sent.
pub(super) struct Greeted {
    pub(super) hello: Hello,
    pub(super) signer: Signer,
    pub(super) time: AgentsView,
    /// Absent if the login had no key share.
    pub(super) mac: Option<LinkMac>,
    /// The welcome, if it is still to be sent.
    pub(super) unsent: Option<Frame>,
}

pub(super) async fn greet(
    socket: &mut WebSocket,
    login: &Login,
    gateway: &Gateway,
) -> Result<Greeted, Ending> {
    let (hello, hello_frame) = read_hello(socket, login).await?;
    let key = gateway.standing.borrow().key_among(&hello.keys).ok_or(Ending::UntrustedKey)?;
    let (mut signer, time) = (Signer::new(key, &hello_frame), AgentsView::now());
    let mut welcome = Welcome {
        agent: login.agent.to_string(),
        time: time.told(),
        features: Vec::new(),
        key_share: None,
        authenticated: login.authenticates(),
    };
    let Some(agents_share) = hello.key_share else {
        let unsent = Some(PlaneRecord::Welcome(welcome).encode(&[])?);
        return Ok(Greeted { hello, signer, time, mac: None, unsent });
    };

    let agreement = KeyAgreement::generate()?;
    welcome.key_share = Some(agreement.share());
    let welcome = PlaneRecord::Welcome(welcome).encode(&[])?;
    let mut mac = agreement.finish(agents_share, &hello_frame, &welcome)?;
    socket.send(Message::Binary(signer.sign([welcome.as_bytes()]))).await?;
    gateway.plane.metrics().count_message(1);

    // Until this first MAC, the hello could be a relay's own or a copy. So nothing has been done on its word.
    let first = timeout(limits::HANDSHAKE_TIME, next_message(socket)).await.map_err(|_| Ending::NoMac)??;
    if !mac.verify(first)?.is_empty() {
        return Err(Ending::NoMac);
    }
    Ok(Greeted { hello, signer, time, mac: Some(mac), unsent: None })
}

/// The agent's first record, if it fits the login that was shown.
async fn read_hello(socket: &mut WebSocket, login: &Login) -> Result<(Hello, Frame), Ending> {
    let message =
        timeout(limits::HANDSHAKE_TIME, next_message(socket)).await.map_err(|_| Ending::NoHello)??;
    let mut frames = Frames::parse(message)?;
    let (Some(frame), None) = (frames.next(), frames.next()) else { return Err(Ending::BadHello) };
    let Ok(AgentRecord::Hello(hello)) = AgentRecord::decode(&frame) else { return Err(Ending::BadHello) };

    if !(1..=LONGEST_NAME).contains(&hello.instance.len()) || hello.version.len() > LONGEST_NAME {
        return Err(Ending::BadHello);
    }
    if hello.agent != login.agent.as_str() {
        return Err(Ending::WrongAgent);
    }
    // A share that only the hello has is refused too. Otherwise a relay with a bearer token could have
    // jobs signed for the hello of an authenticated link, and slip one in after that link's `sent: "no"`.
    if hello.key_share != login.key_share {
        return Err(Ending::WrongKeyShare);
    }
    Ok((hello, frame))
}
