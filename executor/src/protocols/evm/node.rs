//! One node, as one job asks it. It passes the gates by itself, and each new socket must name the right chain.

use std::net::IpAddr;
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use legate_allowlist::Method;
use legate_policy::{Evm, Node};
use legate_protocol::{Code, Lease};
use legate_state::JobFacts;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::quantity;
use crate::context::JobContext;
use crate::deadline::Deadline;
use crate::gates;
use crate::gates::Greeting;
use crate::gates::WithinLimits;
use crate::protocols::bounded_vec::BoundedVec;
use crate::protocols::target_session::unusable;
use crate::protocols::{TargetSession, garbled};
use crate::refusal::Refusal;
use crate::resources::Resources;
use legate_redact::Redactor;

const PATIENCE: Duration = Duration::from_secs(10);
/// More than any batch that is sent.
const MOST_MESSAGES: usize = 128;

#[derive(Clone, Deserialize)]
pub(super) struct Call {
    pub(super) method: String,
    #[serde(default)]
    pub(super) params: Vec<Value>,
}

impl Call {
    pub(super) fn new(method: &str, params: impl Into<Vec<Value>>) -> Self {
        Self { method: method.into(), params: params.into() }
    }

    /// `block` is a tag or a number.
    pub(super) fn header(block: &str) -> Self {
        Self::new("eth_getBlockByNumber", [block.into(), false.into()])
    }
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Response {
    Result(Box<RawValue>),
    Error(Box<RawValue>),
}

/// Nodes agree on a block only if all of this is equal, so no one node can choose the block's time.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Header {
    pub(super) number: u64,
    pub(super) hash: String,
    /// In Unix seconds.
    pub(super) timestamp: u64,
}

impl Header {
    /// By this machine's clock. It is zero for a block that is dated ahead of that.
    pub(super) fn age_seconds(&self) -> u64 {
        now_seconds().saturating_sub(self.timestamp)
    }

    /// A block that is dated far ahead is not recent: this machine's clock is wrong, so the age is unknown.
    pub(super) fn is_recent(&self, evm: &Evm) -> bool {
        now_seconds().abs_diff(self.timestamp) <= evm.max_age.0.as_secs()
    }
}

fn now_seconds() -> u64 {
    jiff::Timestamp::now().as_second().try_into().unwrap_or(0)
}

impl Response {
    pub(super) fn is_null(&self) -> bool {
        matches!(self, Self::Result(result) if result.get() == "null")
    }

    /// For results that are small, or of which little is wanted.
    pub(super) fn read<T: serde::de::DeserializeOwned>(&self) -> Option<T> {
        if let Self::Result(result) = self { serde_json::from_str(result.get()).ok() } else { None }
    }

    pub(super) fn header(&self) -> Option<Header> {
        #[derive(Deserialize)]
        struct Block {
            number: String,
            hash: String,
            timestamp: String,
        }
        let Block { number, hash, timestamp } = self.read()?;
        let is_hash =
            hash.len() == 66 && hash.strip_prefix("0x")?.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_hash.then_some(Header {
            number: quantity(&number.into())?,
            hash: hash.to_lowercase(),
            timestamp: quantity(&timestamp.into())?,
        })
    }
}

#[derive(Deserialize)]
struct Message {
    id: Option<usize>,
    #[serde(default, deserialize_with = "even_null")]
    result: Option<Box<RawValue>>,
    error: Option<Box<RawValue>>,
}

fn even_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Box<RawValue>>, D::Error> {
    Box::deserialize(deserializer).map(Some)
}

pub(super) struct NodeClient<'a, 'j> {
    pub(super) node: &'a Node,
    /// Once it has one, it is asked no more.
    pub(super) failure: Option<Refusal>,
    /// It was last asked something that it has not answered.
    is_awaited: bool,
    chain_id: u64,
    job: &'j WithinLimits<'a>,
    resources: &'a Resources,
    target: Option<TargetSession<'a>>,
    context: JobContext<'j>,
    pub(super) memory: Lease,
}

impl<'a, 'j> NodeClient<'a, 'j> {
    pub(super) fn new(
        node: &'a Node,
        evm: &Evm,
        job: &'j WithinLimits<'a>,
        resources: &'a Resources,
        deadline: &'j Deadline,
        memory: Lease,
    ) -> Self {
        Self {
            node,
            failure: None,
            is_awaited: false,
            chain_id: evm.chain_id,
            job,
            resources,
            target: None,
            context: JobContext::new(&job.call.job, deadline, None),
            memory,
        }
    }

    /// Where its socket led, unless only a proxy knows.
    pub(super) fn socket(&self) -> Option<(IpAddr, u16)> {
        Some((self.context.facts.address?, self.node.origin.port()))
    }

    /// One response for each call, or none and a `failure`.
    pub(super) async fn ask(&mut self, calls: &[Call]) -> Option<Vec<Response>> {
        if self.failure.is_some() {
            return None;
        }
        // Half of what is left, so that a silent node leaves time for the others.
        let patience = PATIENCE.min(self.context.deadline.left() / 2);
        let late = |_| Err(Refusal::plain(Code::Timeout, format!("it did not answer within {patience:.1?}")));
        self.is_awaited = true;
        let answered = tokio::time::timeout(patience, self.exchange(calls)).await.unwrap_or_else(late);
        self.is_awaited = false;
        answered.map_err(|refusal| self.failure = Some(refusal)).ok()
    }

    async fn exchange(&mut self, calls: &[Call]) -> Result<Vec<Response>, Refusal> {
        let target = match &mut self.target {
            Some(target) => target,
            None => {
                let target = self.open().await?;
                self.target.insert(target)
            }
        };
        let outgoing = target.compose(Method::Post, HeaderMap::new(), encode(calls), Some(self.node))?;
        let head = target.send(&outgoing, false, &mut self.context).await?;
        let (status, limit) = (head.response.status(), target.job.connection.max_response_bytes);
        if status == StatusCode::UNAUTHORIZED {
            return Err(target.refused());
        }
        let responses = decode(&target.read(head, limit).await?, calls.len());
        responses.filter(|_| status.is_success()).ok_or_else(|| unusable(status))
    }

    async fn open(&mut self) -> Result<TargetSession<'a>, Refusal> {
        let (job, facts, resources) = (self.job, &mut self.context.facts, self.resources);
        let job =
            gates::check_request(job.aimed_at(&self.node.url), job.policy, &resources.services.pins, facts)?;
        let mut target =
            TargetSession::open(job, resources, &mut self.context, self.memory.sibling()).await?;

        let outgoing = target.compose(
            Method::Post,
            HeaderMap::new(),
            encode(&[Call::new("eth_chainId", [])]),
            Some(self.node),
        )?;
        let (wanted, stores, connection) =
            (self.chain_id, resources.services.stores.clone(), self.job.connection.clone());
        let accept = move |status: StatusCode, body: &[u8]| match decode(body, 1)
            .and_then(|answers| quantity(&answers.first()?.read()?))
        {
            Some(chain) if chain == wanted => Ok(()),
            Some(chain) => Err(Refusal::new(
                Code::FetchFailed,
                "chain_id",
                format!("it is on chain {chain}, not {wanted}"),
            )),
            None => {
                if status == StatusCode::UNAUTHORIZED {
                    stores.rejected(&connection.credential.secrets);
                }
                Err(unusable(status))
            }
        };
        target.greeting = Some(Greeting { outgoing, accept: Box::new(accept) });
        Ok(target)
    }

    /// `redactor` learns all that its requests held.
    pub(super) fn teach(&self, redactor: &mut Redactor) {
        self.target.iter().for_each(|target| redactor.learn_from(&target.job.redactor));
    }

    /// Its facts, if it was asked.
    pub(super) fn end(self) -> Option<JobFacts> {
        let mut facts = self.context.facts;
        facts.sent = Some(self.context.sent);
        let unfailed = if self.is_awaited { Code::Cancelled.as_str() } else { "ok" };
        facts.outcome = Some(self.failure.as_ref().map_or(unfailed, |refusal| refusal.failure.code.as_str()));
        facts.reason = self.failure.and_then(|refusal| refusal.failure.reason().map(str::to_owned));
        facts.origin.is_some().then_some(facts)
    }
}

fn encode(calls: &[Call]) -> Vec<u8> {
    let request = |(id, call): (usize, &Call)| json!({ "jsonrpc": "2.0", "id": id, "method": call.method, "params": call.params });
    let mut requests: Vec<_> = calls.iter().enumerate().map(request).collect();
    if requests.len() == 1 { requests.swap_remove(0) } else { requests.into() }.to_string().into()
}

/// A batch may be answered in any order, but each call exactly once.
fn decode(body: &[u8], calls: usize) -> Option<Vec<Response>> {
    let mut messages: Vec<Message> = if calls == 1 {
        vec![serde_json::from_slice(body).ok()?]
    } else {
        serde_json::from_slice::<BoundedVec<_, MOST_MESSAGES>>(body).ok()?.0
    };
    messages.sort_by_key(|message| message.id);
    let response = |(id, message): (usize, Message)| {
        message
            .error
            .map(Response::Error)
            .or(message.result.map(Response::Result))
            .filter(|_| message.id == Some(id))
    };
    messages
        .into_iter()
        .enumerate()
        .map(response)
        .collect::<Option<Vec<_>>>()
        .filter(|responses| responses.len() == calls)
}

impl NodeClient<'_, '_> {
    /// For a node whose answer came, but is of no use.
    pub(super) fn dismiss(&mut self, why: &str) {
        self.failure = Some(garbled(why));
    }
}
