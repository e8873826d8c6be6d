//! Loads the config directory at startup, and reloads it while the agent runs.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::allowlist_file::parse_allowlist;
use crate::connection::parse_connection;
use crate::policy::{Digest, Hooks};
use crate::toml_reader::Source;
use crate::units::{NAME_RULE, is_name};
use crate::{
    AgentConfig, AgentRestrictions, ConnectionState, Hook, Policy, Problem, Problems, Rules, broken_file,
};

type ConnectionStates = BTreeMap<String, (Digest, ConnectionState)>;

/// The files that a reload must not read.
#[derive(Clone, Debug, Default)]
pub struct Unsettled {
    /// These files are still being written, so their previous content stays in use.
    pub recent: BTreeSet<PathBuf>,
    /// These files have been changing for too long, and count as broken.
    pub overdue: BTreeSet<PathBuf>,
    /// These files count as broken for another reason.
    pub refused: Vec<Problem>,
    /// If this is set, a file that is in force is read again only if it is listed here.
    pub changed: Option<BTreeSet<PathBuf>>,
}

impl Unsettled {
    /// Returns whether `file` is still being written, or counts as broken.
    pub fn contains(&self, file: &Path) -> bool {
        self.recent.contains(file)
            || self.overdue.contains(file)
            || self.refused.iter().any(|problem| problem.file == file)
    }

    /// Returns whether the content that was last read from `file` stays in force.
    pub fn keeps(&self, file: &Path) -> bool {
        self.recent.contains(file)
            || self.changed.as_ref().is_some_and(|changed| !changed.contains(file) && !self.contains(file))
    }
}

/// The folder that holds `agent.toml`, `allowlist.toml` and `connections/`.
#[derive(Clone, Debug)]
pub struct ConfigDir(PathBuf);

impl ConfigDir {
    /// Names the folder, without reading it.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// Returns the folder's path.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// `agent.toml`.
    pub fn agent_file(&self) -> PathBuf {
        self.0.join("agent.toml")
    }

    /// `allowlist.toml`.
    pub fn allowlist_file(&self) -> PathBuf {
        self.0.join("allowlist.toml")
    }

    /// The file of the connection `name`.
    pub fn connection_file(&self, name: &str) -> PathBuf {
        self.0.join(format!("connections/{name}.toml"))
    }

    /// The file of the hook `name`.
    pub fn hook_file(&self, name: &str) -> PathBuf {
        self.0.join(format!("hooks/{name}.toml"))
    }

    /// Reads every file, and reports the problems in all of them.
    pub fn load(&self) -> Result<(AgentConfig, Policy), Problems> {
        let mut problems = Vec::new();
        let agent = self.agent().map_err(|problem| problems.push(problem));
        let rules = self.read_rules(None).map_err(|errors| problems.extend(errors.0));
        let (connection_states, hooks) = agent
            .as_ref()
            .map(|agent| self.connections_and_hooks(agent, None, &Unsettled::default(), &mut problems))
            .unwrap_or_default();
        match (agent, rules) {
            (Ok(agent), Ok(rules)) => {
                Problems::or(problems, (agent, Policy::new(rules, connection_states, hooks)))
            }
            _ => Err(Problems(problems)),
        }
    }

    /// Reads the allowlist and the connections. A broken connection file is left out, and reported.
    pub fn load_what_loads(&self, agent: &AgentConfig) -> Result<(Policy, Vec<Problem>), Problems> {
        let mut problems = Vec::new();
        let (connection_states, hooks) =
            self.connections_and_hooks(agent, None, &Unsettled::default(), &mut problems);
        Ok((Policy::new(self.read_rules(None)?, connection_states, hooks), problems))
    }

    /// Reads the allowlist and the connections again (LEGATE-SEC-015).
    ///
    /// If the allowlist is broken, the last good one stays in force, together with each deny rule that can
    /// still be read. A missing allowlist allows nothing. A broken connection file stops only that
    /// connection.
    pub fn reload(
        &self,
        agent: &AgentConfig,
        previous: &Policy,
        unsettled: &Unsettled,
    ) -> (Policy, Vec<Problem>) {
        let overdue = |file: &PathBuf| Problem {
            file: file.clone(),
            line: None,
            message: "it keeps changing; save it once, by rename".into(),
        };
        let mut problems: Vec<_> =
            unsettled.overdue.iter().map(overdue).chain(unsettled.refused.clone()).collect();
        let rules = if unsettled.keeps(&self.allowlist_file()) {
            previous.rules.clone()
        } else if unsettled.contains(&self.allowlist_file()) {
            self.rules_while_broken(&previous.rules)
        } else {
            self.read_rules(Some(&previous.rules)).unwrap_or_else(|errors| {
                problems.extend(errors.0);
                self.rules_while_broken(&previous.rules)
            })
        };
        let (connection_states, hooks) =
            self.connections_and_hooks(agent, Some(previous), unsettled, &mut problems);
        (Policy::new(rules, connection_states, hooks), problems)
    }

    /// Reads `agent.toml` alone.
    pub fn agent(&self) -> Result<AgentConfig, Problem> {
        AgentConfig::parse(&Source::read(&self.agent_file(), &self.0)?)
    }

    /// Reads the restrictions that are still readable in an `agent.toml` that does not load.
    pub fn agent_restrictions(&self) -> AgentRestrictions {
        let source = broken_file::read(&self.agent_file(), &self.0);
        source.map(|source| broken_file::agent_restrictions(&source)).unwrap_or_default()
    }

    /// Reads `allowlist.toml` alone.
    pub fn rules(&self) -> Result<Arc<Rules>, Problems> {
        self.read_rules(None).map(|(_, rules)| rules)
    }

    fn read_rules(&self, previous: Option<&(Digest, Arc<Rules>)>) -> Result<(Digest, Arc<Rules>), Problems> {
        let source = Source::read(&self.allowlist_file(), &self.0)?;
        let digest = source.digest();
        match previous {
            Some(unchanged) if unchanged.0 == digest => Ok(unchanged.clone()),
            _ => Ok((digest, parse_allowlist(&source)?.into())),
        }
    }

    fn rules_while_broken(&self, in_force: &(Digest, Arc<Rules>)) -> (Digest, Arc<Rules>) {
        let (file, (digest, rules)) = (self.allowlist_file(), in_force);
        if let Ok(false) = file.try_exists() {
            return (legate_protocol::sha256(b""), Arc::default());
        }
        let stricter = broken_file::read(&file, &self.0).ok().and_then(|source| {
            let rules = broken_file::with_readable_deny_rules(rules, &source)?;
            Some((legate_protocol::sha256(&[*digest, source.digest()].concat()), rules.into()))
        });
        stricter.unwrap_or_else(|| in_force.clone())
    }

    fn connections_and_hooks(
        &self,
        agent: &AgentConfig,
        previous: Option<&Policy>,
        unsettled: &Unsettled,
        problems: &mut Vec<Problem>,
    ) -> (ConnectionStates, Hooks) {
        let none = (ConnectionStates::new(), Hooks::new());
        let (old_states, old_hooks) =
            previous.map_or((&none.0, &none.1), |policy| (&policy.connection_states, &policy.hooks));
        let mut connection_states = self.connection_states(agent, old_states, unsettled, problems);
        let hooks = self.hooks(agent, old_hooks, unsettled, problems);
        for (name, message) in values_that_expose_secrets(&connection_states, &hooks) {
            problems.push(Problem { file: self.connection_file(&name), line: None, message });
            connection_states.remove(&name);
        }
        (connection_states, hooks)
    }

    fn connection_states(
        &self,
        agent: &AgentConfig,
        previous: &ConnectionStates,
        unsettled: &Unsettled,
        problems: &mut Vec<Problem>,
    ) -> ConnectionStates {
        let mut connection_states = previous.clone();
        connection_states.retain(|name, _| unsettled.keeps(&self.connection_file(name)));
        let files = self.connection_files().map_err(|problem| problems.push(problem)).unwrap_or_default();
        for file in &to_read(files, &connection_states, unsettled) {
            match self.connection_state(file, agent) {
                Ok((name, digest, connection_state)) => {
                    // An unchanged connection keeps its `Arc`, so its pooled sockets and waiting jobs
                    // survive.
                    let unchanged =
                        previous.get(&name).map(|(_, old)| old).filter(|old| **old == connection_state);
                    connection_states.insert(name, (digest, unchanged.cloned().unwrap_or(connection_state)));
                }
                Err(problem) => problems.push(problem),
            }
        }

        connection_states
    }

    fn connection_state(
        &self,
        file: &Path,
        agent: &AgentConfig,
    ) -> Result<(String, Digest, ConnectionState), Problem> {
        let name = name_of(file, "connection")?;
        let source = Source::read(file, &self.0)?;
        Ok((name.to_owned(), source.digest(), parse_connection(name, &source, Some(agent))?))
    }

    /// A broken file stops only its own hook.
    fn hooks(
        &self,
        agent: &AgentConfig,
        previous: &Hooks,
        unsettled: &Unsettled,
        problems: &mut Vec<Problem>,
    ) -> Hooks {
        let mut hooks = previous.clone();
        hooks.retain(|name, _| unsettled.keeps(&self.hook_file(name)));
        let files = self.hook_files().map_err(|problem| problems.push(problem)).unwrap_or_default();
        let read = |file: &PathBuf| {
            let (name, source) = (name_of(file, "hook")?, Source::read(file, &self.0)?);
            Ok((name.to_owned(), (source.digest(), Hook::parse(name, &source, Some(agent))?.into())))
        };
        let files = to_read(files, &hooks, unsettled);
        let loaded = files.iter().map(read);
        hooks.extend(loaded.filter_map(|hook| hook.map_err(|problem| problems.push(problem)).ok()));
        hooks
    }

    /// Lists the files in `hooks/`.
    pub fn hook_files(&self) -> Result<Vec<PathBuf>, Problem> {
        Self::toml_files_in(&self.0.join("hooks"))
    }

    /// Lists the files in `connections/`.
    pub fn connection_files(&self) -> Result<Vec<PathBuf>, Problem> {
        Self::toml_files_in(&self.0.join("connections"))
    }

    /// Lists the TOML files in `folder`.
    ///
    /// Hidden files are skipped, because editors and Kubernetes keep their own files there.
    pub fn toml_files_in(folder: &Path) -> Result<Vec<PathBuf>, Problem> {
        let listing = std::fs::read_dir(folder).and_then(|entries| entries.collect::<io::Result<Vec<_>>>());
        let entries = match listing {
            Ok(entries) => entries,
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            Err(error) => {
                let is_wrong =
                    matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::NotADirectory);
                let remedy = if is_wrong { "; make it a folder that legate may read" } else { "" };
                let message = format!("cannot be listed ({error}){remedy}");
                return Err(Problem { file: folder.into(), line: None, message });
            }
        };
        let is_connection = |entry: &&std::fs::DirEntry| {
            let name = entry.file_name().to_string_lossy().to_lowercase();
            !name.starts_with('.') && (name.ends_with(".toml") || name.ends_with(".toml.txt"))
        };
        let mut files: Vec<_> = entries.iter().filter(is_connection).map(std::fs::DirEntry::path).collect();
        files.sort();
        Ok(files)
    }
}

/// Leaves out the files that must not be read, and those whose content is `kept`.
fn to_read<T>(mut files: Vec<PathBuf>, kept: &BTreeMap<String, T>, unsettled: &Unsettled) -> Vec<PathBuf> {
    files.retain(|file| {
        !unsettled.contains(file) && !name_of(file, "").is_ok_and(|name| kept.contains_key(name))
    });
    files
}

fn name_of<'f>(file: &'f Path, kind: &str) -> Result<&'f str, Problem> {
    let name = file.file_name().and_then(|name| name.to_str()?.strip_suffix(".toml"));
    name.filter(|name| is_name(name)).ok_or_else(|| Problem {
        file: file.to_owned(),
        line: None,
        message: format!("a {kind} file is NAME.toml, where NAME is {NAME_RULE}; rename it"),
    })
}

/// Parses an allowlist and some named connections and hooks, without the `agent.toml` that they will run under.
pub fn parse_policy(
    allowlist: &Source,
    connections: &BTreeMap<String, Source>,
    hooks: &BTreeMap<String, Source>,
) -> Result<Policy, Problems> {
    let (mut problems, mut states) = (Vec::new(), ConnectionStates::new());
    let rules = parse_allowlist(allowlist).map_err(|errors| problems.extend(errors.0));
    let about = |source: &Source, message| Problem { file: source.file().into(), line: None, message };
    for (name, source) in connections {
        let state = match is_name(name) {
            true => parse_connection(name, source, None),
            false => Err(about(source, format!("a connection's name is {NAME_RULE}; rename it"))),
        };
        match state {
            Ok(state) => drop(states.insert(name.clone(), (source.digest(), state))),
            Err(problem) => problems.push(problem),
        }
    }
    let parse_hook = |(name, source): (&String, &Source)| match is_name(name) {
        true => Ok((name.clone(), (source.digest(), Hook::parse(name, source, None)?.into()))),
        false => Err(about(source, format!("a hook's name is {NAME_RULE}; rename it"))),
    };
    let hooks: Hooks = hooks
        .iter()
        .map(parse_hook)
        .filter_map(|hook| hook.map_err(|problem| problems.push(problem)).ok())
        .collect();
    let exposing = values_that_expose_secrets(&states, &hooks).into_iter();
    problems.extend(exposing.filter_map(|(name, message)| Some(about(connections.get(&name)?, message))));
    match rules {
        Ok(rules) => Problems::or(problems, Policy::new((allowlist.digest(), rules.into()), states, hooks)),
        Err(()) => Err(Problems(problems)),
    }
}

/// Finds each connection with a stored value that is the secret of a connection or a hook, and returns its name and
/// an error message. Values are not redacted, so such a value would expose the secret.
fn values_that_expose_secrets(connection_states: &ConnectionStates, hooks: &Hooks) -> Vec<(String, String)> {
    let connections = || {
        connection_states.values().filter_map(|(_, connection_state)| match connection_state {
            ConnectionState::Approved(connection) => Some(connection),
            ConnectionState::Revoked => None,
        })
    };
    let with_values = connections().filter(|connection| !connection.credential.stored_values.is_empty());
    let errors = with_values.filter_map(|own| {
        let of_connection = connections().find_map(|other| own.exposed_secret_error(other));
        let of_hook = || hooks.values().find_map(|(_, hook)| hook.exposed_secret_error(own));
        Some((own.name.clone(), of_connection.or_else(of_hook)?))
    });
    errors.collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Paused;

    const DENY: &str = "# Ours.\r\n[[deny]]\r\nname = 'lab'\r\nnetworks = '10.9.0.0/16'\r\n";
    const PAUSED: &str = "# Ours.\r\npaused = 'all'\r\n";

    fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(to_bytes).collect()
    }

    /// Returns `text` in each encoding that does not load, with words that the error must have.
    fn unsupported(text: &str) -> [(Vec<u8>, &'static str); 5] {
        let utf32 = format!("\u{feff}{text}").chars().flat_map(|c| u32::from(c).to_le_bytes()).collect();
        [
            (text.replace("\r\n", "\r").into(), "LF or CRLF"),
            (utf16(text, u16::to_le_bytes), "without a byte-order mark"),
            (utf16(text, u16::to_be_bytes), "without a byte-order mark"),
            (utf32, "UTF-32"),
            ([b"# M\xfcller\n", text.as_bytes()].concat(), "save the file as UTF-8"),
        ]
    }

    #[test]
    fn a_file_with_a_byte_order_mark_loads() {
        let (folder, marked) = (tempfile::tempdir().unwrap(), format!("\u{feff}{DENY}"));
        let directory = ConfigDir::new(folder.path());
        for bytes in [utf16(&marked, u16::to_le_bytes), utf16(&marked, u16::to_be_bytes), marked.into()] {
            std::fs::write(directory.allowlist_file(), bytes).unwrap();
            assert_eq!(directory.rules().unwrap().allowlist.specs().1.len(), 1);
        }
    }

    #[test]
    fn another_encoding_is_an_error_but_its_restrictions_still_apply() {
        let folder = tempfile::tempdir().unwrap();
        let directory = ConfigDir::new(folder.path());
        for (bytes, words) in unsupported(DENY) {
            std::fs::write(directory.allowlist_file(), bytes).unwrap();
            let error = directory.rules().unwrap_err().to_string();
            assert!(error.contains("allowlist.toml:") && error.contains(words), "{error}");
            let (_, rules) = directory.rules_while_broken(&Default::default());
            assert_eq!(rules.allowlist.specs().1.len(), 1, "{words}");
        }
        for (bytes, words) in unsupported(PAUSED) {
            std::fs::write(directory.agent_file(), bytes).unwrap();
            assert!(directory.agent().unwrap_err().message.contains(words), "{words}");
            assert_eq!(directory.agent_restrictions().paused, Paused::All, "{words}");
        }
    }
}
