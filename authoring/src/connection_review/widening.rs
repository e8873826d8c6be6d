//! The part of a review that finds where a changed connection allows more than the approved one.

use std::fmt::Display;

use legate_allowlist::{Method, PathPattern};
use serde_json::Value;

use super::actions::{full_description, have_same_route, summary};
use super::classes::lowered_classes;
use super::groups::{Group, MAX_UNGROUPED, Named, group};
use super::{Review, destinations, list};
use legate_policy::{Action, Connection, DevicePattern, Period, Rate, Scope};

impl Review {
    /// Each key that allows more gets a confirmation of its own.
    pub(super) fn note_widening(&mut self, new: &Connection, old: &Connection) {
        for (key, statement) in wider_scope(new, old).into_iter().chain(looser_additions(new, old)) {
            if let Some(statement) = statement {
                self.confirm_widening(key, statement);
            }
        }
        // No proposal can change a filter, but it can move an action away from the path that the filter guards.
        let exposed = crate::filter_coverage::exposed_by(new, old).join("; ");
        if !exposed.is_empty() {
            self.confirm_widening("filter", format!("The filters may no longer hide {exposed}."));
        }
        let mut added = Vec::new();
        for (name, action) in &new.actions {
            // These confirmations already describe the action in full.
            let is_confirmed = ["read", "standing", "milder"]
                .iter()
                .any(|kind| self.confirmations.iter().any(|item| item.id == format!("{kind}:{name}")));
            // Where raw requests were taken, an action makes no request that a job could not make before.
            if is_confirmed || old.takes_raw_http {
                continue;
            }
            let statement = match old.actions.get(name) {
                Some(granted) if makes_the_same_requests(action, granted) => continue,
                Some(granted) => {
                    format!(
                        "`{name}` becomes a {}. It was a {}.",
                        full_description(action),
                        full_description(granted)
                    )
                }
                None => {
                    added.push((name, action));
                    continue;
                }
            };
            self.confirm_widening(&format!("actions.{name}"), statement);
        }
        self.confirm_added_actions(added);
    }

    fn confirm_added_actions(&mut self, added: Vec<Named<'_>>) {
        if added.len() <= MAX_UNGROUPED {
            return added.iter().for_each(|(name, action)| {
                let statement = format!(
                    "`{name}` is a new action: a {} ({}).",
                    full_description(action),
                    action.class.as_str()
                );
                self.confirm_widening(&format!("actions.{name}"), statement);
            });
        }
        for Group { prefix, actions } in group(added) {
            let each = actions.iter().map(|(name, action)| {
                format!("`{name}` ({}, {}{})", summary(action), action.class.as_str(), action.placement)
            });
            self.confirm_widening(
                &format!("actions{}", prefix.replace('/', ".")),
                format!("These actions are new: {}.", list(each)),
            );
        }
    }

    fn confirm_widening(&mut self, key: &str, statement: String) {
        let statement = self.confirm("widen", key, statement);
        self.warnings.push(statement);
    }
}

/// Returns each key of the connection's scope, with a statement if the key now allows more.
fn wider_scope(new: &Connection, old: &Connection) -> Vec<(&'static str, Option<String>)> {
    // Every field is named, so that a new one cannot be added without a decision here.
    let Connection {
        origins,
        devices,
        concurrency,
        consumers,
        scope: Scope { methods, paths },
        query_keys,
        response_headers,
        max_request_bytes,
        max_response_bytes,
        limit,
        expires,
        takes_raw_http,
        // Other parts of the review confirm these.
        request_headers: _,
        credential: _,
        actions: _,
        classify: _,
        // These allow nothing, or no proposal can change them.
        name: _,
        labels: _,
        provider: _,
        test: _,
        approved_proposal: _,
        terms_digest: _,
        tls: _,
        protocol: _,
        confirm: _,
        standing: _,
        deny_paths: _,
        max_stream_time: _,
        bytes_limit: _,
        filters: _,
        graphql: _,
        failures: _,
    } = new;
    let moved = || format!("Calls may go to {}. They went only to {}.", destinations(new), destinations(old));
    let has_device = |pattern: &DevicePattern| old.devices.iter().any(|granted| granted.covers(pattern));
    let (methods, old_methods) =
        (methods.as_deref().unwrap_or(&Method::ALL), old.scope.methods.as_deref().unwrap_or(&Method::ALL));
    let unseen = list(response_headers.iter().filter(|name| !old.response_headers.contains(name)));
    let lists = [
        ("consumers", grown(consumers.as_deref(), old.consumers.as_deref(), PartialEq::eq)),
        ("methods", grown(Some(methods), Some(old_methods), PartialEq::eq)),
        ("paths", grown(paths.as_deref(), old.paths(), PathPattern::covers)),
        ("query_keys", grown(query_keys.as_deref(), old.query_keys.as_deref(), PartialEq::eq)),
        ("max_request_bytes", raised(Some(max_request_bytes), Some(&old.max_request_bytes), PartialOrd::gt)),
        (
            "max_response_bytes",
            raised(Some(max_response_bytes), Some(&old.max_response_bytes), PartialOrd::gt),
        ),
        ("concurrency", raised(concurrency.as_ref(), old.concurrency.as_ref(), PartialOrd::gt)),
        ("limit", raised(limit.as_ref(), old.limit.as_ref(), allows_more_calls)),
        ("expires", raised(expires.as_ref(), old.expires.as_ref(), PartialOrd::gt)),
    ];
    let mut all = vec![
        ("origins", origins.iter().any(|origin| !old.origins.contains(origin)).then(moved)),
        ("classify", lowered_classes(new, old)),
        ("devices", (!devices.iter().all(has_device)).then(moved)),
        ("raw_http", (*takes_raw_http && !old.takes_raw_http).then(|| "It takes raw requests too.".into())),
        (
            "response_headers",
            (!unseen.is_empty()).then(|| format!("The platform also sees the response headers {unseen}.")),
        ),
    ];
    all.extend(lists.map(|(key, change)| (key, change.map(|change| format!("`{key}` {change}.")))));
    all
}

/// Compares the added headers, query values and fields. Such a value often selects a tenant, a user or an
/// operation, so a different value may reach further.
fn looser_additions(new: &Connection, old: &Connection) -> [(&'static str, Option<String>); 3] {
    let (new, old) = (&new.credential, &old.credential);
    let [query, old_query] = [new, old].map(|credential| {
        list(credential.query.iter().map(|(key, template)| format!("{key}={:?}", credential.spell(template))))
    });
    let or_none = |text: &str| if text.is_empty() { "none".into() } else { text.to_owned() };
    let query = (query != old_query).then(|| {
        format!(
            "The query values on each request become {}. They were {}.",
            or_none(&query),
            or_none(&old_query)
        )
    });
    let dropped = old.headers.iter().filter(|(name, _)| new.headers.iter().all(|(kept, _)| kept != name));
    let dropped = list(dropped.map(|(name, _)| name));
    // A field in a header or in the query is confirmed with that header or query.
    let is_placed =
        |field: &str| new.additions().any(|(_, template)| template.fields().any(|named| named == field));
    let values =
        new.values.iter().filter(|(field, text)| !is_placed(field) && old.values.get(*field) != Some(text));
    let values = list(values.map(|(field, text)| format!("`{field}` becomes {text:?}")));
    [
        ("query", query),
        ("headers", (!dropped.is_empty()).then(|| format!("Requests no longer have the headers {dropped}."))),
        ("values", (!values.is_empty()).then(|| format!("The field {values}."))),
    ]
}

/// Describes what the `new` list allows beyond the `old` list. A missing list allows everything.
fn grown<T: Display>(new: Option<&[T]>, old: Option<&[T]>, covers: fn(&T, &T) -> bool) -> Option<String> {
    let old = old?;
    let was = if old.is_empty() { "none".into() } else { format!("only {}", list(old)) };
    let Some(new) = new else { return Some(format!("is dropped, which allows all. It allowed {was}")) };
    let added = list(new.iter().filter(|item| !old.iter().any(|granted| covers(granted, item))));
    (!added.is_empty()).then(|| format!("also allows {added}. It allowed {was}"))
}

/// Describes how the `new` limit exceeds the `old` limit. A missing limit allows everything.
fn raised<T: Display>(new: Option<&T>, old: Option<&T>, allows_more: fn(&T, &T) -> bool) -> Option<String> {
    match (new, old?) {
        (None, old) => Some(format!("is dropped. It was {old}")),
        (Some(new), old) => allows_more(new, old).then(|| format!("goes from {old} to {new}")),
    }
}

/// Whether more calls fit in one of the old windows. `1/1m` allows more than `10/1h` does, and so does `20/1d`.
pub(crate) fn allows_more_calls(new: &Rate, old: &Rate) -> bool {
    allows_more((new.calls.into(), new.window), (old.calls.into(), old.window))
}

/// Like [`allows_more_calls`], for any amount in a window.
pub(crate) fn allows_more((new, new_window): (u64, Period), (old, old_window): (u64, Period)) -> bool {
    u128::from(new) * old_window.0.as_millis().div_ceil(new_window.0.as_millis()) > u128::from(old)
}

pub(crate) fn makes_the_same_requests(one: &Action, other: &Action) -> bool {
    have_same_route(one, other)
        && without_wording(&one.input_schema()) == without_wording(&other.input_schema())
}

/// Removes the titles and descriptions from a schema. A property that is named `title` or `description` is an
/// object, so it is kept.
fn without_wording(schema: &Value) -> Value {
    match schema {
        Value::Array(items) => items.iter().map(without_wording).collect(),
        Value::Object(keywords) => keywords
            .iter()
            .filter(|(key, value)| !(matches!(key.as_str(), "title" | "description") && value.is_string()))
            .map(|(key, value)| match key.as_str() {
                "enum" | "const" => (key.clone(), value.clone()),
                _ => (key.clone(), without_wording(value)),
            })
            .collect(),
        other => other.clone(),
    }
}
