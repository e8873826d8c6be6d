//! Adding, editing and removing a rule. Only what was previewed is saved (LEGATE-SEC-021).

use anyhow::{Context, bail, ensure};
use legate_allowlist::{AllowRule, DenyRule, RequestUrl, RuleSpec};
use legate_authoring::{AllowlistEdit, EntryKind, rule_text};
use legate_policy::Rules;
use serde_json::{Value, json};

use super::preview::preview;
use super::{form, method_and_addresses, specs};
use crate::manage::narrowest::{Offer, Wish, free_name, target};
use crate::page::reply::Reply;
use crate::page::session::Tone;
use crate::page::views::{commit, seal};
use crate::page::visit::Visit;

/// No `old` adds a rule, and no `new` removes one.
struct Change {
    kind: EntryKind,
    old: Option<RuleSpec>,
    new: Option<RuleSpec>,
}

/// The file and its rules, read together.
struct Opened {
    edit: AllowlistEdit,
    rules: std::sync::Arc<Rules>,
}

impl Opened {
    fn read(visit: &Visit) -> anyhow::Result<Self> {
        let edit = AllowlistEdit::open(&visit.directories().config())?;
        let rules = edit.rules_before(visit.books().ok().as_deref().map(|books| &books.policy));
        Ok(Self { rules: rules.context("mend allowlist.toml first, in an editor")?, edit })
    }

    fn find(&self, name: &str) -> Option<(EntryKind, RuleSpec)> {
        specs(&self.rules).into_iter().find(|(_, rule)| rule.name == name)
    }
}

/// A blank form, a rule to edit or remove, or the narrowest rule for a URL.
pub(in crate::page) async fn open(visit: &Visit) -> anyhow::Result<Reply> {
    let (mut opened, fields) = (Opened::read(visit)?, &visit.fields);
    if let Some(name) = fields.given("name") {
        let (kind, old) = opened
            .find(name)
            .with_context(|| format!("there is no rule `{name}`; it may have been renamed"))?;
        let change =
            Change { kind, new: fields.given("remove").is_none().then(|| old.clone()), old: Some(old) };
        let preview = if change.new.is_none() { Some(change.preview(&mut opened, visit)) } else { None };
        return change.show(visit, None, preview).await;
    }
    let Some(url) = fields.given("url") else {
        let kind = if fields.get("kind") == "deny" { EntryKind::Deny } else { EntryKind::Allow };
        return Change { kind, old: None, new: Some(RuleSpec::default()) }.show(visit, None, None).await;
    };
    let (method, addresses) = method_and_addresses(fields)?;
    let wish = Wish { url, addresses: &addresses, methods: &[method], ..Wish::default() };
    let start =
        |host: &str| Ok(RuleSpec { name: free_name(&opened.rules, None, host)?, ..RuleSpec::default() });
    let offer = wish
        .narrowest(&opened.rules, start, |label, text| {
            visit.session.tell(Tone::Warn, format!("{label}: {text}"))
        })
        .await;
    let offer = match (offer, RequestUrl::parse(url).ok().as_ref().and_then(RequestUrl::origin)) {
        (Err(why), Some(origin)) => {
            let rule = RuleSpec {
                methods: Some(vec![method]),
                ..target(origin, &addresses, start(&origin.host().to_string())?)?
            };
            // The rest of such a message names a flag of the command.
            let cause = why.to_string().split([';', ',']).next().unwrap_or_default().to_owned();
            let why = anyhow::anyhow!(
                "No rule could be drafted for {url:.200}: {cause}. Complete this one; blank paths would mean all."
            );
            return Change { kind: EntryKind::Allow, old: None, new: Some(rule) }
                .show(visit, None, Some(Err(why)))
                .await;
        }
        (offer, _) => offer?,
    };
    match offer {
        Offer::Rule(rule) => {
            let change = Change { kind: EntryKind::Allow, old: None, new: Some(rule) };
            let preview = change.preview(&mut opened, visit);
            change.show(visit, None, Some(preview)).await
        }
        Offer::Needless(reason) => visit.done("allowlist", Tone::Good, format!("That is already {reason}.")),
        Offer::Hopeless(reason) => {
            visit.done("allowlist", Tone::Bad, format!("No allow rule can help: {reason}"))
        }
    }
}

pub(in crate::page) async fn submit(visit: &Visit) -> anyhow::Result<Reply> {
    let fields = &visit.fields;
    let kind = if fields.get("kind") == "deny" { EntryKind::Deny } else { EntryKind::Allow };
    let mut change =
        Change { kind, old: None, new: fields.given("remove").is_none().then(RuleSpec::default) };
    let mut opened = match Opened::read(visit).and_then(|opened| change.fill(&opened, visit).map(|()| opened))
    {
        Ok(opened) => opened,
        Err(why) => return change.show(visit, Some(fields.echo(&form::FIELDS)), Some(Err(why))).await,
    };
    let preview = change.preview(&mut opened, visit);
    if fields.get("action") != "save" || preview.is_err() {
        return change.show(visit, None, Some(preview)).await;
    }
    if seal(opened.edit.text()) != fields.get("seal") {
        visit.session.tell(Tone::Warn, "Nothing was saved: the form or the file has changed since the preview. This is the change as it stands now.");
        return change.show(visit, None, Some(preview)).await;
    }
    match commit::save_allowlist(&opened.edit, visit).await {
        Ok(Some(to_commit)) => Ok(to_commit),
        Ok(None) => {
            let (done, rule) =
                change.new.as_ref().map_or(("Removed", change.old.as_ref()), |new| ("Saved", Some(new)));
            visit.done(
                "allowlist",
                Tone::Good,
                format!("{done} the rule {}.", rule.map_or("", |rule| &rule.name)),
            )
        }
        Err(why) => change.show(visit, None, Some(Err(why))).await,
    }
}

impl Change {
    /// Takes in the form. After an error it holds what could be read.
    fn fill(&mut self, opened: &Opened, visit: &Visit) -> anyhow::Result<()> {
        let fields = &visit.fields;
        if let Some(name) = fields.given("old") {
            let Some((kind, old)) = opened.find(name) else {
                bail!("the rule `{name}` has been removed or renamed meanwhile, so nothing was saved");
            };
            let is_unchanged = seal(&rule_text(kind, &old)) == fields.get("was");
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
            free_name(&opened.rules, Some(&new.name), "")?;
        }
        match self.kind {
            EntryKind::Deny => DenyRule::new(new.clone()).map(drop)?,
            _ => AllowRule::new(new.clone()).map(drop)?,
        }
        self.new = Some(new);
        Ok(())
    }

    fn preview(&self, opened: &mut Opened, visit: &Visit) -> anyhow::Result<Value> {
        match (&self.old, &self.new) {
            (Some(old), Some(new)) => opened.edit.change_rule(self.kind, old, new),
            (Some(old), None) => opened.edit.remove(self.kind, &old.name),
            (None, new) => new.iter().for_each(|new| opened.edit.add_rule(self.kind, new)),
        }
        preview(&opened.edit, &opened.rules, self.new.as_ref().map(|rule| rule.name.as_str()), visit)
    }

    /// `typed` is the form as it came, where it made no rule.
    async fn show(
        &self,
        visit: &Visit,
        typed: Option<Value>,
        preview: Option<anyhow::Result<Value>>,
    ) -> anyhow::Result<Reply> {
        let (preview, error) = preview
            .transpose()
            .map_or_else(|why| (None, Some(format!("{why:#}"))), |preview| (preview, None));
        let old = self.old.as_ref();
        // A form keeps the version that it started from, so that sending it twice overwrites nothing either.
        let was = visit
            .fields
            .given("was")
            .map(str::to_owned)
            .or_else(|| old.map(|old| seal(&rule_text(self.kind, old))));
        let context = json!({
            "kind": self.kind.as_str(), "old": old.map(|old| old.name.as_str()).or(visit.fields.given("old")), "was": was, "is_removal": self.new.is_none(),
            "form": typed.or_else(|| self.new.as_ref().map(form::of)), "preview": preview, "error": error,
        });
        visit.show("rule.html", context).await
    }
}
