//! Agents, and the relay: jobs, proposals and signatures that are passed on as they are.

use legate_protocol::{JobId, Release, Released};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::api::job_json::JobJson;
use crate::api::operation::{Json, Nothing};
use crate::api::paging::{Page, Paging};
use crate::api::{Context, Problem};
use crate::{AgentRecord, AgentStatus, Inventory, Proposal, Refusal, Reply, WaitingWrite, WriteStatus};

/// What `legate confirms sign` printed.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::api) struct Signature {
    expires_at: u64,
    signature: String,
}

impl Signature {
    pub(super) fn for_job(self, id: JobId) -> Release {
        Release { id, expires_at: self.expires_at, signature: self.signature }
    }
}

/// The keys of a connection file that a proposal may hold. The agent judges them.
#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub(in crate::api) struct Terms(
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")] Box<RawValue>,
);

#[derive(Serialize, JsonSchema)]
pub(in crate::api) struct Inventories {
    instances: Vec<Inventory>,
}

#[derive(Serialize, JsonSchema)]
pub(in crate::api) struct Answers {
    answers: Vec<Proposal>,
}

#[derive(Serialize, JsonSchema)]
pub(in crate::api) struct Waiting {
    waiting: Vec<WaitingWrite>,
}

/// The path's agent, once it is known to be the account's.
async fn own_agent(cx: &Context) -> Result<&str, Problem> {
    cx.agent(cx.id(0)).await.map(|_| cx.id(0))
}

pub(in crate::api) async fn list(cx: Context, paging: Paging) -> Result<Json<Page<AgentStatus>>, Problem> {
    let page = cx
        .read(move |owned| {
            paging
                .page(|after, count| Ok(owned.agents(after, count)?), |agent: &AgentRecord| agent.id.clone())
        })
        .await?;
    page.try_map(|record| Ok(cx.service.plane.status_of(record))).map(Json)
}

pub(in crate::api) async fn inventory(cx: Context, _: Nothing) -> Result<Json<Inventories>, Problem> {
    Ok(Json(Inventories { instances: cx.service.plane.inventories(own_agent(&cx).await?).await? }))
}

pub(in crate::api) async fn propose(cx: Context, terms: Terms) -> Result<Json<Answers>, Problem> {
    Ok(Json(Answers {
        answers: cx.service.plane.propose(own_agent(&cx).await?, cx.id(1), terms.0.get().as_bytes()).await?,
    }))
}

pub(in crate::api) async fn run_job(cx: Context, job: JobJson) -> Result<Reply, Problem> {
    let (agent, mut request) = (own_agent(&cx).await?, job.into_request(&cx.consumer)?);
    request.id = request.id.or_else(|| cx.seed.get()?.id("job").try_into().ok());
    Ok(cx.service.plane.run(agent, request).await?)
}

pub(in crate::api) async fn find_job(cx: Context, _: Nothing) -> Result<Json<WriteStatus>, Problem> {
    let (agent, id) =
        (own_agent(&cx).await?, cx.id(1).to_owned().try_into().map_err(|_| Problem::no_record())?);
    cx.service.plane.find(agent, &id).await?.map(Json).ok_or_else(Problem::no_record)
}

pub(in crate::api) async fn waiting(cx: Context, _: Nothing) -> Result<Json<Waiting>, Problem> {
    Ok(Json(Waiting { waiting: cx.service.plane.waiting(own_agent(&cx).await?).await? }))
}

pub(in crate::api) async fn release(cx: Context, signature: Signature) -> Result<Json<Released>, Problem> {
    let (agent, id) =
        (own_agent(&cx).await?, cx.id(1).to_owned().try_into().map_err(|_| Refusal::NotWaiting)?);
    Ok(Json(cx.service.plane.release(agent, signature.for_job(id)).await?))
}
