//! Replacing the pin of one device, or of a fleet from a CSV file (LEGATE-SEC-014).

use anyhow::{Context, anyhow};
use legate_authoring::AllowlistEdit;
use serde_json::{Value, json};

use super::trust::TrustPrompt;
use crate::devices::{
    Comparison, DeviceFile, compare, edit_explicit_pins, first_use_changes, save_first_use_pins,
};
use crate::page::reply::Reply;
use crate::page::request::PageRequest;
use crate::page::session::Severity;
use crate::page::views::allowlist::selection;
use crate::page::views::preview::{is_confirmed, preview};
use crate::page::views::{commit, content_digest};
use crate::policy_edit::PolicyEdit;

pub(in crate::page) async fn repin(request: &PageRequest) -> anyhow::Result<Reply> {
    let (name, directories) = (request.fields.get("name"), request.directories());
    let mut allowlist = AllowlistEdit::open(&directories.config())?;
    let rules = allowlist.validate()?;
    let device = rules.devices.get(name).with_context(|| format!("there is no device `{name}` any more"))?;
    let comparisons = compare(&[(device, None)], &rules, directories, || ()).await?;
    let one = comparisons.first().context("the device was not compared")?;
    let shown = one.shown.as_ref().map_err(|error| anyhow!("{name}: {error}"))?;
    let Ok(Some(new)) = one.new_pin() else {
        return request.done(
            "devices",
            Severity::Good,
            format!("{name} shows the certificate that it is pinned to."),
        );
    };
    edit_explicit_pins(&comparisons, &mut allowlist)?;
    let edit = PolicyEdit::of_allowlist(&allowlist)?;
    let prompt = TrustPrompt {
        route: "repin",
        name,
        origin: device.origin.to_string(),
        shown,
        old: one.old,
        new: Some(new),
        button: None,
        hidden: json!({ "name": name }),
        edit: &edit,
    };
    match prompt.show_unless_confirmed(request).await? {
        Some(question) => Ok(question),
        None => {
            save(&comparisons, &edit, &format!("{name} is pinned to its new certificate."), request).await
        }
    }
}

/// Saves the first-use pins, and then `edit`, which has the other pins.
async fn save(
    comparisons: &[Comparison<'_>],
    edit: &PolicyEdit<'_>,
    message: &str,
    request: &PageRequest,
) -> anyhow::Result<Reply> {
    let has_explicit_pins = !edit.files().is_empty();
    if let Some(reloaded) = save_first_use_pins(comparisons, request.directories()).await? {
        commit::announce(
            &reloaded,
            if has_explicit_pins { "The first-use pins are replaced." } else { message },
            request,
        );
    }
    if has_explicit_pins {
        commit::save_allowlist(edit, "devices", message, request).await
    } else {
        Ok(Reply::SeeOther("devices".into()))
    }
}

pub(in crate::page) async fn repin_fleet(request: &PageRequest) -> anyhow::Result<Reply> {
    let mut context = json!({ "form": request.fields.echo(&["rows", "ignored"]), "upload": null, "fleet": null, "preview": null, "error": null });
    if request.is_post() {
        match review_or_save(request, &mut context).await {
            Ok(Some(saved)) => return Ok(saved),
            Ok(None) => {}
            Err(error) => (context["error"], context["fleet"]) = (format!("{error:#}").into(), Value::Null),
        }
    }
    request.show("fleet.html", context).await
}

/// Repins the fleet if the admin has confirmed these very certificates. Otherwise it adds the review to `context`.
async fn review_or_save(request: &PageRequest, context: &mut Value) -> anyhow::Result<Option<Reply>> {
    let (id, file) = request.upload()?.context("choose a file")?;
    context["upload"] = json!({ "id": id, "name": file.name });
    let mut allowlist = AllowlistEdit::open(&request.directories().config())?;
    let (rules, file) = (
        allowlist.validate()?,
        DeviceFile::parse(&file.name, file.bytes.into(), &selection(&request.fields)?)?,
    );
    let comparisons = compare(&file.known_devices(&rules)?, &rules, request.directories(), || ()).await?;
    edit_explicit_pins(&comparisons, &mut allowlist)?;
    let edit = PolicyEdit::of_allowlist(&allowlist)?;

    let (mut changed, mut failed) = (Vec::new(), Vec::new());
    for one in &comparisons {
        let (name, address) = (&one.device.name, one.device.origin.authority());
        match one.new_pin() {
            Ok(Some(new)) => changed.push(json!({
                "name": name, "address": address, "old": one.old.map(|old| old.to_string()), "new": new.to_string(), "is_verified": one.expected.is_some(),
            })),
            Ok(None) => {}
            Err(error) => failed.push(json!({ "name": name, "address": address, "error": error })),
        }
    }
    // A first-use pin is in no file, so the seal must cover the pins too.
    let mut preview = preview(&edit, request)?;
    preview["seal"] = content_digest(&json!([preview["seal"], changed]).to_string()).into();
    if is_confirmed(&preview, request) {
        if !failed.is_empty() {
            request.add_notice(
                Severity::Warn,
                format!("Devices that failed the comparison, and keep their pins: {}.", failed.len()),
            );
        }
        return save(
            &comparisons,
            &edit,
            &format!("Repinned {} of {} devices.", changed.len(), comparisons.len()),
            request,
        )
        .await
        .map(Some);
    }
    let unchanged = comparisons.len() - changed.len() - failed.len();
    (context["fleet"], context["preview"]) = (
        json!({ "changed": changed, "failed": failed, "unchanged": unchanged, "first_use": first_use_changes(&comparisons), "note": file.note }),
        preview,
    );
    Ok(None)
}
