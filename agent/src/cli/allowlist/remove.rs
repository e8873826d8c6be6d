//! `legate allowlist remove`.

use std::process::ExitCode;

use anyhow::bail;
use legate_authoring::{AllowlistEdit, EntryKind};

use crate::cli::{Directories, REFUSED, edit, output, prompt};

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    /// The name of the rule or the device to remove
    name: String,
    /// If a rule and a device both have this name, remove the rule
    #[arg(long)]
    rule: bool,
    /// If a rule and a device both have this name, remove the device
    #[arg(long, conflicts_with = "rule")]
    device: bool,
    /// Do not ask before removing a deny rule
    #[arg(short, long)]
    yes: bool,
}

pub(super) async fn run(arguments: &Arguments, directories: &Directories) -> anyhow::Result<ExitCode> {
    let (mut edit, name) = (AllowlistEdit::open(&directories.config())?, arguments.name.trim());
    let mut kinds = edit.kinds_named(name);
    kinds.retain(|&kind| if kind == EntryKind::Device { !arguments.rule } else { !arguments.device });
    let kind = match kinds[..] {
        [] => bail!("no such rule or device is named `{name}`; `legate allowlist list` shows the names"),
        [kind] => kind,
        [.., EntryKind::Device] => {
            bail!("a rule and a device are both named `{name}`; add --rule or --device")
        }
        _ => bail!("an allow rule and a deny rule are both named `{name}`; rename one in the file"),
    };
    edit.remove(kind, name);
    output::note("removing", format!("[[{kind}]] `{name}`"));
    if kind == EntryKind::Deny {
        output::note(
            "warning",
            "removing a deny rule widens the allowlist: allow rules can now admit the requests that it blocked",
        );
        if !prompt::confirm("Remove this deny rule?", arguments.yes)? {
            output::note("not saved", "the allowlist is unchanged");
            return Ok(REFUSED.into());
        }
    }
    edit::apply(edit, directories).await
}
