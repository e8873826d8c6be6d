//! The flags that fill in a connection's fields, which `approve` and `add` share.

use anyhow::{Context, ensure};
use legate_authoring::{Answers, ConnectionEdit, Draft};

use super::{Catalog, show};

#[derive(clap::Args)]
pub(super) struct AnswerArguments {
    /// The secret reference for a field, such as token=vault:kv/grafana#token. Never give the secret itself.
    /// May be repeated
    #[arg(long, value_name = "FIELD=REFERENCE")]
    secret: Vec<String>,
    /// The value of a field that is not secret, such as a user name. May be repeated
    #[arg(long, value_name = "FIELD=TEXT")]
    value: Vec<String>,
    /// An origin (scheme, host and port) for the connection to use, instead of the proposed or default
    /// origins. May be repeated
    #[arg(long, value_name = "URL", conflicts_with = "device")]
    origin: Vec<String>,
    /// A device for the connection to use, instead of the proposed or default targets. Give the device's
    /// name, or a pattern such as 'idrac-*'. May be repeated
    #[arg(long, value_name = "NAME")]
    device: Vec<String>,
}

impl AnswerArguments {
    /// The pairs are split here and not by clap, because clap's error would print text that may be a secret.
    pub(super) fn parse(self) -> anyhow::Result<Answers> {
        let pairs = |given: Vec<String>, shape: &str| {
            let split =
                |text: &String| text.split_once('=').map(|(field, rest)| (field.trim().into(), rest.into()));
            given.iter().map(split).collect::<Option<_>>().with_context(|| format!("write it as {shape}"))
        };
        let (secrets, values) =
            (pairs(self.secret, "--secret FIELD=STORE:PATH")?, pairs(self.value, "--value FIELD=TEXT")?);
        Ok(Answers { secrets, values, origins: self.origin, devices: self.device, take: Vec::new() })
    }
}

/// Checks that no field is blank, and that the draft would load.
pub(super) fn check(edit: &ConnectionEdit, draft: &Draft, catalog: &Catalog) -> anyhow::Result<()> {
    let [secrets, values] = &draft.blanks;
    let flags = show::blank_flags(secrets, values);
    ensure!(flags.is_empty(), "some fields are blank; add{flags}");
    Ok(edit.check(draft, &catalog.config, &catalog.policy)?)
}
