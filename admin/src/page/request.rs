//! A request that has passed the guard, with the helpers that views use to respond.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Context;
use http::{Method, StatusCode};
use legate_authoring::is_read_only;
use legate_daemon::{AdminRequest, RequestError, Status, send_request};
use legate_policy::parse::is_name;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use url::form_urlencoded;

use super::Page;
use super::form::{Fields, Upload};
use super::guard::Admitted;
use super::reply::Reply;
use super::session::{Notice, Session, Severity};
use crate::{Catalog, Directories};

/// This timeout keeps the page working when the agent hangs.
const AGENT_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_NOTICES: usize = 64;

pub(super) fn link<'a>(route: &str, query: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let query = query.into_iter().filter(|(_, value)| !value.is_empty());
    format!("{route}?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish())
}

pub(super) struct PageRequest {
    pub(super) page: Arc<Page>,
    pub(super) session: Arc<Session>,
    pub(super) method: Method,
    pub(super) route: String,
    pub(super) fields: Fields,
    pub(super) is_poll: bool,
    notices: Mutex<Vec<Notice>>,
    /// The digest of the policy that this page shows, if it shows a policy.
    digest: OnceLock<String>,
    status: OnceCell<Result<Status, RequestError>>,
}

impl PageRequest {
    pub(super) fn new(page: Arc<Page>, admitted: Admitted, method: Method, fields: Fields) -> Self {
        let Admitted { session, route, is_poll } = admitted;
        Self {
            page,
            session,
            method,
            route,
            fields,
            is_poll,
            notices: Mutex::default(),
            digest: OnceLock::new(),
            status: OnceCell::new(),
        }
    }

    pub(super) fn directories(&self) -> &Directories {
        &self.page.directories
    }

    pub(super) fn catalog(&self) -> anyhow::Result<Arc<Catalog>> {
        self.page.catalog().inspect(|catalog| drop(self.digest.set(catalog.policy.digest())))
    }

    /// Returns the status of the running agent, or the reason why there is no status.
    pub(super) async fn status(&self) -> Result<&Status, &RequestError> {
        let folder = &self.directories().state_dir;
        let fetch = async || {
            let response =
                tokio::time::timeout(AGENT_TIMEOUT, send_request(folder, &AdminRequest::Status)).await;
            response.unwrap_or_else(|_| Err(RequestError::Hung(folder.clone())))
        };
        self.status.get_or_init(fetch).await.as_ref()
    }

    /// Whether this request submits a form. Values in a link could have been written by someone else.
    pub(super) fn is_post(&self) -> bool {
        self.method == Method::POST
    }

    /// Returns the file that came with this form or with an earlier step of it, and the id for the next step's
    /// field `upload`.
    pub(super) fn upload(&self) -> anyhow::Result<Option<(String, Upload)>> {
        let uploads = &self.session.uploads;
        if let Some(file) = &self.fields.file {
            return Ok(Some((uploads.add(file.clone(), file.bytes.len()), file.clone())));
        }
        let earlier = |id: &str| {
            uploads
                .get(id)
                .map(|file| (id.to_owned(), file))
                .context("the file is no longer here; choose it again")
        };
        self.fields.given("upload").map(earlier).transpose()
    }

    /// Returns a link to `route` with this request's fields, but with one field changed.
    pub(super) fn link_with(&self, route: &str, name: &str, value: &str) -> String {
        link(route, self.fields.iter().filter(|(key, _)| *key != name).chain([(name, value)]))
    }

    /// Adds a message to the top of the next page.
    pub(super) fn add_notice(&self, tone: Severity, text: impl ToString) {
        let mut notices = self.notices.lock();
        if notices.len() < MAX_NOTICES {
            notices.push(Notice { tone, text: text.to_string() });
        }
    }

    pub(super) fn take_notices(&self) -> Vec<Notice> {
        std::mem::take(&mut self.notices.lock())
    }

    /// Redirects the browser to `route`, which shows the message.
    pub(super) fn done(
        &self,
        route: impl Into<String>,
        tone: Severity,
        message: impl ToString,
    ) -> anyhow::Result<Reply> {
        self.add_notice(tone, message);
        if !self.is_post() {
            self.session.set_notices(self.take_notices());
        }
        Ok(Reply::SeeOther(route.into()))
    }

    /// Shows a page. After a form, the page is kept in the session, and the browser is redirected to it.
    pub(super) async fn show(&self, template: &'static str, mut context: Value) -> anyhow::Result<Reply> {
        context["notices"] = json!(self.take_notices());
        context["policy_digest"] = json!(self.digest.get());
        if !self.is_post() {
            return self.render(template, context).await;
        }
        let bytes = context.to_string().len();
        Ok(Reply::SeeOther(link(
            "result",
            [("id", &*self.session.results.add((template, context).into(), bytes))],
        )))
    }

    /// Shows a page that [`Self::show`] has kept.
    pub(super) async fn show_result(&self) -> anyhow::Result<Reply> {
        let Some(kept) = self.session.results.get(self.fields.get("id")) else {
            return self.done(
                "overview",
                Severity::Warn,
                "That page is no longer kept. Start that step again.",
            );
        };
        let (template, mut context) = (*kept).clone();
        (context["result_id"], context["policy_digest"]) = (self.fields.get("id").into(), Value::Null);
        self.render(template, context).await
    }

    async fn render(&self, template: &str, mut context: Value) -> anyhow::Result<Reply> {
        let after_form = if self.is_poll { Vec::new() } else { self.session.take_notices() };
        let (status, config) = (self.status().await, self.directories().config());
        let absence = status.err().map(|error| match error {
            RequestError::NotRunning(_) => "No agent is running",
            RequestError::Hung(_) | RequestError::Unanswered(..) => "The agent does not respond",
            _ => "The agent cannot be asked",
        });
        let (status, connection) =
            (status.ok(), context["name"].as_str().filter(|name| is_name(name)).unwrap_or("new"));
        context["frame"] = json!({
            "notices": after_form,
            "is_not_in_force": status.zip(context["policy_digest"].as_str()).is_some_and(|(status, shown)| status.policy.digest != shown),
            "read_only": { "allowlist": is_read_only(&config.allowlist_file()), "connections": is_read_only(&config.connection_file(connection)) },
            "agent": status.map(|status| &status.agent), "absence": absence,
            "is_linked": status.is_some_and(|status| status.link.connected),
            "is_paused": status.is_some_and(|status| status.paused),
            "waiting": status.map_or(0, |status| status.jobs.waiting),
            "release": env!("CARGO_PKG_VERSION"),
        });
        context["csrf"] =
            json!({ "token": self.session.csrf.reveal(), "serial": self.session.submissions.count() });
        let code = if context["error"].is_null() { StatusCode::OK } else { StatusCode::UNPROCESSABLE_ENTITY };
        Ok(Reply::Html(code, self.page.templates.get_template(template)?.render(context)?))
    }
}
