//! One connection, and the review of its proposal. Only what was shown is approved (LEGATE-SEC-018).

use crate::catalogue::Staged;
use legate_authoring::{Answers, ConnectionEdit, Draft, Review};
use legate_policy::Protocol;
use serde_json::{Value, json};

use crate::manage::books::Books;
use crate::manage::decide;
use crate::page::reply::Reply;
use crate::page::session::Tone;
use crate::page::views::{commit, is_reference, seal};
use crate::page::visit::{Fields, Visit, link};

const MOST_DEVICES_TO_TEST: usize = 200;

/// A proposal as it would be written, with the admin's answers so far.
struct Proposed<'a> {
    staged: &'a Staged,
    edit: ConnectionEdit,
    draft: Draft,
    review: Review,
    /// Why it cannot be written as it is.
    obstacle: Option<String>,
}

pub(in crate::page) async fn review(visit: &Visit) -> anyhow::Result<Reply> {
    let (name, is_post) = (visit.fields.get("name"), visit.method == http::Method::POST);
    let books = match visit.books().and_then(|books| books.standing(name).map(drop).map(|()| books)) {
        Ok(books) => books,
        Err(why) => return super::unloaded(visit, &why).await,
    };
    let standing = books.standing(name)?;
    // Only a form gives answers: in a link they would be somebody else's.
    let answers = if is_post { answers(&visit.fields) } else { Answers::default() };
    let proposed = standing.waiting.map(|staged| Proposed::new(staged, &answers, &books, visit)).transpose();
    let (proposed, mut error) =
        proposed.map_or_else(|why| (None, Some(why.to_string())), |proposed| (proposed, None));

    match &proposed {
        Some(proposed) if is_post => match proposed.objection(&visit.fields) {
            None if visit.fields.get("action") == "approve" => return proposed.approve(visit).await,
            objection => error = objection,
        },
        None if is_post => {
            error =
                error.or(Some("No proposal waits under this name any more, so nothing was approved.".into()))
        }
        _ => {}
    }
    let granted = standing.connection().map(|connection| {
        let devices = books.policy.devices_of(connection).take(MOST_DEVICES_TO_TEST).map(|device| &device.name);
        json!({ "review": Review::of(connection, &books.policy), "test": connection.test, "has_tools": matches!(connection.protocol, Some(Protocol::Mcp(_))), "devices": devices.collect::<Vec<_>>() })
    });
    let context = json!({
        "name": name, "status": standing.status(), "granted": granted, "error": error,
        "digest": standing.waiting.map(|staged| staged.proposal.digest()),
        "agreed": proposed.as_ref().map(|proposed| proposed.agreed(&visit.fields)).filter(|_| is_post),
        "proposal": proposed.map(|proposed| proposed.describe(&answers, &books)),
    });
    visit.show("connection.html", context).await
}

fn answers(fields: &Fields) -> Answers {
    let under = |prefix: &str| {
        let given = fields.iter().filter(|(_, text)| !text.is_empty());
        given
            .filter_map(|(key, text)| Some((key.strip_prefix(prefix)?.to_owned(), text.to_owned())))
            .collect()
    };
    let list = |name| fields.get(name).replace(',', " ").split_whitespace().map(str::to_owned).collect();
    let take: Vec<_> =
        fields.iter().filter(|(key, _)| *key == "take").map(|(_, field)| field.to_owned()).collect();
    // The form still holds the admin's own reference for a secret whose proposed reference is to be taken.
    let mut secrets: Vec<(String, String)> = under("secret.");
    secrets.retain(|(field, _)| !take.contains(&format!("secrets.{field}")));
    Answers { secrets, values: under("value."), origins: list("origins"), devices: list("devices"), take }
}

impl<'a> Proposed<'a> {
    fn new(staged: &'a Staged, answers: &Answers, books: &Books, visit: &Visit) -> anyhow::Result<Self> {
        let edit = ConnectionEdit::open(&visit.directories().config(), staged.proposal.name())?;
        let draft = |answers: &Answers| edit.draft_proposal(&staged.proposal, staged.imported, answers);
        let mut usable = answers.clone();
        let mistaken: Vec<_> = usable
            .secrets
            .extract_if(.., |(_, text)| !is_reference(text, &books.config))
            .map(|(field, _)| field)
            .collect();
        let mistake = mistaken.first().map(|field| {
            let stores = Vec::from_iter(books.config.stores.keys().map(String::as_str)).join(", ");
            format!("`{field}` needs a reference that a store admits, such as vault:kv/grafana#token, never the secret itself. The stores are: {stores}.")
        });
        let (draft, fault) = match draft(&usable) {
            Ok(draft) => (draft, None),
            Err(problem) => (draft(&Answers::default())?, Some(problem.message)),
        };
        let is_filled = draft.blanks.iter().all(Vec::is_empty);
        let unloadable = || {
            is_filled
                .then(|| edit.check(&draft, &books.config, &books.policy).err())
                .flatten()
                .map(|problem| problem.message)
        };
        let obstacle = mistake.or(fault).or_else(unloadable);
        Ok(Self { staged, review: books.review_of(&draft), edit, draft, obstacle })
    }

    fn is_ready(&self) -> bool {
        self.obstacle.is_none() && self.draft.blanks.iter().all(Vec::is_empty)
    }

    /// Covers the file as it is and as it would be, and every word of the review.
    fn seal(&self) -> String {
        seal(&json!([self.edit.diff(&self.draft.text), self.draft.text, self.review]).to_string())
    }

    /// The ticks that still hold, since the review is the same.
    fn agreed<'f>(&self, fields: &'f Fields) -> Vec<&'f str> {
        let is_same = fields.get("seal") == self.seal();
        fields.iter().filter(|(key, _)| is_same && *key == "confirm").map(|(_, id)| id).collect()
    }

    fn objection(&self, fields: &Fields) -> Option<String> {
        let is_agreed = |id: &str| fields.iter().any(|field| field == ("confirm", id));
        let objection = match fields.get("action") {
            _ if fields.get("digest") != self.staged.proposal.digest() => {
                "The proposal has changed since you opened it, so nothing was approved. Review it again."
            }
            _ if self.obstacle.is_some() => return self.obstacle.clone(),
            _ if !self.is_ready() => "Some fields are still blank.",
            "approve" if fields.get("seal") != self.seal() => {
                "Your answers or the files have changed since this review was drawn up, so nothing was approved. Read it again."
            }
            "approve" if !self.review.confirmations.iter().all(|item| is_agreed(&item.id)) => {
                "Each item needs a yes of its own, so nothing was approved."
            }
            _ => return None,
        };
        Some(objection.into())
    }

    async fn approve(&self, visit: &Visit) -> anyhow::Result<Reply> {
        let (name, digest) = (self.staged.proposal.name(), self.staged.proposal.digest());
        match decide::grant(&self.edit, &self.draft, Some(&digest), visit.directories()).await?.to_commit {
            Some(text) => {
                commit::show(visit, Some(name), self.edit.file(), &self.edit.diff(&text), &text).await
            }
            None => visit.done(
                link("connection", [("name", name)]),
                Tone::Good,
                format!("Approved {name}. The allowlist must admit it too; Reach shows whether it does."),
            ),
        }
    }

    fn describe(&self, answers: &Answers, books: &Books) -> Value {
        let (Self { staged, draft, review, .. }, credential) = (self, &self.draft.connection.credential);
        let [blank_secrets, blank_values] = &draft.blanks;
        let typed = |given: &[(String, String)], field: &str| {
            given.iter().find(|(name, _)| name == field).map(|(_, text)| text.clone())
        };
        // A value from a store is no entry of `[secrets]`, so the form could not send it back as one.
        let secrets = credential.secrets.iter().filter(|(field, _)| draft.secrets.contains(field));
        let secrets = secrets.map(|(field, reference)| {
            let drafted = (!blank_secrets.contains(field)).then(|| reference.to_string());
            json!({ "field": field, "text": typed(&answers.secrets, field).filter(|text| is_reference(text, &books.config)).or(drafted) })
        });
        // A form would drop what it cannot hold, so only the admin's own values pass through one.
        let values = credential.values.keys().map(|field| (field, typed(&answers.values, field)));
        let values = values.filter(|(field, text)| text.is_some() || blank_values.contains(field));
        let changes = draft.changes.iter().map(|change| {
            let show = |value: &Option<Value>| value.as_ref().map(Value::to_string);
            json!({ "field": change.field, "old": show(&change.old), "new": show(&change.new) })
        });
        let kept = draft.kept.iter().map(|kept| json!({ "field": kept.field, "words": kept.as_kept() }));
        json!({
            "kept": kept.collect::<Vec<_>>(), "taken": answers.take,
            "imported": staged.imported, "since": staged.since, "notes": staged.proposal.notes(),
            "provider": draft.connection.provider, "is_change": self.edit.exists(), "changes": changes.collect::<Vec<_>>(),
            "secrets": secrets.collect::<Vec<_>>(),
            "values": values.map(|(field, text)| json!({ "field": field, "text": text })).collect::<Vec<_>>(),
            "origins": answers.origins.join(", "), "devices": answers.devices.join(", "),
            "review": review, "obstacle": self.obstacle, "seal": self.is_ready().then(|| self.seal()),
        })
    }
}
