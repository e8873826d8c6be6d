//! The last step of an edit. The file is saved or, if the config is read-only, shown for the admin to commit.

use std::path::Path;

use anyhow::{Context, bail};
use legate_authoring::{AllowlistEdit, SaveError};
use serde_json::json;

use crate::page::reply::Reply;
use crate::page::request::PageRequest;
use crate::reload;

/// Saves the allowlist and puts it in force. If the file is read-only, this returns the page to show instead.
pub(super) async fn save_allowlist(
    edit: &AllowlistEdit,
    request: &PageRequest,
) -> anyhow::Result<Option<Reply>> {
    match edit.save() {
        Ok(()) => reload::allowlist_saved(request.directories()).await?,
        Err(SaveError::ReadOnly) => {
            return show(request, None, edit.file(), &edit.diff(), edit.text()).await.map(Some);
        }
        Err(error) => bail!("{error}"),
    }
    Ok(None)
}

/// Shows a file for the admin to commit. `connection` is the connection's name, or `None` for the allowlist.
pub(super) async fn show(
    request: &PageRequest,
    connection: Option<&str>,
    file: &Path,
    diff: &str,
    text: &str,
) -> anyhow::Result<Reply> {
    let name = connection.map_or("allowlist.toml".into(), |name| format!("{name}.toml"));
    *request.session.to_commit.lock() = Some((name.clone(), text.into()));
    let text = text.replace("\r\n", "\n");
    let context = json!({
        "section": if connection.is_some() { "connections" } else { "allowlist" },
        "file": file.display().to_string(), "name": name, "diff": diff.lines().collect::<Vec<_>>(),
        "values": helm_values(connection, &text), "text": text,
    });
    request.show("commit.html", context).await
}

pub(in crate::page) fn download(request: &PageRequest) -> anyhow::Result<Reply> {
    let (name, text) = request
        .session
        .to_commit
        .lock()
        .clone()
        .context("no edit is waiting to be committed; make the edit again")?;
    anyhow::ensure!(
        name == request.fields.get("name"),
        "another file has been edited since; make this edit again"
    );
    Ok(Reply::Download(name, Box::new(move |out| out.write_all(text.as_bytes()))))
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
