//! Pairing a device, and obtaining its key by a press of its button (LEGATE-SEC-014).

use std::time::Duration;

use anyhow::Context;
use legate_authoring::AllowlistEdit;
use serde_json::json;

use super::trust::TrustPrompt;
use super::{PAIRING_FIELDS, list};
use crate::allowlist_edit;
use crate::decisions::SaveOutcome;
use crate::devices::{ButtonPairing, NewDevice, fetch_certificate, find_provider, pin_to_add};
use crate::page::reply::Reply;
use crate::page::request::PageRequest;
use crate::page::session::Severity;
use crate::page::views::commit;
use crate::policy_edit::PolicyEdit;

const BUTTON_TIMEOUT: Duration = Duration::from_secs(60);

pub(in crate::page) async fn pair(request: &PageRequest) -> anyhow::Result<Reply> {
    match try_to_pair(request).await {
        Err(error) => list(request, Some(format!("{error:#}"))).await,
        paired => paired,
    }
}

async fn try_to_pair(request: &PageRequest) -> anyhow::Result<Reply> {
    let (fields, directories) = (&request.fields, request.directories());
    let (name, fingerprint) = (
        fields.given("name").map(str::parse).transpose(),
        fields.given("fingerprint").map(str::parse).transpose(),
    );
    let wanted = name
        .and_then(|name| NewDevice::new(fields.get("address"), None, name, fingerprint?))
        .map_err(anyhow::Error::msg)?;
    let provider = fields.given("provider").map(find_provider).transpose().map_err(anyhow::Error::msg)?;
    let pairing = provider
        .map(|provider| ButtonPairing::prepare(provider, fields.get("secret"), &wanted.name, directories))
        .transpose()?;

    let mut allowlist = AllowlistEdit::open(&directories.config())?;
    let (rules, name) = (allowlist.validate()?, wanted.name.as_str());
    let shown = fetch_certificate(&wanted.origin, &rules, directories).await.map_err(anyhow::Error::msg)?;
    let new = pin_to_add(&wanted, &shown, &rules, fields.given("public_key").is_some())
        .map_err(anyhow::Error::msg)?;
    if new.is_none() && pairing.is_none() {
        return request.done("devices", Severity::Good, format!("{name} is paired already."));
    }
    let mut hidden = fields.echo(&PAIRING_FIELDS);
    hidden["secret"] = json!(pairing.as_ref().map(|pairing| pairing.reference.to_string()));
    if let Some(pin) = new {
        allowlist.add_device(&wanted.name, &wanted.origin, pin);
    }
    let (pinning, text) =
        (PolicyEdit::of_allowlist(&allowlist)?, pairing.as_ref().and_then(ButtonPairing::connection_text));
    let connection = pairing.as_ref().map(|pairing| &pairing.edit).zip(text.as_deref());
    let prompt = TrustPrompt {
        route: "pair",
        name,
        origin: wanted.origin.to_string(),
        shown: &shown,
        old: None,
        new,
        button: provider.map(|provider| json!({ "instruction": provider.instruction, "connection": connection.map(|(edit, _)| edit.name()) })),
        hidden,
        edit: &PolicyEdit { connection, ..pinning.clone() },
    };
    if let Some(question) = prompt.show_unless_confirmed(request).await? {
        return Ok(question);
    }

    if new.is_some() {
        match allowlist_edit::save(&allowlist, directories).await? {
            SaveOutcome::Saved(reloaded) => commit::announce(&reloaded, &format!("Paired {name}."), request),
            SaveOutcome::ReadOnly => return commit::show(&pinning, request).await,
        }
    }
    let Some(pairing) = &pairing else { return Ok(Reply::SeeOther("devices".into())) };
    pairing
        .store_key(&allowlist.validate()?, BUTTON_TIMEOUT, |_| ())
        .await
        .context("the device is pinned, but it gave no key")?;
    request.add_notice(Severity::Good, format!("The key works, and is stored at {}.", pairing.reference));
    let Some((edit, text)) = connection else { return Ok(Reply::SeeOther("devices".into())) };
    let (outcome, message) = (
        pairing.write_connection(text, directories).await?,
        format!("Added the connection {}.", edit.name()),
    );
    commit::finish(&outcome, &PolicyEdit::of_connection(edit, text), "devices", &message, request).await
}
