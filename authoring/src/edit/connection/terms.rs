//! Drafts a connection's file from new terms: the admin's own, a provider's, a proposal's or an OpenAPI document's.

use serde_json::{Value, json};

use super::{ConnectionEdit, Draft, REVOKED};
use crate::proposal::{
    History, MergeBase, Merged, has_machine_identity, merge, with_placeholders, write_local_keys, write_terms,
};
use crate::{Change, KnownProvider, Proposal, Terms};
use legate_policy::parse::{digest_of_terms, terms_of};
use legate_policy::{ConnectionState, Problem};

/// The values that the admin supplies when approving or adding a connection.
#[derive(Clone, Debug, Default)]
pub struct Answers {
    /// The secret reference for each field of `[secrets]`.
    pub secrets: Vec<(String, String)>,
    /// The text for each field of `[values]`.
    pub values: Vec<(String, String)>,
    /// Origins that replace the origins or devices in the terms.
    pub origins: Vec<String>,
    /// Devices that replace the origins or devices in the terms.
    pub devices: Vec<String>,
    /// The fields that follow the proposal although the admin has edited them, such as `actions.close`.
    pub take: Vec<String>,
}

impl ConnectionEdit {
    /// Drafts a file with terms that the admin has chosen.
    pub fn draft_terms(&self, terms: &Terms, answers: &Answers) -> Result<Draft, Problem> {
        self.draft_with(terms, answers, &Terms::new())
    }

    /// Drafts a file with the terms and the local keys of `provider`. Only the admin's own choice of a provider
    /// may lead here.
    pub fn draft_provider(&self, provider: &KnownProvider, answers: &Answers) -> Result<Draft, Problem> {
        self.draft_with(&provider.terms(), answers, provider.local_keys())
    }

    /// Drafts the file with `proposal` merged into it. Local keys, the admin's edits and comments are kept.
    pub fn draft_proposal(
        &self,
        proposal: &Proposal,
        imported: bool,
        answers: &Answers,
    ) -> Result<Draft, Problem> {
        // Proposals and imports each have their own merge base. A later proposal thus treats imported values
        // as the admin's edits.
        let merge_base_key = if imported { "imported_fields" } else { "proposed_fields" };
        let file = self.keys()?;
        if has_machine_identity(&file) {
            return Err(self.problem("this file uses a machine identity, so no proposal or import may change it; edit the file by hand, or reject the proposal"));
        }
        let has_merge_base = file.contains_key("imported_fields") || file.contains_key("proposed_fields");
        let history = match (file.get(merge_base_key).and_then(Value::as_str), file.get("approved_proposal"))
        {
            (Some(merge_base), _) => History::Known(MergeBase::parse(merge_base)),
            // The file says exactly what was approved, so nobody has edited it.
            (None, Some(digest)) if !has_merge_base && *digest == digest_of_terms(&self.name, &file) => {
                History::Known(MergeBase::of(&self.terms()?))
            }
            (None, None) if imported => History::Superseded,
            (None, _) => History::Unknown,
        };
        let mut merged = merge(&terms_of(file), proposal.terms(), &history, &answers.take)
            .map_err(|why| self.problem(why))?;

        let draft = |merged: &Merged| {
            let marks =
                [("approved_proposal", proposal.digest()), (merge_base_key, merged.merge_base.text())];
            let marks = Terms::from_iter(marks.map(|(key, text)| (key.into(), text.into())));
            Ok(Draft { kept: merged.kept.clone(), ..self.draft_with(&merged.terms, answers, &marks)? })
        };
        draft(&merged).or_else(|mut problem: Problem| {
            if !merged.kept.is_empty() {
                let fields = Vec::from_iter(merged.kept.iter().map(|kept| kept.field.as_str())).join(", ");
                problem.message += &format!(
                    ". Your edits of {fields} are kept; if one does not fit the proposal, change it in the file or give --take FIELD"
                );
            }
            // An unused field is a load error. So if the header that used a field is gone, try without that
            // field.
            match merged.drop_unproposed_fields() {
                true => draft(&merged).map_err(|_| problem),
                false => Err(problem),
            }
        })
    }

    /// Drafts the file with the actions from an OpenAPI document. `converted` has `actions`, and perhaps
    /// `request_headers`. `credential` is used only if the file is new. The admin's edits are kept.
    pub fn draft_openapi(
        &self,
        converted: &Terms,
        credential: Terms,
        answers: &Answers,
    ) -> Result<Draft, Problem> {
        let file = self.keys()?;
        let base = file.get("openapi_fields").and_then(Value::as_str).unwrap_or_default();
        let history = History::Known(MergeBase::parse(base));
        let mut terms = if self.exists() { terms_of(file) } else { credential };
        let only_actions = |terms: &Terms| {
            Terms::from_iter(terms.get("actions").map(|actions| ("actions".into(), actions.clone())))
        };
        let merged = merge(&only_actions(&terms), &only_actions(converted), &history, &answers.take)
            .map_err(|why| self.problem(why))?;
        let before = terms.remove("actions").unwrap_or_default();
        terms.extend(merged.terms);
        let is_gone = |name: &str| {
            before.get(name).is_some() && terms.get("actions").and_then(|actions| actions.get(name)).is_none()
        };
        if terms.get("test").and_then(Value::as_str).is_some_and(is_gone) {
            terms.remove("test");
        }

        let listed = |terms: &Terms| match terms.get("request_headers") {
            Some(Value::Array(names)) => names.clone(),
            other => Vec::from_iter(other.cloned()),
        };
        let mut headers = listed(&terms);
        let kept_actions =
            terms.get("actions").and_then(Value::as_object).into_iter().flat_map(Terms::values);
        let used = Vec::from_iter(
            kept_actions
                .filter_map(|action| action["headers"].as_object())
                .flat_map(Terms::values)
                .filter_map(Value::as_str)
                .map(str::to_ascii_lowercase),
        );
        let is_new = |name: &Value| used.iter().any(|used| name == used) && !headers.contains(name);
        let added = Vec::from_iter(listed(converted).into_iter().filter(is_new));
        if !added.is_empty() {
            headers.extend(added);
            terms.insert("request_headers".into(), headers.into());
        }
        let marks = Terms::from_iter([("openapi_fields".into(), merged.merge_base.text().into())]);
        Ok(Draft { kept: merged.kept, ..self.draft_with(&terms, answers, &marks)? })
    }

    /// Drafts the file with `terms` in place of its current terms, and sets `local_keys`.
    fn draft_with(&self, terms: &Terms, answers: &Answers, local_keys: &Terms) -> Result<Draft, Problem> {
        let (old, mut new) = (self.terms()?, terms.clone());
        let [secrets, values] = [("secrets", &answers.secrets), ("values", &answers.values)]
            .map(|(table, given)| fill(table, &mut new, &old, given).map_err(|why| self.problem(why)));
        let blanks = [secrets?, values?];
        for (key, other, given) in
            [("origins", "devices", &answers.origins), ("devices", "origins", &answers.devices)]
        {
            if !given.is_empty() {
                new.remove(other);
                new.insert(key.into(), json!(given));
            }
        }

        let mut document = self.document()?;
        // Raw requests are on by default where there are no actions, and only the admin may turn them on.
        let closes_raw_http = has_actions(&old) && !has_actions(&new) && !document.contains_key("raw_http");
        if closes_raw_http
            && new.get("test").and_then(Value::as_str).is_some_and(|test| test.starts_with('/'))
        {
            new.remove("test");
        }
        write_terms(&mut document, &old, &with_placeholders(&new));
        if closes_raw_http {
            document["raw_http"] = toml_edit::value(false);
            new.insert("raw_http".into(), false.into());
        }
        write_local_keys(&mut document, local_keys);
        let text = self.text_of(&document);
        match self.state_of(&text)? {
            ConnectionState::Approved(connection) => {
                let secrets = new.get("secrets").and_then(Value::as_object).into_iter().flat_map(Terms::keys);
                let (secrets, changes) = (secrets.cloned().collect(), Change::between(&old, &new));
                Ok(Draft { connection, changes, kept: Vec::new(), secrets, blanks, text })
            }
            ConnectionState::Revoked => Err(self.problem(REVOKED)),
        }
    }
}

fn has_actions(terms: &Terms) -> bool {
    terms.get("actions").and_then(Value::as_object).is_some_and(|actions| !actions.is_empty())
}

/// Fills the fields of `table` from `given` or from the `old` terms. Returns the fields that are still blank.
fn fill(
    table: &str,
    new: &mut Terms,
    old: &Terms,
    given: &[(String, String)],
) -> Result<Vec<String>, String> {
    let mut none = Terms::new();
    let fields = new.get_mut(table).and_then(Value::as_object_mut).unwrap_or(&mut none);
    if given.iter().any(|(field, _)| !fields.contains_key(field)) {
        // The name that was given is not quoted: it may be half of a pasted secret.
        let known: Vec<_> = fields.keys().map(|field| format!("`{field}`")).collect();
        return Err(format!(
            "no such field is under [{table}]; it has {}",
            if known.is_empty() { "none".into() } else { known.join(", ") }
        ));
    }
    let mut blanks = Vec::new();
    for (field, value) in fields {
        let supplied = given.iter().rfind(|(name, _)| name == field).map(|(_, text)| json!(text));
        let earlier = old.get(table).and_then(|table| table.get(field)).filter(|_| value == "");
        match supplied.or(earlier.cloned()) {
            Some(filled) => *value = filled,
            None if value == "" => blanks.push(field.clone()),
            None => {}
        }
    }
    Ok(blanks)
}
