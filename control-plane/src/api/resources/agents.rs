//! Routes for agents, including the ones that relay jobs, proposals and signatures unchanged.

use legate_protocol::{ApproverSignature, JobId, SignatureOutcome};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::api::job_json::JobJson;
use crate::api::operation::{Json, NoInput};
use crate::api::paging::{Page, Paging};
use crate::api::{Context, Problem};
use crate::fleet::{Inventory, WaitingWrite};
use crate::job::{Refusal, Reply, WriteStatus};
use crate::plane::{AgentStatus, Proposal};
use crate::store::AgentInfo;

/// An approver's signature, as `legate confirms sign` prints it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::api) struct Signature {
    /// When the signature expires, in Unix milliseconds.
    expires_at: u64,
    /// The approver's SSH signature.
    signature: String,
}

impl Signature {
    pub(super) fn for_job(self, id: JobId) -> ApproverSignature {
        ApproverSignature { id, expires_at: self.expires_at, signature: self.signature }
    }
}

/// The terms of a proposal, which are keys of a connection file. The agent validates them.
#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub(in crate::api) struct Terms(
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")] Box<RawValue>,
);

#[derive(Serialize, JsonSchema)]
pub(in crate::api) struct Inventories {
    /// One entry for each linked instance.
    instances: Vec<Inventory>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Answers")]
pub(in crate::api) struct ProposalResponses {
    /// One entry for each instance that responded in time.
    #[serde(rename = "answers")]
    responses: Vec<Proposal>,
}

#[derive(Serialize, JsonSchema)]
pub(in crate::api) struct Waiting {
    /// The writes that wait for approval, oldest first.
    waiting: Vec<WaitingWrite>,
}

/// Returns the agent id in the path, after checking that the agent belongs to the caller's account.
async fn own_agent(cx: &Context) -> Result<&str, Problem> {
    let id = cx.path_param(0);
    cx.agent(id).await?;
    Ok(id)
}

pub(in crate::api) async fn list(cx: Context, paging: Paging) -> Result<Json<Page<AgentStatus>>, Problem> {
    let page = cx
        .read(move |db| {
            paging.page(|after, count| Ok(db.agents(after, count)?), |agent: &AgentInfo| agent.id.clone())
        })
        .await?;
    page.try_map(|record| Ok(cx.service.plane.status_of(record))).map(Json)
}

pub(in crate::api) async fn inventory(cx: Context, _: NoInput) -> Result<Json<Inventories>, Problem> {
    Ok(Json(Inventories { instances: cx.service.plane.inventories(own_agent(&cx).await?).await? }))
}

pub(in crate::api) async fn propose(cx: Context, terms: Terms) -> Result<Json<ProposalResponses>, Problem> {
    Ok(Json(ProposalResponses {
        responses: cx
            .service
            .plane
            .propose(own_agent(&cx).await?, cx.path_param(1), terms.0.get().as_bytes())
            .await?,
    }))
}

pub(in crate::api) async fn run_job(cx: Context, job: JobJson) -> Result<Reply, Problem> {
    let (agent, mut request) = (own_agent(&cx).await?, job.into_request(&cx.consumer)?);
    request.id = request.id.or_else(|| cx.seed.get()?.id("job").try_into().ok());
    Ok(cx.service.plane.run(agent, request).await?)
}

pub(in crate::api) async fn find_job(cx: Context, _: NoInput) -> Result<Json<WriteStatus>, Problem> {
    let (agent, id) =
        (own_agent(&cx).await?, cx.path_param(1).to_owned().try_into().map_err(|_| Problem::unknown_job())?);
    cx.service.plane.find(agent, &id).await?.map(Json).ok_or_else(Problem::unknown_job)
}

pub(in crate::api) async fn waiting(cx: Context, _: NoInput) -> Result<Json<Waiting>, Problem> {
    Ok(Json(Waiting { waiting: cx.service.plane.waiting(own_agent(&cx).await?).await? }))
}

pub(in crate::api) async fn release(
    cx: Context,
    signature: Signature,
) -> Result<Json<SignatureOutcome>, Problem> {
    let (agent, id) =
        (own_agent(&cx).await?, cx.path_param(1).to_owned().try_into().map_err(|_| Refusal::NotWaiting)?);
    Ok(Json(cx.service.plane.forward_signature(agent, signature.for_job(id)).await?))
}
