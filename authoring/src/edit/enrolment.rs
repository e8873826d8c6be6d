//! Writes the result of an enrolment to `agent.toml`, and creates that file if it is missing.

use std::path::{Path, PathBuf};

use legate_protocol::PublicKey;
use toml_edit::{Array, DocumentMut, Item, TableLike, Value};

use super::SaveError;
use super::saving::Original;
use legate_policy::parse::Source;
use legate_policy::{AgentConfig, ConfigDir, LinkUrl, Problem};

/// What enrolling puts in `agent.toml`.
#[derive(Clone, Debug)]
pub struct Enrolment {
    /// The agent's id.
    pub id: String,
    /// The link's address.
    pub url: LinkUrl,
    /// The control plane's public keys.
    pub keys: Vec<PublicKey>,
    /// The files to add to `control_plane.ca_files`.
    pub ca_files: Vec<PathBuf>,
    /// The files to add to `network.ca_files`.
    pub network_ca_files: Vec<PathBuf>,
    /// The value for `network.proxy`.
    pub proxy: Option<String>,
    /// The value for `network.proxy_password_file`.
    pub proxy_password_file: Option<PathBuf>,
    /// The value for `network.proxy_auth`.
    pub proxy_auth: Option<String>,
    /// The value for `kerberos.keytab_file`.
    pub keytab_file: Option<PathBuf>,
    /// The addresses to add to `kerberos.kdc`.
    pub kdcs: Vec<String>,
}

/// `agent.toml` with an [`Enrolment`] in it, valid but not saved yet.
#[derive(Debug)]
pub struct EnrolmentEdit {
    original: Original,
    text: String,
    /// The config that the new file defines.
    pub config: AgentConfig,
    /// The first key whose existing value the enrolment would replace, if there is one.
    pub overwrites: Option<&'static str>,
}

impl EnrolmentEdit {
    /// Applies `enrolment` to the text of `agent.toml`, and keeps everything else in the file.
    pub fn new(directory: &ConfigDir, enrolment: &Enrolment) -> Result<Self, Problem> {
        let original = Original::read(directory, directory.agent_file())?;
        let source = |text: &str| Source::new(&original.file, directory.path(), text.to_owned());
        source(&original.text).table()?;
        let unusable = || Problem {
            file: original.file.clone(),
            line: None,
            message: "`control_plane`, `network` and `kerberos` must be sections, such as [control_plane]"
                .into(),
        };
        let mut document: DocumentMut = original.text.parse().map_err(|_| unusable())?;
        let untouched = document.to_string();
        let overwrites = enrolment.overwrites(&document);
        enrolment.write_into(&mut document, overwrites.is_none()).ok_or_else(unusable)?;

        let text = match document.to_string() {
            text if text == untouched => original.text.clone(),
            text if original.text.contains("\r\n") => text.replace("\r\n", "\n").replace('\n', "\r\n"),
            text => text,
        };
        Ok(Self { config: AgentConfig::parse(&source(&text))?, original, text, overwrites })
    }

    /// The file that is being changed.
    pub fn file(&self) -> &Path {
        &self.original.file
    }

    /// The change as a unified diff.
    pub fn diff(&self) -> String {
        self.original.diff(&self.text)
    }

    /// Saves the file atomically. If nothing changed, nothing is written, so the file may then be read-only.
    pub fn save(&self) -> Result<(), SaveError> {
        if self.text == self.original.text { Ok(()) } else { self.original.replace(&self.text) }
    }
}

impl Enrolment {
    fn overwrites(&self, document: &DocumentMut) -> Option<&'static str> {
        if text_of(document.get("id")).is_some_and(|id| id.trim() != self.id) {
            Some("id")
        } else if self.changes_url(document) {
            Some("url")
        } else {
            control_plane_key(document, "token_file").map(|_| "token_file")
        }
    }

    fn changes_url(&self, document: &DocumentMut) -> bool {
        control_plane_key(document, "url").is_some_and(|url| url.trim().parse().as_ref() != Ok(&self.url))
    }

    fn write_into(&self, document: &mut DocumentMut, keeps_keys: bool) -> Option<()> {
        let changes_url = self.changes_url(document);
        set(document.as_table_mut(), "id", &self.id);
        let control_plane = section(document, "control_plane")?;
        set(control_plane, "url", &self.url.as_uri().to_string());
        control_plane.remove("token_file");
        if !keeps_keys {
            control_plane.remove("keys");
        }
        add_to_list(control_plane, "keys", self.keys.iter().map(ToString::to_string));
        // The old control plane's CA must not be able to vouch for the new control plane.
        if changes_url {
            control_plane.remove("ca_files");
        }
        add_ca_files(control_plane, &self.ca_files);
        if !self.network_ca_files.is_empty() {
            add_ca_files(section(document, "network")?, &self.network_ca_files);
        }
        if let Some(proxy) = &self.proxy {
            set(section(document, "network")?, "proxy", proxy);
        }
        if let Some(file) = &self.proxy_password_file {
            set(section(document, "network")?, "proxy_password_file", &file.to_string_lossy());
        }
        if let Some(scheme) = &self.proxy_auth {
            set(section(document, "network")?, "proxy_auth", scheme);
        }
        if let Some(file) = &self.keytab_file {
            let kerberos = section(document, "kerberos")?;
            set(kerberos, "keytab_file", &file.to_string_lossy());
            add_to_list(kerberos, "kdc", self.kdcs.iter().cloned());
        }
        Some(())
    }
}

/// Returns the item's text. An empty text counts as missing, because `legate init` writes empty values.
fn text_of(item: Option<&Item>) -> Option<&str> {
    item?.as_str().filter(|text| !text.is_empty())
}

fn control_plane_key<'a>(document: &'a DocumentMut, key: &str) -> Option<&'a str> {
    text_of(document.get("control_plane")?.get(key))
}

fn add_ca_files(table: &mut dyn TableLike, files: &[PathBuf]) {
    add_to_list(table, "ca_files", files.iter().map(|file| file.to_string_lossy().into_owned()));
}

fn section<'a>(document: &'a mut DocumentMut, name: &str) -> Option<&'a mut dyn TableLike> {
    document.entry(name).or_insert_with(toml_edit::table).as_table_like_mut()
}

fn set(table: &mut dyn TableLike, key: &str, text: &str) {
    if table.get(key).and_then(Item::as_str) != Some(text) {
        replace(table, key, text.into());
    }
}

fn add_to_list(table: &mut dyn TableLike, key: &str, wanted: impl Iterator<Item = String>) {
    for text in wanted {
        let mut list = match table.get(key).and_then(Item::as_value) {
            Some(Value::Array(list)) => list.clone(),
            alone => alone.and_then(Value::as_str).into_iter().collect::<Array>(),
        };
        if !list.iter().any(|item| item.as_str().is_some_and(|item| item.trim() == text)) {
            list.push(text);
            replace(table, key, list.into());
        }
    }
}

/// Sets `key` to `new`, and keeps the comments around the old value.
fn replace(table: &mut dyn TableLike, key: &str, mut new: Value) {
    match table.get_mut(key).and_then(Item::as_value_mut) {
        Some(old) => {
            *new.decor_mut() = old.decor().clone();
            *old = new;
        }
        None => drop(table.insert(key, Item::Value(new))),
    }
}
