//! A request that has passed the guard, with the helpers that views use to respond.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::{Method, StatusCode};
use legate_daemon::{AdminRequest, Status, send_request};
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use url::form_urlencoded;

use super::Page;
use super::guard::Admitted;
use super::reply::Reply;
use super::session::{Session, Severity};
use crate::{Catalog, Directories};

/// This timeout keeps the page working when the agent hangs.
const AGENT_TIMEOUT: Duration = Duration::from_secs(3);

/// The fields of a query string or a form.
pub(super) struct Fields(Vec<(String, String)>);

impl Fields {
    pub(super) fn parse(encoded: &[u8]) -> Self {
        Self(form_urlencoded::parse(encoded).into_owned().collect())
    }

    /// Returns the trimmed value of a field, or an empty string if the field is missing.
    pub(super) fn get(&self, name: &str) -> &str {
        self.iter().find(|(key, _)| *key == name).map_or("", |(_, value)| value)
    }

    pub(super) fn given(&self, name: &str) -> Option<&str> {
        Some(self.get(name)).filter(|value| !value.is_empty())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.trim()))
    }

    /// Returns the named fields as JSON, to fill a form in again.
    pub(super) fn echo(&self, names: &[&str]) -> Value {
        names.iter().map(|name| (*name, self.get(name))).collect()
    }
}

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
    is_poll: bool,
    /// The digest of the policy that this page shows, if it shows a policy.
    digest: OnceLock<String>,
    status: OnceCell<Result<Status, String>>,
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
    pub(super) async fn status(&self) -> Result<&Status, &String> {
        let fetch = async || match tokio::time::timeout(
            AGENT_TIMEOUT,
            send_request(&self.directories().state_dir, &AdminRequest::Status),
        )
        .await
        {
            Ok(response) => response.map_err(|error| error.to_string()),
            Err(_) => Err("the agent does not respond; see its log".into()),
        };
        self.status.get_or_init(fetch).await.as_ref()
    }

    /// Returns a link to `route` with this request's fields, but with one field changed.
    pub(super) fn link_with(&self, route: &str, name: &str, value: &str) -> String {
        link(route, self.fields.iter().filter(|(key, _)| *key != name).chain([(name, value)]))
    }

    /// Ends a POST. The browser is redirected to `route`, which shows the message.
    pub(super) fn done(
        &self,
        route: impl Into<String>,
        tone: Severity,
        message: impl ToString,
    ) -> anyhow::Result<Reply> {
        self.session.add_notice(tone, message);
        Ok(Reply::SeeOther(route.into()))
    }

    pub(super) async fn show(&self, template: &str, mut context: Value) -> anyhow::Result<Reply> {
        let status = self.status().await.ok();
        let notices = if self.is_poll { Vec::new() } else { self.session.take_notices() };
        context["csrf"] = self.session.csrf.reveal().into();
        context["frame"] = json!({
            "notices": notices,
            "is_not_in_force": status.zip(self.digest.get()).is_some_and(|(status, shown)| status.policy.digest != *shown),
            "agent": status.map(|status| &status.agent),
            "is_linked": status.is_some_and(|status| status.link.connected),
            "is_paused": status.is_some_and(|status| status.paused),
            "waiting": status.map_or(0, |status| status.jobs.waiting),
            "release": env!("CARGO_PKG_VERSION"),
        });
        let code = if context["error"].is_null() { StatusCode::OK } else { StatusCode::UNPROCESSABLE_ENTITY };
        Ok(Reply::Html(code, self.page.templates.get_template(template)?.render(context)?))
    }
}
