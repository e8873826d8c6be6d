//! Reads a policy as a Git repository holds it: as a config directory, as loose files, or as Helm values.
//!
//! Nothing else has to exist, so neither `agent.toml` nor the CA files that a connection names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use legate_policy::parse::{Source, decode_text, parse_policy, read_bounded, unreadable};
use legate_policy::{ConfigDir, Policy, Problem, Problems};
use serde_json::{Map, Value};

use crate::warnings::{connection_warnings, rule_warnings};

/// Where the chart's values are in a values file, an umbrella chart's values, a Flux release and an Argo CD application.
const VALUES_POINTERS: [&str; 4] = ["", "/legate", "/spec/values", "/spec/source/helm/valuesObject"];
const VALUES_KEYS: [&str; 5] =
    ["allowlist", "connections", "allowlistConfigMap", "connectionConfigMaps", "controlPlane"];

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
    pub(crate) settings: Option<Settings>,
}

/// The content of `agent.toml`, or the Helm values.
pub(crate) struct Settings {
    file: PathBuf,
    pub(crate) is_helm: bool,
    pub(crate) keys: Map<String, Value>,
}

impl PolicyFiles {
    /// Reads a folder, a Helm values file, an allowlist or one connection file.
    pub fn read(path: &Path) -> Result<Self, Problems> {
        let extension = path.extension().and_then(|extension| extension.to_str()).map(str::to_lowercase);
        let mut sources = Sources { base: path.parent().unwrap_or(path).into(), ..Sources::default() };
        match extension.as_deref() {
            _ if path.is_dir() => sources.add_folder(path)?,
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

    /// Says which parts of the agent's policy are somewhere else.
    pub fn left_out(&self) -> Vec<String> {
        let Some(Settings { keys, is_helm: true, .. }) = &self.sources.settings else { return Vec::new() };
        let allowlist = keys.get("allowlistConfigMap").and_then(|map| map["name"].as_str());
        let connections = keys.get("connectionConfigMaps").and_then(Value::as_array).into_iter().flatten();
        let names = allowlist
            .into_iter()
            .chain(connections.filter_map(Value::as_str))
            .filter(|name| !name.is_empty());
        names
            .map(|name| {
                format!("The policy in the ConfigMap {name} is not in these values, so it was not read.")
            })
            .collect()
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

    /// The CA files that a connection names, each with its content if the file is here.
    pub(crate) fn ca_files(&self, connection: &str) -> Vec<(String, Option<Vec<u8>>)> {
        let keys = Value::from(
            self.sources
                .connections
                .get(connection)
                .and_then(|source| source.json().ok())
                .unwrap_or_default(),
        );
        self.with_contents(&keys["tls"]["ca_files"])
    }

    pub(crate) fn with_contents(&self, names: &Value) -> Vec<(String, Option<Vec<u8>>)> {
        let names = names
            .as_array()
            .map_or(std::slice::from_ref(names), Vec::as_slice)
            .iter()
            .filter_map(Value::as_str);
        names.map(|name| (name.to_owned(), read_bounded(&self.sources.base.join(name)).ok())).collect()
    }
}

impl Settings {
    /// The chart's default is two replicas with persistent state.
    fn lacks_label_key(&self) -> bool {
        let values = Value::from(self.keys.clone());
        let keeps_one_key = values["replicas"] == 1 && values["persistence"]["enabled"] != false;
        self.is_helm && !keeps_one_key && values["labelKeySecret"]["name"].as_str().is_none_or(str::is_empty)
    }
}

fn problem(file: &Path, message: impl Into<String>) -> Problem {
    Problem { file: file.into(), line: None, message: message.into() }
}

fn read_text(file: &Path) -> Result<String, Problem> {
    decode_text(file, &read_bounded(file).map_err(|error| unreadable(file, &error))?)
}

impl Sources {
    fn parse(self) -> Result<PolicyFiles, Problems> {
        let empty = Source::for_review(Path::new(""), String::new());
        let policy = parse_policy(self.allowlist.as_ref().unwrap_or(&empty), &self.connections)?;
        Ok(PolicyFiles { policy, sources: self })
    }

    fn add_folder(&mut self, folder: &Path) -> Result<(), Problem> {
        let directory = ConfigDir::new(folder);
        self.base = folder.into();
        if directory.agent_file().exists() {
            let (file, text) = (directory.agent_file(), read_text(&directory.agent_file())?);
            self.settings =
                Some(Settings { keys: Source::for_review(&file, text).json()?, file, is_helm: false });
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
                "it has no allowlist.toml, connections/ or values.yaml; give the folder or the file that has the policy",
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
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let name = name.strip_suffix(".toml").unwrap_or(&name).to_owned();
        self.connections.insert(name, Source::for_review(file, read_text(file)?));
        Ok(())
    }

    fn add_values(&mut self, file: &Path) -> Result<(), Problem> {
        let document: Value = serde_saphyr::from_str(&read_text(file)?).map_err(|error| Problem {
            line: error.location().map(|at| at.line() as usize),
            // The parser's own message quotes the file, which may hold a password by mistake.
            ..problem(file, "not valid YAML; check the indentation, that no key is repeated, and that the file has one document")
        })?;
        let mut places = VALUES_POINTERS.iter().filter_map(|pointer| document.pointer(pointer)?.as_object());
        let keys = places.find(|keys| VALUES_KEYS.iter().any(|key| keys.contains_key(*key)));
        let keys = keys.ok_or_else(|| {
            problem(
                file,
                "it has neither `allowlist` nor `connections`; give the values of the chart `legate`",
            )
        })?;

        // As in the chart, a value that is empty or null stands for no file.
        let source = |key: String, value: &Value| match value {
            Value::Null => Ok(None),
            Value::String(text) if text.is_empty() => Ok(None),
            Value::String(text) => {
                Ok(Some(Source::for_review(Path::new(&format!("{}[{key}]", file.display())), text.clone())))
            }
            _ => Err(problem(
                file,
                format!("`{key}` must be the text of a TOML file; write `|` after its colon"),
            )),
        };
        self.allowlist = source("allowlist".into(), keys.get("allowlist").unwrap_or_default())?;
        let connections = match keys.get("connections").unwrap_or_default() {
            Value::Object(connections) => Some(connections),
            Value::Null => None,
            _ => return Err(problem(file, "`connections` must map each name to the text of its file")),
        };
        for (name, text) in connections.into_iter().flatten() {
            self.connections
                .extend(source(format!("connections.{name}"), text)?.map(|source| (name.clone(), source)));
        }
        self.settings = Some(Settings { file: file.into(), is_helm: true, keys: keys.clone() });
        Ok(())
    }
}
