//! Adding, editing and removing a rule. A change is saved only if it matches its preview (LEGATE-SEC-021).

use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use legate_allowlist::{AllowRule, DenyRule, RequestUrl, RuleSpec};
use legate_authoring::{AllowlistEdit, EntryKind, rule_text};
use legate_policy::Rules;
use serde_json::{Value, json};

use super::replay::preview_with_replay;
use super::{form, method_and_addresses};
use crate::allowlist_edit::find_rule;
use crate::new_rule::{RuleRequest, Suggestion, parse_expiry, target, unused_name};
use crate::page::reply::Reply;
use crate::page::request::PageRequest;
use crate::page::session::Severity;
use crate::page::views::preview::{is_confirmed, or_error};
use crate::page::views::{commit, content_digest};
use crate::policy_edit::PolicyEdit;

/// Extend suggests this much more time.
const EXTENSION: Duration = Duration::from_hours(30 * 24);

/// A change to one rule. Without `old` it adds a rule, and without `new` it removes a rule.
struct Change {
    kind: EntryKind,
    old: Option<RuleSpec>,
    new: Option<RuleSpec>,
}

/// The file and its rules, read together.
pub(super) struct OpenAllowlist {
    pub(super) edit: AllowlistEdit,
    pub(super) rules: std::sync::Arc<Rules>,
}

impl OpenAllowlist {
    pub(super) fn read(request: &PageRequest) -> anyhow::Result<Self> {
        let edit = AllowlistEdit::open(&request.directories().config())?;
        let rules = edit.rules_before(request.catalog().ok().as_deref().map(|catalog| &catalog.policy));
        Ok(Self { rules: rules.context("fix allowlist.toml in an editor first")?, edit })
    }
}

/// Shows a blank form, a rule to edit, extend or remove, or the narrowest rule for a URL.
pub(in crate::page) async fn open(request: &PageRequest) -> anyhow::Result<Reply> {
    let (mut allowlist, fields) = (OpenAllowlist::read(request)?, &request.fields);
    if let Some(name) = fields.given("name") {
        let (kind, old) = find_rule(&allowlist.rules, name)?;
        let mut new = fields.given("remove").is_none().then(|| old.clone());
        if let Some((new, end)) = new.as_mut().zip(old.expires).filter(|_| fields.given("extend").is_some()) {
            new.expires = Some(if end > SystemTime::now() { end + EXTENSION } else { parse_expiry("30d")? });
        }
        let is_changed = new.as_ref() != Some(&old);
        let change = Change { kind, new, old: Some(old) };
        let preview = is_changed.then(|| change.preview(&mut allowlist, request).map(|(_, preview)| preview));
        return change.show(request, None, preview).await;
    }
    let Some(url) = fields.given("url") else {
        let kind = if fields.get("kind") == "deny" { EntryKind::Deny } else { EntryKind::Allow };
        return Change { kind, old: None, new: Some(RuleSpec::default()) }.show(request, None, None).await;
    };
    let (method, addresses) = method_and_addresses(fields)?;
    let rule_request =
        RuleRequest { url, addresses: &addresses, methods: &[method], ..RuleRequest::default() };
    let start =
        |host: &str| Ok(RuleSpec { name: unused_name(&allowlist.rules, None, host)?, ..RuleSpec::default() });
    let suggestion = rule_request
        .suggest(&allowlist.rules, start, |label, text| {
            request.add_notice(Severity::Warn, format!("{label}: {text}"))
        })
        .await;
    let suggestion = match (suggestion, RequestUrl::parse(url).ok().as_ref().and_then(RequestUrl::origin)) {
        (Err(error), Some(origin)) => {
            let rule = RuleSpec {
                methods: Some(vec![method]),
                ..target(origin, &addresses, start(&origin.host().to_string())?)?
            };
            // Only the cause is shown, because the rest of the message names a command-line flag.
            let cause = error.to_string().split([';', ',']).next().unwrap_or_default().to_owned();
            let error = anyhow::anyhow!(
                "No rule could be drafted for {url:.200}: {cause}. Complete this one yourself. If Paths is blank, the rule allows every path."
            );
            return Change { kind: EntryKind::Allow, old: None, new: Some(rule) }
                .show(request, None, Some(Err(error)))
                .await;
        }
        (suggestion, _) => suggestion?,
    };
    match suggestion {
        Suggestion::Rule(rule) => {
            let change = Change { kind: EntryKind::Allow, old: None, new: Some(rule) };
            let preview = change.preview(&mut allowlist, request).map(|(_, preview)| preview);
            change.show(request, None, Some(preview)).await
        }
        Suggestion::AlreadyAllowed(reason) => {
            request.done("allowlist", Severity::Good, format!("That is already {reason}."))
        }
        Suggestion::Impossible(reason) => {
            request.done("allowlist", Severity::Bad, format!("No allow rule can help: {reason}"))
        }
    }
}

pub(in crate::page) async fn submit(request: &PageRequest) -> anyhow::Result<Reply> {
    let fields = &request.fields;
    let kind = if fields.get("kind") == "deny" { EntryKind::Deny } else { EntryKind::Allow };
    let mut change =
        Change { kind, old: None, new: fields.given("remove").is_none().then(RuleSpec::default) };
    let mut allowlist = match OpenAllowlist::read(request)
        .and_then(|allowlist| change.fill(&allowlist, request).map(|()| allowlist))
    {
        Ok(allowlist) => allowlist,
        Err(error) => return change.show(request, Some(fields.echo(&form::FIELDS)), Some(Err(error))).await,
    };
    let edit = match change.preview(&mut allowlist, request) {
        Ok((edit, preview)) if is_confirmed(&preview, request) => edit,
        unconfirmed => {
            return change.show(request, None, Some(unconfirmed.map(|(_, preview)| preview))).await;
        }
    };
    let (done, rule) =
        change.new.as_ref().map_or(("Removed", change.old.as_ref()), |new| ("Saved", Some(new)));
    let message = format!("{done} the rule {}.", rule.map_or("", |rule| &rule.name));
    match commit::save_allowlist(&edit, "allowlist", &message, request).await {
        Err(error) => change.show(request, None, Some(Err(error))).await,
        saved => saved,
    }
}

impl Change {
    /// Reads the submitted form into `self`. After an error, `self` holds the parts that could be read.
    fn fill(&mut self, allowlist: &OpenAllowlist, request: &PageRequest) -> anyhow::Result<()> {
        let fields = &request.fields;
        if let Some(name) = fields.given("old") {
            let (kind, old) = find_rule(&allowlist.rules, name).ok().with_context(|| {
                format!("the rule `{name}` has been removed or renamed meanwhile, so nothing was saved")
            })?;
            let is_unchanged = content_digest(&rule_text(kind, &old)) == fields.get("was");
            (self.kind, self.old) = (kind, Some(old));
            ensure!(
                is_unchanged,
                "someone has changed this rule meanwhile, so nothing was saved; open it again from the list, to start from their version"
            );
        }
        if self.new.is_none() {
            return self.old.as_ref().map(drop).context("say which rule to remove");
        }
        let new = form::read(fields, self.old.as_ref())?;
        if self.old.as_ref().is_none_or(|old| old.name != new.name) {
            unused_name(&allowlist.rules, Some(&new.name), "")?;
        }
        match self.kind {
            EntryKind::Deny => DenyRule::new(new.clone()).map(drop)?,
            _ => AllowRule::new(new.clone()).map(drop)?,
        }
        self.new = Some(new);
        Ok(())
    }

    fn preview<'a>(
        &self,
        allowlist: &'a mut OpenAllowlist,
        request: &PageRequest,
    ) -> anyhow::Result<(PolicyEdit<'a>, Value)> {
        match (&self.old, &self.new) {
            (Some(old), Some(new)) => allowlist.edit.change_rule(self.kind, old, new),
            (Some(old), None) => allowlist.edit.remove(self.kind, &old.name),
            (None, new) => new.iter().for_each(|new| allowlist.edit.add_rule(self.kind, new)),
        }
        let (edit, name) =
            (PolicyEdit::of_allowlist(&allowlist.edit)?, self.new.as_ref().map(|rule| rule.name.as_str()));
        preview_with_replay(&edit, &allowlist.rules, name, request).map(|preview| (edit, preview))
    }

    /// Shows the form. `typed` holds the submitted fields if they did not make a valid rule.
    async fn show(
        &self,
        request: &PageRequest,
        typed: Option<Value>,
        preview: Option<anyhow::Result<Value>>,
    ) -> anyhow::Result<Reply> {
        let (preview, error) = preview.map(or_error).unwrap_or_default();
        let old = self.old.as_ref();
        // The form remembers the version of the rule that it started from. So even a second submission cannot
        // overwrite someone else's edit.
        let was = request
            .fields
            .given("was")
            .map(str::to_owned)
            .or_else(|| old.map(|old| content_digest(&rule_text(self.kind, old))));
        let context = json!({
            "kind": self.kind.as_str(), "old": old.map(|old| old.name.as_str()).or(request.fields.given("old")), "was": was, "is_removal": self.new.is_none(),
            "form": typed.or_else(|| self.new.as_ref().map(form::of)), "preview": preview, "error": error,
        });
        request.show("rule.html", context).await
    }
}
