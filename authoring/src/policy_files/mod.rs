//! Reads a policy as a Git repository holds it: as a config directory, as loose files, or as Helm values.
//!
//! Nothing else has to exist, so neither `agent.toml` nor the CA files that a connection names.

mod values;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use legate_policy::parse::{Source, decode_text, parse_policy, read_bounded, unreadable};
use legate_policy::{ConfigDir, Policy, Problem, Problems};
use serde_json::{Map, Value};

use crate::connection_review::list;
use crate::warnings::{connection_warnings, rule_warnings};

/// How deep in a folder other policy files are looked for.
const MAX_FOLDER_DEPTH: usize = 4;

/// A policy, and the files that it was read from.
pub struct PolicyFiles {
    /// The allowlist and the connections.
    pub policy: Policy,
    pub(crate) sources: Sources,
}

#[derive(Default)]
pub(crate) struct Sources {
    /// The folder at which the relative paths in the files start.
    base: PathBuf,
    allowlist: Option<Source>,
    connections: BTreeMap<String, Source>,
    hooks: BTreeMap<String, Source>,
    pub(crate) settings: Option<Settings>,
    /// The TOML and YAML files in the folder that are not part of the policy as it was read, each with a hash of its
    /// content. A deployment may still use them.
    pub(crate) unread: BTreeMap<String, [u8; 32]>,
}

/// The content of `agent.toml`, or the Helm values.
pub(crate) struct Settings {
    file: PathBuf,
    pub(crate) is_helm: bool,
    pub(crate) keys: Map<String, Value>,
    /// The parts of a YAML file that can add to the values or override them, such as Flux's `valuesFrom`.
    pub(crate) overrides: Vec<(String, Value)>,
}

impl PolicyFiles {
    /// Reads a folder, a Helm values file, an allowlist or one connection file.
    pub fn read(path: &Path) -> Result<Self, Problems> {
        let extension = path.extension().and_then(|extension| extension.to_str()).map(str::to_lowercase);
        let folder = path.parent().unwrap_or(path);
        let base = folder.parent().filter(|_| folder.ends_with("connections")).unwrap_or(folder);
        let mut sources = Sources { base: base.into(), ..Sources::default() };
        match extension.as_deref() {
            _ if path.is_dir() => {
                sources.add_folder(path)?;
                sources.add_unread(path, 0)?;
            }
            Some("toml") if path.ends_with("agent.toml") => {
                return Err(
                    problem(path, "this file has no allowlist and no connection; give its folder").into()
                );
            }
            Some("toml") => sources.add_toml(path)?,
            Some("yaml" | "yml" | "json") => sources.add_values(path)?,
            _ if path.exists() => {
                return Err(
                    problem(path, "give a folder, a .toml file, or Helm values in a .yaml file").into()
                );
            }
            _ => return Err(problem(path, "no such file or folder").into()),
        }
        sources.parse()
    }

    /// Like [`Self::read`], but an empty folder is a policy that allows nothing. A repository starts like that.
    pub fn read_or_empty(path: &Path) -> Result<Self, Problems> {
        let is_empty = path.read_dir().is_ok_and(|mut entries| entries.next().is_none());
        if is_empty { Sources::default().parse() } else { Self::read(path) }
    }

    /// Wraps a policy that is loaded already. `edited` is the name and the text of the one connection whose file
    /// differs between two such policies.
    pub fn of_loaded(policy: Policy, edited: Option<(&str, &str)>) -> Self {
        let source =
            |(name, text): (&str, &str)| (name.to_owned(), Source::for_review(Path::new(name), text.into()));
        Self {
            policy,
            sources: Sources { connections: edited.map(source).into_iter().collect(), ..Sources::default() },
        }
    }

    /// Says which parts of the agent's policy are somewhere else.
    pub fn left_out(&self) -> Vec<String> {
        let Sources { settings, unread, .. } = &self.sources;
        let mut notes = settings.iter().flat_map(Settings::left_out).collect::<Vec<_>>();
        notes.extend(
            (!unread.is_empty()).then(|| format!("These files were not read: {}.", list(unread.keys()))),
        );
        notes
    }

    /// Returns warnings about files that load, but probably do not do what the admin meant.
    pub fn warnings(&self) -> Vec<Problem> {
        let Sources { allowlist, connections, settings, .. } = &self.sources;
        // Whether there is a proxy also depends on the agent's environment.
        let mut warnings =
            allowlist.as_ref().map_or_else(Vec::new, |file| rule_warnings(&self.policy, file.file(), true));
        for connection in self.policy.connections() {
            let Some(source) = connections.get(&connection.name) else { continue };
            let found = connection_warnings(connection, allowlist.as_ref().map(|_| &self.policy));
            warnings.extend(found.into_iter().map(|warning| warning.locate(source.file(), Some(source))));
        }
        let has_masks = self
            .policy
            .connections()
            .flat_map(|connection| &connection.filters)
            .any(|filter| filter.rule.masks_values());
        let lacking = settings.iter().filter(|settings| has_masks && settings.lacks_label_key());
        warnings.extend(lacking.map(|settings| {
            problem(&settings.file, "a connection has masks, and the agent will refuse it without a key that its replicas share; set `labelKeySecret`")
        }));
        warnings
    }

    /// The certificate files that a connection names.
    pub(crate) fn certificates_of(&self, connection: &str) -> Vec<Certificate> {
        let keys = self.sources.connections.get(connection).and_then(|source| source.json().ok());
        self.certificates_in(&keys.unwrap_or_default().remove("tls").unwrap_or_default())
    }

    /// The certificate files that `table` names, at any depth.
    pub(crate) fn certificates_in(&self, table: &Value) -> Vec<Certificate> {
        let mut found = Vec::new();
        for (key, value) in table.as_object().into_iter().flatten() {
            let names = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter();
            let names =
                names.filter_map(Value::as_str).filter(|_| key == "ca_files" || key == "client_cert_file");
            found.extend(names.map(|name| Certificate {
                file: name.into(),
                is_authority: key == "ca_files",
                content: read_bounded(&self.sources.base.join(name)).ok(),
            }));
            found.extend(self.certificates_in(value));
        }
        found
    }
}

/// A file with a CA or a client certificate.
#[derive(PartialEq, Eq)]
pub(crate) struct Certificate {
    pub(crate) file: String,
    pub(crate) is_authority: bool,
    /// This is `None` if the file is not here.
    content: Option<Vec<u8>>,
}

fn problem(file: &Path, message: impl Into<String>) -> Problem {
    Problem { file: file.into(), line: None, message: message.into() }
}

fn name_of(file: &Path) -> String {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    name.strip_suffix(".toml").unwrap_or(&name).to_owned()
}

fn read_text(file: &Path) -> Result<String, Problem> {
    decode_text(file, &read_bounded(file).map_err(|error| unreadable(file, &error))?)
}

impl Sources {
    fn parse(self) -> Result<PolicyFiles, Problems> {
        let empty = Source::for_review(Path::new(""), String::new());
        let policy = parse_policy(self.allowlist.as_ref().unwrap_or(&empty), &self.connections, &self.hooks)?;
        Ok(PolicyFiles { policy, sources: self })
    }

    fn add_folder(&mut self, folder: &Path) -> Result<(), Problem> {
        let directory = ConfigDir::new(folder);
        self.base = folder.into();
        if directory.agent_file().exists() {
            let (file, text) = (directory.agent_file(), read_text(&directory.agent_file())?);
            self.settings = Some(Settings {
                keys: Source::for_review(&file, text).json()?,
                file,
                is_helm: false,
                overrides: Vec::new(),
            });
        }
        for file in directory.hook_files()? {
            self.hooks.insert(name_of(&file), Source::for_review(&file, read_text(&file)?));
        }
        let values = ["values.yaml", "values.yml"]
            .map(|name| folder.join(name))
            .into_iter()
            .find(|file| file.exists());
        // Beside `agent.toml` or `connections/`, the agent would not read any other file either.
        if self.settings.is_some() || folder.join("connections").exists() {
            directory.connection_files()?.iter().try_for_each(|file| self.add_connection(file))?;
            Some(directory.allowlist_file())
                .filter(|file| file.exists())
                .iter()
                .try_for_each(|file| self.add_toml(file))?;
        } else {
            ConfigDir::toml_files_in(folder)?.iter().try_for_each(|file| self.add_toml(file))?;
        }
        match (self.allowlist.is_some() || !self.connections.is_empty() || self.settings.is_some(), values) {
            (true, None) => Ok(()),
            (false, Some(values)) => self.add_values(&values),
            // The policy files may be passed to Helm with `--set-file`, and then the values have no policy of their own.
            (true, Some(values)) => {
                let mut others = Self::default();
                others.add_values(&values)?;
                let is_ambiguous = others.allowlist.is_some() || !others.connections.is_empty();
                self.settings = self.settings.take().or(others.settings);
                match is_ambiguous {
                    true => Err(problem(
                        folder,
                        "both its .toml files and its Helm values have a policy; keep one, or give the values file itself",
                    )),
                    false => Ok(()),
                }
            }
            (false, None) => Err(problem(
                folder,
                "it has no allowlist.toml, connections/ or values.yaml; give the folder or the file that has the policy. An empty folder stands for an old policy that allows nothing",
            )),
        }
    }

    /// Only the allowlist has rules, so its content tells a loose file's kind if its name does not.
    fn add_toml(&mut self, file: &Path) -> Result<(), Problem> {
        let source = Source::for_review(file, read_text(file)?);
        let has_rules = || {
            source
                .json()
                .is_ok_and(|keys| ["allow", "deny", "device"].iter().any(|key| keys.contains_key(*key)))
        };
        if !file.ends_with("allowlist.toml") && !has_rules() {
            return self.add_connection(file);
        }
        match self.allowlist.replace(source) {
            Some(first) => Err(problem(
                file,
                format!(
                    "{} is an allowlist too, and an agent has only one; give one of the files",
                    first.file().display()
                ),
            )),
            None => Ok(()),
        }
    }

    fn add_connection(&mut self, file: &Path) -> Result<(), Problem> {
        self.connections.insert(name_of(file), Source::for_review(file, read_text(file)?));
        Ok(())
    }

    fn add_unread(&mut self, folder: &Path, depth: usize) -> Result<(), Problem> {
        for entry in folder.read_dir().map_err(|error| unreadable(folder, &error))? {
            let entry = entry.map_err(|error| unreadable(folder, &error))?;
            let (path, name) = (entry.path(), entry.file_name().to_string_lossy().to_lowercase());
            let connections = self.connections.values().chain(self.hooks.values());
            let mut read = connections
                .chain(&self.allowlist)
                .map(Source::file)
                .chain(self.settings.iter().map(|settings| &*settings.file));
            if name.starts_with('.') || name == "secrets" {
                continue;
            } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) && depth < MAX_FOLDER_DEPTH {
                self.add_unread(&path, depth + 1)?;
            } else if [".toml", ".yaml", ".yml"].iter().any(|suffix| name.ends_with(suffix))
                && !read.any(|file| file.as_os_str() == path.as_os_str())
            {
                let content = read_bounded(&path).map_err(|error| unreadable(&path, &error))?;
                let name = path.strip_prefix(&self.base).unwrap_or(&path).display().to_string();
                self.unread.insert(name, legate_protocol::sha256(&content));
            }
        }
        Ok(())
    }
}
