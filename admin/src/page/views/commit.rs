//! The last step of an edit. The file is saved or, if the config is read-only, shown for the admin to commit.

use anyhow::Context;
use legate_authoring::ConnectionEdit;
use serde_json::json;

use super::preview::shown_diff;
use super::sentence;
use crate::allowlist_edit;
use crate::decisions::SaveOutcome;
use crate::page::reply::Reply;
use crate::page::request::PageRequest;
use crate::page::session::Severity;
use crate::policy_edit::PolicyEdit;
use crate::reload::Reloaded;

/// Saves the allowlist of `edit`, and ends as [`finish`] does.
pub(super) async fn save_allowlist(
    edit: &PolicyEdit<'_>,
    route: &str,
    message: &str,
    request: &PageRequest,
) -> anyhow::Result<Reply> {
    let (allowlist, _) = edit.allowlist.as_ref().context("the allowlist was not edited")?;
    finish(&allowlist_edit::save(allowlist, request.directories()).await?, edit, route, message, request)
        .await
}

/// Goes to `route` with `message` if the edit was saved. Otherwise it shows what to commit.
pub(super) async fn finish(
    outcome: &SaveOutcome,
    edit: &PolicyEdit<'_>,
    route: &str,
    message: &str,
    request: &PageRequest,
) -> anyhow::Result<Reply> {
    let SaveOutcome::Saved(reloaded) = outcome else { return show(edit, request).await };
    announce(reloaded, message, request);
    Ok(Reply::SeeOther(route.into()))
}

/// Shows `message`, which describes a saved change, as a success only if the agent has the change in force.
pub(super) fn announce(reloaded: &Reloaded, message: &str, request: &PageRequest) {
    match (reloaded, reloaded.warning()) {
        (_, Some(warning)) => request.add_notice(Severity::Bad, sentence(&warning)),
        (Reloaded::NoAgent, _) => request.add_notice(
            Severity::Warn,
            format!("{message} No agent is running, so this takes effect when one starts."),
        ),
        _ => request.add_notice(Severity::Good, message),
    }
}

/// Shows the files of `edit` for the admin to commit.
pub(super) async fn show(edit: &PolicyEdit<'_>, request: &PageRequest) -> anyhow::Result<Reply> {
    let files = edit.files();
    let described = files.iter().map(|file| {
        let (shown, connection) = (file.text.replace("\r\n", "\n"), file.connection.map(ConnectionEdit::name));
        json!({
            "path": file.path.display().to_string(), "name": format!("{}.toml", connection.unwrap_or("allowlist")),
            "text": file.text, "diff": shown_diff(file, request), "values": helm_values(connection, &shown), "shown": shown,
        })
    });
    let context = json!({
        "section": if edit.connection.is_some() { "connections" } else { "allowlist" },
        "files": Vec::from_iter(described), "patch": String::from_iter(files.iter().map(|file| &*file.diff)),
    });
    request.show("commit.html", context).await
}

/// Downloads one file, or the patch, of the page whose id is in the link. So each tab gets its own edit.
pub(in crate::page) fn download(request: &PageRequest) -> anyhow::Result<Reply> {
    let gone = "this edit is no longer kept; make it again";
    let kept = request.session.results.get(request.fields.get("id")).context(gone)?;
    let (name, text) = match request.fields.get("file").parse::<usize>() {
        Ok(index) => (kept.1["files"][index]["name"].as_str(), kept.1["files"][index]["text"].as_str()),
        Err(_) => (Some("legate.patch"), kept.1["patch"].as_str()),
    };
    name.zip(text).map(|(name, text)| Reply::file(name, text.into())).context(gone)
}

fn helm_values(connection: Option<&str>, text: &str) -> String {
    let (key, indent) =
        connection.map_or(("allowlist".into(), "  "), |name| (format!("connections:\n  \"{name}\""), "    "));
    // If the first line is indented, YAML needs an explicit indentation indicator.
    let depth = if text.trim_start_matches('\n').starts_with(' ') { "2" } else { "" };
    let lines =
        text.lines().map(|line| if line.is_empty() { "\n".into() } else { format!("{indent}{line}\n") });
    format!("{key}: |{depth}\n{}", lines.collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::helm_values;

    #[test]
    fn values_hold_the_file_whatever_its_name_and_first_line() {
        assert_eq!(helm_values(None, "a = 1\n\nb = 2\n"), "allowlist: |\n  a = 1\n\n  b = 2\n");
        assert_eq!(
            helm_values(Some("123"), " a = 1\nb = 2"),
            "connections:\n  \"123\": |2\n     a = 1\n    b = 2\n"
        );
    }
}
