//! Connections. One here only names a connection that an agent runs, and holds no credential.

use std::collections::BTreeMap;

use http::StatusCode;
use jiff::Timestamp;
use legate_protocol::{Code, Outcome};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::check_quota;
use crate::api::operation::{Created, Json, Nothing};
use crate::api::paging::{Page, Paging};
use crate::api::{Context, Problem};
use crate::names::Name;
use crate::service::{calls, offers};
use crate::store::{
    Action, Approval, Connection, Exposure, Grant, Monitor, Offer, Order, Owned, Record, Use, UseKind,
};
use crate::{Proposal, Refusal, Request, limits};

/// How far back a connection's last call is looked for, among its changes.
const RECENT_LINES: u32 = 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::api) struct NewConnection {
    /// The start of its tools' names.
    name: Name,
    agent: String,
    /// The name of its file on the agent, if that is another.
    name_on_agent: Option<Name>,
    /// What to propose, passed on unread. Leave it out for a connection that the agent's admin writes.
    terms: Option<Map<String, Value>>,
    #[serde(default)]
    exposure: Exposure,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Connection")]
pub(in crate::api) struct View {
    id: String,
    name: String,
    agent: String,
    name_on_agent: String,
    status: Approval,
    /// The digest of a proposal that waits for the agent's admin.
    pending: Option<String>,
    paused: bool,
    health: Health,
    last_used_at: Option<Timestamp>,
    exposure: Exposure,
    protocol: Option<String>,
    devices: Vec<String>,
    /// Left out of a list.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    actions: Option<Vec<Action>>,
    created_at: Timestamp,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Health {
    /// No instance of its agent is linked.
    Offline,
    /// Nothing has called it lately.
    Unknown,
    Ok,
    /// Its last call could not reach the target, had its credential refused, or got a 5xx.
    Failing,
}

fn view(connection: Connection, cx: &Context, owned: &Owned<'_>) -> Result<View, Problem> {
    let recent =
        owned.page::<Use>(&[("connection", Some(&connection.id))], Order::NewestFirst, None, RECENT_LINES)?;
    let faults = [
        Code::SecretUnavailable,
        Code::AuthFailed,
        Code::PinMismatch,
        Code::TlsFailed,
        Code::FetchFailed,
        Code::Timeout,
        Code::NetworkBlocked,
    ];
    // A caller's own mistake says nothing of the connection.
    let health = |line: &Use| match line.status {
        Some(401 | 500..) => Some(Health::Failing),
        Some(_) => Some(Health::Ok),
        None => faults.iter().any(|code| code.as_str() == line.outcome).then_some(Health::Failing),
    };
    let Connection { id, name, agent, name_on_agent, exposure, paused, created_at, offer, .. } = connection;
    Ok(View {
        health: if cx.service.plane.instances_of(&agent).is_empty() {
            Health::Offline
        } else {
            recent.iter().find_map(health).unwrap_or(Health::Unknown)
        },
        last_used_at: recent.iter().find(|line| line.kind != UseKind::Change).map(|line| line.at),
        status: offer.status,
        pending: offer.pending,
        protocol: offer.protocol,
        devices: offer.devices.into_iter().map(|device| device.name).collect(),
        actions: Some(offer.actions),
        id,
        name,
        agent,
        name_on_agent,
        paused,
        exposure,
        created_at,
    })
}

pub(in crate::api) async fn list(cx: Context, paging: Paging) -> Result<Json<Page<View>>, Problem> {
    let own = cx.clone();
    let brief =
        move |connection, owned: &Owned<'_>| Ok(View { actions: None, ..view(connection, &own, owned)? });
    cx.read(move |owned| {
        paging.records(&[], Order::OldestFirst, owned)?.try_map(|connection| brief(connection, owned))
    })
    .await
    .map(Json)
}

pub(in crate::api) async fn show(cx: Context, _: Nothing) -> Result<Json<View>, Problem> {
    load(&cx, cx.id(0).into()).await.map(Json)
}

async fn load(cx: &Context, id: String) -> Result<View, Problem> {
    let own = cx.clone();
    cx.read(move |owned| view(Context::must_have(&id, owned)?, &own, owned)).await
}

pub(in crate::api) async fn create(cx: Context, new: NewConnection) -> Result<Created<View>, Problem> {
    let (agent, id) = (cx.agent(&new.agent).await?, cx.new_id(Connection::PREFIX));
    let mut connection = Connection {
        id: id.clone(),
        name_on_agent: new.name_on_agent.as_ref().unwrap_or(&new.name).0.clone(),
        name: new.name.0,
        agent: new.agent,
        terms: new.terms,
        exposure: new.exposure,
        paused: false,
        created_at: Timestamp::now(),
        offer: Offer::default(),
    };
    let draft = connection.clone();
    if cx.read(move |owned| is_new(&draft, owned)).await? {
        // The agent refuses terms that hold a credential, so none is stored before it has seen them.
        if let Some(terms) = &connection.terms {
            let answers = cx
                .service
                .plane
                .propose(&connection.agent, &connection.name_on_agent, json!(terms).to_string().as_bytes())
                .await?;
            (connection.offer.status, connection.offer.pending) = accepted(&answers)?;
        }
        let line = cx.history_line(UseKind::Change, &id, "create");
        let save = move |owned: &Owned<'_>| {
            is_new(&connection, owned)?;
            owned.put(&connection)?;
            Ok(owned.put(&line)?)
        };
        cx.write(save).await?;
    }
    offers::follow(&cx.service, &agent).await?;
    load(&cx, id).await.map(Created)
}

/// It is not if an earlier try of this request has made it.
fn is_new(connection: &Connection, owned: &Owned<'_>) -> Result<bool, Problem> {
    if owned.get::<Connection>(&connection.id)?.is_some() {
        return Ok(false);
    }
    let mut neighbours = owned.find::<Connection>("agent", &connection.agent)?.into_iter();
    if !owned.find::<Connection>("name", &connection.name)?.is_empty()
        || neighbours.any(|other| other.name_on_agent == connection.name_on_agent)
    {
        let cause = "A connection has that name, here or on that agent.";
        return Err(Problem::new(
            StatusCode::CONFLICT,
            "name_taken",
            cause,
            "Choose another, or delete that one.",
        ));
    }
    check_quota::<Connection>(limits::ACCOUNT_CONNECTIONS, owned).map(|()| true)
}

fn accepted(answers: &[Proposal]) -> Result<(Approval, Option<String>), Problem> {
    let first = &answers.first().ok_or(Refusal::Unanswered)?.answer;
    let cause = match offers::approval_of(answers) {
        Approval::Approved => return Ok((Approval::Approved, None)),
        Approval::Pending => return Ok((Approval::Pending, first.digest.clone())),
        Approval::Rejected => "its admin has rejected these very terms".into(),
        Approval::Revoked => "its admin has revoked that name".into(),
        _ if first.error.as_ref().is_some_and(|error| error.code == Code::Busy) => {
            return Err(Problem::too_fast());
        }
        _ => format!("{:.400}", first.detail.as_deref().unwrap_or("it gave no reason")),
    };
    let remedy = "Correct the terms or the name, or ask the agent's admin.";
    Err(Problem::new(
        StatusCode::UNPROCESSABLE_ENTITY,
        "proposal_refused",
        format!("The agent did not take the proposal: {cause}."),
        remedy,
    ))
}

pub(in crate::api) async fn delete(cx: Context, _: Nothing) -> Result<(), Problem> {
    let remove = |connection: Connection, cx: &Context, owned: &Owned<'_>| {
        owned
            .find::<Grant>("connection", &connection.id)?
            .iter()
            .try_for_each(|grant| owned.remove(grant))?;
        owned
            .find::<Monitor>("connection", &connection.id)?
            .iter()
            .try_for_each(|monitor| owned.remove(monitor))?;
        owned.remove(&connection)?;
        Ok(owned.put(&cx.history_line(UseKind::Change, &connection.id, "delete"))?)
    };
    cx.change(remove).await?;
    cx.service.calls.cancel(|grant| grant.connection == cx.id(0));
    Ok(())
}

pub(in crate::api) async fn pause(cx: Context, _: Nothing) -> Result<Json<View>, Problem> {
    let view = set_paused(&cx, true).await?;
    cx.service.calls.cancel(|grant| grant.connection == cx.id(0));
    Ok(view)
}

pub(in crate::api) async fn resume(cx: Context, _: Nothing) -> Result<Json<View>, Problem> {
    set_paused(&cx, false).await
}

async fn set_paused(cx: &Context, paused: bool) -> Result<Json<View>, Problem> {
    let set = move |connection: Connection, cx: &Context, owned: &Owned<'_>| {
        let connection = Connection { paused, ..connection };
        owned.put(&connection)?;
        owned.put(&cx.history_line(
            UseKind::Change,
            &connection.id,
            if paused { "pause" } else { "resume" },
        ))?;
        view(connection, cx, owned).map(Json)
    };
    cx.change(set).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::api) struct NewTest {
    /// Of a connection that has several.
    device: Option<String>,
}

/// How a test call went. It holds nothing of the answer.
#[derive(Serialize, JsonSchema)]
pub(in crate::api) struct Tested {
    ok: bool,
    status: Option<u16>,
    error: Option<legate_protocol::Failure>,
}

pub(in crate::api) async fn test(cx: Context, NewTest { device }: NewTest) -> Result<Json<Tested>, Problem> {
    let connection: Connection = cx.named().await?;
    calls::check_usable(&connection)?;
    let no_test = || {
        Problem::new(
            StatusCode::CONFLICT,
            "no_test",
            "The connection has no `test`.",
            "Propose one, or have the agent's admin add it.",
        )
    };
    let test = connection.offer.test.clone().ok_or_else(no_test)?;
    let action = connection.offer.action(&test).map(|action| action.name.clone());
    let line = cx.history_line(UseKind::Test, &connection.id, action.as_deref().unwrap_or("test"));
    let request = Request {
        action,
        is_read: true,
        connection: Some(connection.name_on_agent.clone()),
        device,
        consumer: cx.consumer.clone(),
        ..Request::new(test)
    };
    let reply = calls::read(&cx, &connection, request, line).await?;
    #[derive(Default, Deserialize)]
    struct Said {
        ok: Option<bool>,
        verdict: Option<String>,
        #[serde(rename = "isError")]
        is_error: Option<bool>,
    }
    // Some APIs, checks and MCP tools say no with status 200.
    let said: Said = serde_json::from_slice(&reply.body).unwrap_or_default();
    let says_no =
        said.ok == Some(false) || said.is_error == Some(true) || said.verdict.as_deref() == Some("fail");
    Ok(Json(match reply.outcome {
        Outcome::Answered { http, .. } => Tested {
            ok: (200..300).contains(&http.status) && !says_no,
            status: Some(http.status),
            error: None,
        },
        Outcome::Failed { error } => Tested { ok: false, status: None, error: Some(error) },
    }))
}

#[derive(Serialize, JsonSchema)]
pub(in crate::api) struct Export {
    version: u32,
    /// It is empty for a connection that the agent's admin wrote.
    connections: BTreeMap<String, Map<String, Value>>,
}

pub(in crate::api) async fn export(cx: Context, _: Nothing) -> Result<Json<Export>, Problem> {
    let Connection { name_on_agent, terms, .. } = cx.named().await?;
    Ok(Json(Export {
        version: 1,
        connections: terms.map(|terms| (name_on_agent, terms)).into_iter().collect(),
    }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::api) struct Filtered {
    /// Only those of the connection with this id.
    connection: Option<String>,
    /// Only those of this consumer.
    consumer: Option<String>,
    /// The `next` of the page before.
    after: Option<String>,
    #[schemars(range(min = 1, max = 500))]
    limit: Option<u32>,
}

impl Filtered {
    pub(super) fn page<R: Record>(self, order: Order, owned: &Owned<'_>) -> Result<Json<Page<R>>, Problem> {
        let filters = [("connection", self.connection.as_deref()), ("consumer", self.consumer.as_deref())];
        Paging { after: self.after, limit: self.limit }.records(&filters, order, owned).map(Json)
    }
}

pub(in crate::api) async fn history(cx: Context, query: Filtered) -> Result<Json<Page<Use>>, Problem> {
    cx.read(move |owned| query.page(Order::NewestFirst, owned)).await
}
