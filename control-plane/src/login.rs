//! Who is at the door: a static token, a JWT by an enrolled key, or an enrolment (LEGATE-SEC-016).

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::State;
use http::{HeaderMap, StatusCode};
use legate_protocol::{LoginRefusal, Proof, Purpose};
use parking_lot::Mutex;

use crate::agent_id::AgentId;
use crate::api::Problem;
use crate::link::Gateway;
use crate::store::{Kind, LoginId};
use crate::token::{self, TokenHash};
use crate::{Error, job, limits};

/// The JWTs that have opened a link, with the time until which each could be shown again.
#[derive(Clone, Default)]
pub(crate) struct SpentProofs(Arc<Mutex<HashMap<LoginId, HashMap<String, u64>>>>);

impl SpentProofs {
    fn spend(&self, login: LoginId, proof: &Proof, now: u64) -> Result<(), Problem> {
        let mut all = self.0.lock();
        let spent = all.entry(login).or_default();
        spent.retain(|_, good_until| *good_until >= now);
        if spent.len() >= limits::RECENT_LOGINS {
            return Err(Problem::too_many_links());
        }
        match spent.insert(proof.id.clone(), proof.good_until()) {
            Some(_) => Err(refuse("link", LoginRefusal::Used)),
            None => Ok(()),
        }
    }
}

/// The agent and the login that a request for a link shows.
pub(crate) async fn authenticate(
    gateway: &Gateway,
    headers: &HeaderMap,
) -> Result<(AgentId, LoginId), Problem> {
    let bearer = token::bearer(headers).unwrap_or_default();
    let proof = Proof::open(bearer).filter(|proof| proof.purpose == Purpose::Link);
    let (kind, value) = match &proof {
        Some(proof) => (Kind::Key, proof.signer.to_string()),
        None => (Kind::Token, TokenHash::of(bearer).to_text()),
    };
    let found =
        gateway.plane.reader().with(move |database| database.read(|tables| tables.admit(kind, &value)));
    let (agent, login) = found.await.map_err(failed)?.map_err(|refusal| refuse("link", refusal))?;
    let now = job::unix_millis() / 1000;
    match proof {
        Some(proof) if proof.agent != agent.as_str() => return Err(refuse("link", LoginRefusal::Unknown)),
        Some(proof) if !proof.is_current(now) => return Err(refuse("link", LoginRefusal::Clock)),
        Some(proof) => gateway.spent_proofs.spend(login, &proof, now)?,
        None => {}
    }
    Ok((agent, login))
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
