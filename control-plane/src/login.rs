//! Who is at the door: a JWT by an agent's key, a bearer token, or an enrolment (LEGATE-SEC-016).

use axum::extract::State;
use http::{HeaderMap, StatusCode};
use legate_protocol::{KeyShare, LoginRefusal, Proof, Purpose};

use crate::agent_id::AgentId;
use crate::api::Problem;
use crate::link::Gateway;
use crate::store::{Admitted, Fault, Kind, LoginId, Spending, Tables};
use crate::token::{self, TokenHash};
use crate::{Error, Plane, job};

/// What a request for a link has shown.
pub(crate) struct Login {
    pub(crate) agent: AgentId,
    pub(crate) id: LoginId,
    /// The key share that its JWT signed.
    pub(crate) key_share: Option<KeyShare>,
    /// Its key has crossed the network, so whatever terminates TLS could have signed that JWT.
    is_exposed: bool,
}

impl Login {
    /// Whether a MAC under its key share proves that a message is the agent's.
    pub(crate) fn authenticates(&self) -> bool {
        self.key_share.is_some() && !self.is_exposed
    }
}

pub(crate) async fn authenticate(gateway: &Gateway, headers: &HeaderMap) -> Result<Login, Problem> {
    let bearer = token::bearer(headers).unwrap_or_default();
    match Proof::open(bearer) {
        Some(proof) => by_jwt(&gateway.plane, proof).await,
        None => by_bearer_token(&gateway.plane, TokenHash::of(bearer)).await,
    }
}

async fn by_jwt(plane: &Plane, proof: Proof) -> Result<Login, Problem> {
    let Proof { purpose: Purpose::Link(key_share), signer, .. } = proof else {
        return Err(refuse("link", LoginRefusal::Unknown));
    };
    let Admitted { agent, id, is_shared_key, is_exposed } =
        look_up(plane, move |tables| tables.admit_signer(signer)).await?;
    // Every agent that signs with a shared key sends a key share, so this one has been taken from its owner.
    if proof.agent != agent.as_str() || is_shared_key && key_share.is_none() {
        return Err(refuse("link", LoginRefusal::Unknown));
    }
    if !proof.is_current(job::unix_millis() / 1000) {
        return Err(refuse("link", LoginRefusal::Clock));
    }
    let owner = plane.agent(agent.as_str()).await?;
    match plane.writer().write_as(&owner.account, move |owned| owned.spend_jwt(id, &proof.id)).await {
        Ok(Spending::Spent) => {}
        Ok(Spending::Repeated) => return Err(refuse("link", LoginRefusal::Used)),
        Ok(Spending::TooMany) => return Err(Problem::too_many_links()),
        // A copy of this JWT cannot give the link's first MAC, so a full disk need not shut the agent out.
        Err(Fault) if key_share.is_some() => {}
        Err(fault) => return Err(fault.into()),
    }
    Ok(Login { agent, id, key_share, is_exposed })
}

async fn by_bearer_token(plane: &Plane, hash: TokenHash) -> Result<Login, Problem> {
    let Admitted { agent, id, is_shared_key, is_exposed } =
        look_up(plane, move |tables| tables.admit(Kind::Token, &hash.to_text())).await?;
    if is_shared_key && !is_exposed {
        tracing::warn!(
            %agent, login = id,
            "an agent sent its shared key instead of signing with it, so no link of that login is authenticated \
             any more; upgrade the agent, then replace its token"
        );
        plane.agent(agent.as_str()).await?.fleet.lock().distrust(id);
        let marked = plane.writer().with(move |database| database.write(|tables| tables.mark_exposed(id)));
        marked.await.map_err(failed)?;
    }
    Ok(Login { agent, id, key_share: None, is_exposed: true })
}

async fn look_up(
    plane: &Plane,
    query: impl FnOnce(Tables<'_>) -> rusqlite::Result<Result<Admitted, LoginRefusal>> + Send + 'static,
) -> Result<Admitted, Problem> {
    let found = plane.reader().with(move |database| database.read(query)).await;
    found.map_err(failed)?.map_err(|refusal| refuse("link", refusal))
}

/// `POST /v1/enroll`.
pub(crate) async fn enrol(State(gateway): State<Gateway>, headers: HeaderMap) -> Result<StatusCode, Problem> {
    let refuse = |refusal| refuse("enrolment", refusal);
    let proof = token::bearer(&headers).and_then(Proof::open).ok_or_else(|| refuse(LoginRefusal::Unknown))?;
    let (Purpose::Enrol(key), Some(agent), token) =
        (proof.purpose, AgentId::parse(&proof.agent), proof.signer)
    else {
        return Err(refuse(LoginRefusal::Unknown));
    };
    // Asked of the reader first, so that strangers never stand in the way of a commit.
    let known = gateway
        .plane
        .reader()
        .with(move |database| database.read(|tables| tables.admit(Kind::Enrolment, &token.to_string())));
    known.await.map_err(failed)?.map_err(refuse)?;
    if !proof.is_current(job::unix_millis() / 1000) {
        return Err(refuse(LoginRefusal::Clock));
    }
    let enrolled = gateway
        .plane
        .writer()
        .with(move |database| database.write(|tables| tables.enrol(&agent, token, key)));
    enrolled.await.map_err(failed)?.map_err(refuse)?;
    tracing::info!(agent = proof.agent, %key, "enrolled");
    Ok(StatusCode::NO_CONTENT)
}

fn refuse(what: &str, refusal: LoginRefusal) -> Problem {
    tracing::info!(why = refusal.as_str(), "{what} refused");
    Problem::bad_login(refusal)
}

fn failed(error: Error) -> Problem {
    tracing::error!(error = ?error.to_string(), "cannot check a login");
    Problem::internal()
}
