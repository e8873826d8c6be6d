//! The page of one connection, with the review of its proposal. Only the content that was shown can be
//! approved (LEGATE-SEC-018).

use legate_authoring::{Answers, ConnectionEdit, Draft, Review};
use legate_daemon::PendingProposal;
use legate_policy::{Connection, Protocol};
use serde_json::{Value, json};

use crate::page::form::Fields;
use crate::page::reply::Reply;
use crate::page::request::{PageRequest, link};
use crate::page::views::preview::preview;
use crate::page::views::{bad_reference, commit, content_digest, is_reference};
use crate::policy_edit::PolicyEdit;
use crate::reach::{approval_states, look_up};
use crate::secrets::{example_reference, is_writable};
use crate::{Catalog, decisions};

const MAX_DEVICES_TO_TEST: usize = 200;

/// A proposal as it would be written, with the admin's answers so far.
struct ProposalReview<'a> {
    pending: &'a PendingProposal,
    edit: ConnectionEdit,
    draft: Draft,
    review: Review,
    /// The change to the policy, once the draft can be saved.
    preview: Option<Value>,
    /// Why the draft cannot be saved as it is.
    error_message: Option<String>,
}

pub(in crate::page) async fn review(request: &PageRequest) -> anyhow::Result<Reply> {
    let (name, is_post) = (request.fields.get("name"), request.is_post());
    let catalog =
        match request.catalog().and_then(|catalog| catalog.status_of(name).map(drop).map(|()| catalog)) {
            Ok(catalog) => catalog,
            Err(error) => return super::unloaded(request, &error).await,
        };
    let status = catalog.status_of(name)?;
    // Answers are read only from a POST. Answers in a link could have been written by someone else.
    let answers = if is_post { answers(&request.fields) } else { Answers::default() };
    let proposed =
        status.waiting.map(|pending| ProposalReview::new(pending, &answers, &catalog, request)).transpose();
    let (proposed, mut error) =
        proposed.map_or_else(|error| (None, Some(error.to_string())), |proposed| (proposed, None));

    match &proposed {
        Some(proposed) if is_post => match proposed.objection(&request.fields) {
            None if request.fields.get("action") == "approve" => return proposed.approve(request).await,
            objection => error = objection,
        },
        None if is_post => {
            error = error
                .or(Some("No proposal with this name is waiting any more, so nothing was approved.".into()))
        }
        _ => {}
    }
    let granted = match status.connection() {
        Some(connection) => Some(granted(connection, &catalog, request).await),
        None => None,
    };
    let revocation = decisions::draft_revocation(name, request.directories()).ok().flatten();
    let revocation =
        revocation.and_then(|(edit, text)| preview(&PolicyEdit::of_connection(&edit, &text), request).ok());
    let context = json!({
        "name": name, "status": status.label(), "granted": granted, "revocation": revocation, "device": request.fields.get("device"), "error": error,
        "digest": status.waiting.map(|pending| pending.proposal.digest()),
        "agreed": proposed.as_ref().map(|proposed| proposed.agreed(&request.fields)).filter(|_| is_post),
        "proposal": proposed.map(|proposed| proposed.describe(&answers, &catalog)),
    });
    request.show("connection.html", context).await
}

async fn granted(connection: &Connection, catalog: &Catalog, request: &PageRequest) -> Value {
    let (policy, approvals) = (&catalog.policy, connection.standing());
    let devices = policy.devices_of(connection).take(MAX_DEVICES_TO_TEST).map(|device| &device.name);
    let addresses =
        look_up((!approvals.is_empty()).then_some(connection).into_iter(), policy, super::LOOKUP_TIMEOUT)
            .await;
    let states = approvals.iter().zip(approval_states(connection, policy, &addresses));
    let mut review = Review::of(connection, policy);
    for (standing, _) in states.filter(|(standing, state)| !state.may_run() && !standing.has_expired()) {
        review.note_idle_approval(standing);
    }
    let writable =
        connection.credential.secrets.values().filter(|reference| is_writable(reference, &catalog.config));
    json!({
        "review": review, "test": connection.test, "devices": Vec::from_iter(devices),
        "has_tools": matches!(connection.protocol, Some(Protocol::Mcp(_))), "writable": super::texts(writable),
        "changed_tools": request.status().await.ok().and_then(|status| status.changed_tools.get(&connection.name)),
    })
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
    // If the admin takes the proposed reference for a secret, the form still holds the admin's own reference.
    // That reference is dropped here.
    let mut secrets: Vec<(String, String)> = under("secret.");
    secrets.retain(|(field, _)| !take.contains(&format!("secrets.{field}")));
    Answers { secrets, values: under("value."), origins: list("origins"), devices: list("devices"), take }
}

impl<'a> ProposalReview<'a> {
    fn new(
        pending: &'a PendingProposal,
        answers: &Answers,
        catalog: &Catalog,
        request: &PageRequest,
    ) -> anyhow::Result<Self> {
        let edit = ConnectionEdit::open(&request.directories().config(), pending.proposal.name())?;
        let draft = |answers: &Answers| edit.draft_proposal(&pending.proposal, pending.imported, answers);
        let mut usable = answers.clone();
        let mistaken: Vec<_> = usable
            .secrets
            .extract_if(.., |(_, text)| !is_reference(text, &catalog.config))
            .map(|(field, _)| field)
            .collect();
        let mistake = mistaken.first().map(|field| bad_reference(field, edit.name(), &catalog.config));
        let (draft, draft_error) = match draft(&usable) {
            Ok(draft) => (draft, None),
            Err(problem) => (draft(&Answers::default())?, Some(problem.message)),
        };
        let is_filled = draft.blanks.iter().all(Vec::is_empty);
        let unloadable = || {
            is_filled
                .then(|| edit.check(&draft, &catalog.config, &catalog.policy).err())
                .flatten()
                .map(|problem| problem.message)
        };
        let error_message = mistake.or(draft_error).or_else(unloadable);
        let is_ready = is_filled && error_message.is_none();
        let preview =
            is_ready.then(|| preview(&PolicyEdit::of_connection(&edit, &draft.text), request)).transpose()?;
        Ok(Self { pending, review: catalog.review_of(&draft), preview, edit, draft, error_message })
    }

    fn is_ready(&self) -> bool {
        self.preview.is_some()
    }

    /// Returns a digest of the diff, the new file and the whole review.
    fn content_digest(&self) -> String {
        content_digest(&json!([self.edit.diff(&self.draft.text), self.draft.text, self.review]).to_string())
    }

    /// Returns the confirmations that the admin has ticked. They count only if the review has not changed.
    fn agreed<'f>(&self, fields: &'f Fields) -> Vec<&'f str> {
        let is_same = fields.get("seal") == self.content_digest();
        fields.iter().filter(|(key, _)| is_same && *key == "confirm").map(|(_, id)| id).collect()
    }

    fn objection(&self, fields: &Fields) -> Option<String> {
        let is_agreed = |id: &str| fields.iter().any(|field| field == ("confirm", id));
        let objection = match fields.get("action") {
            _ if fields.get("digest") != self.pending.proposal.digest() => {
                "The proposal has changed since you opened it, so nothing was approved. Review it again."
            }
            _ if self.error_message.is_some() => return self.error_message.clone(),
            _ if !self.is_ready() => "Some fields are still blank.",
            "approve" if fields.get("seal") != self.content_digest() => {
                "Your answers or the files have changed since this review was shown, so nothing was approved. Read the review again."
            }
            "approve" if !self.review.confirmations.iter().all(|item| is_agreed(&item.id)) => {
                "Each item needs its own confirmation, so nothing was approved."
            }
            _ => return None,
        };
        Some(objection.into())
    }

    async fn approve(&self, request: &PageRequest) -> anyhow::Result<Reply> {
        let (name, digest) = (self.pending.proposal.name(), self.pending.proposal.digest());
        let outcome = decisions::grant(&self.edit, &self.draft, Some(&digest), request.directories()).await?;
        let message = format!(
            "Approved {name}. The allowlist must also admit its requests. Check that on the Reach page."
        );
        let edit = PolicyEdit::of_connection(&self.edit, &self.draft.text);
        commit::finish(&outcome, &edit, &link("connection", [("name", name)]), &message, request).await
    }

    fn describe(&self, answers: &Answers, catalog: &Catalog) -> Value {
        let (Self { pending, draft, review, .. }, credential) = (self, &self.draft.connection.credential);
        let [blank_secrets, blank_values] = &draft.blanks;
        let typed = |given: &[(String, String)], field: &str| {
            given.iter().find(|(name, _)| name == field).map(|(_, text)| text.clone())
        };
        // A value from a store is not an entry of `[secrets]`, so the form must not send it back as a secret.
        let secrets = credential.secrets.iter().filter(|(field, _)| draft.secrets.contains(field));
        let secrets = secrets.map(|(field, reference)| {
            let drafted = (!blank_secrets.contains(field)).then(|| reference.to_string());
            json!({ "field": field, "example": example_reference(&catalog.config, self.edit.name(), field), "text": typed(&answers.secrets, field).filter(|text| is_reference(text, &catalog.config)).or(drafted) })
        });
        // A form drops characters that it cannot hold, so only the admin's own values go through the form.
        let values = credential.values.keys().map(|field| (field, typed(&answers.values, field)));
        let values = values.filter(|(field, text)| text.is_some() || blank_values.contains(field));
        let changes = draft.changes.iter().map(|change| {
            let show = |value: &Option<Value>| value.as_ref().map(Value::to_string);
            json!({ "field": change.field, "old": show(&change.old), "new": show(&change.new) })
        });
        let kept = draft.kept.iter().map(|kept| json!({ "field": kept.field, "words": kept.as_kept() }));
        json!({
            "kept": kept.collect::<Vec<_>>(), "taken": answers.take,
            "imported": pending.imported, "since": pending.since, "notes": pending.proposal.notes(),
            "provider": draft.connection.provider, "is_change": self.edit.exists(), "changes": changes.collect::<Vec<_>>(),
            "secrets": secrets.collect::<Vec<_>>(),
            "values": values.map(|(field, text)| json!({ "field": field, "text": text })).collect::<Vec<_>>(),
            "origins": answers.origins.join(", "), "devices": answers.devices.join(", "),
            "review": review, "preview": self.preview, "obstacle": self.error_message, "seal": self.is_ready().then(|| self.content_digest()),
        })
    }
}
