//! The config directory: reading it at the start, and again while the agent runs.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::policy::Digest;
use crate::reading::Source;
use crate::units::{NAME_RULE, is_name};
use crate::{
    AgentConfig, AgentRestrictions, Connection, Grant, Policy, Problem, Problems, Rules, allowlist_file,
    connection, salvage,
};

type Grants = BTreeMap<String, (Digest, Grant)>;

/// The files that a reload must not read.
#[derive(Clone, Debug, Default)]
pub struct Unsettled {
    /// They are still being written, and stay as they were.
    pub recent: Vec<PathBuf>,
    /// They have been changing for too long, and count as broken.
    pub overdue: Vec<PathBuf>,
    /// They count as broken for another reason.
    pub refused: Vec<Problem>,
}

impl Unsettled {
    /// Whether `file` is one of them.
    pub fn contains(&self, file: &Path) -> bool {
        self.recent
            .iter()
            .chain(&self.overdue)
            .chain(self.refused.iter().map(|problem| &problem.file))
            .any(|unsettled| unsettled == file)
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

    /// The folder.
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

    /// Reads every file, and reports the faults of all of them.
    pub fn load(&self) -> Result<(AgentConfig, Policy), Problems> {
        let mut problems = Vec::new();
        let agent = self.agent().map_err(|problem| problems.push(problem));
        let rules = self.read_rules(None).map_err(|faults| problems.extend(faults.0));
        let grants = agent
            .as_ref()
            .map(|agent| self.grants(agent, &Grants::new(), &Unsettled::default(), &mut problems))
            .unwrap_or_default();
        match (agent, rules) {
            (Ok(agent), Ok(rules)) => Problems::or(problems, (agent, Policy::new(rules, grants))),
            _ => Err(Problems(problems)),
        }
    }

    /// Reads the allowlist and the connections. A broken connection file is left out, and reported.
    pub fn load_what_loads(&self, agent: &AgentConfig) -> Result<(Policy, Vec<Problem>), Problems> {
        let mut problems = Vec::new();
        let grants = self.grants(agent, &Grants::new(), &Unsettled::default(), &mut problems);
        Ok((Policy::new(self.read_rules(None)?, grants), problems))
    }

    /// Reads the allowlist and the connections again (LEGATE-SEC-015).
    ///
    /// A broken allowlist leaves the last good one in force, with the deny rules that can still be read on
    /// top. A missing one allows nothing. A broken connection file stops serving, and harms no other.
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
        let rules = if unsettled.recent.contains(&self.allowlist_file()) {
            previous.rules.clone()
        } else if unsettled.contains(&self.allowlist_file()) {
            self.rules_while_broken(&previous.rules)
        } else {
            self.read_rules(Some(&previous.rules)).unwrap_or_else(|faults| {
                problems.extend(faults.0);
                self.rules_while_broken(&previous.rules)
            })
        };
        let grants = self.grants(agent, &previous.grants, unsettled, &mut problems);
        (Policy::new(rules, grants), problems)
    }

    /// Reads `agent.toml` alone.
    pub fn agent(&self) -> Result<AgentConfig, Problem> {
        AgentConfig::parse(&Source::read(&self.agent_file(), &self.0)?)
    }

    /// Reads what it can of an `agent.toml` that does not load.
    pub fn agent_restrictions(&self) -> AgentRestrictions {
        let source = Source::read_lossy(&self.agent_file(), &self.0);
        source.map(|source| salvage::agent_restrictions(&source)).unwrap_or_default()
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
            _ => Ok((digest, allowlist_file::parse(&source)?.into())),
        }
    }

    fn rules_while_broken(&self, in_force: &(Digest, Arc<Rules>)) -> (Digest, Arc<Rules>) {
        let (file, (digest, rules)) = (self.allowlist_file(), in_force);
        if let Ok(false) = file.try_exists() {
            return (legate_protocol::sha256(b""), Arc::default());
        }
        let stricter = Source::read_lossy(&file, &self.0).ok().and_then(|source| {
            let rules = salvage::with_readable_denials(rules, &source)?;
            Some((legate_protocol::sha256(&[*digest, source.digest()].concat()), rules.into()))
        });
        stricter.unwrap_or_else(|| in_force.clone())
    }

    fn grants(
        &self,
        agent: &AgentConfig,
        previous: &Grants,
        unsettled: &Unsettled,
        problems: &mut Vec<Problem>,
    ) -> Grants {
        let mut grants = previous.clone();
        grants.retain(|name, _| unsettled.recent.contains(&self.connection_file(name)));
        let files = self.connection_files().map_err(|problem| problems.push(problem)).unwrap_or_default();
        for file in files.iter().filter(|file| !unsettled.contains(file)) {
            match self.grant(file, agent) {
                Ok((name, digest, grant)) => {
                    // The very same value keeps its pooled sockets, and lets its waiting jobs go on.
                    let unchanged = previous.get(&name).map(|(_, old)| old).filter(|old| **old == grant);
                    grants.insert(name, (digest, unchanged.cloned().unwrap_or(grant)));
                }
                Err(problem) => problems.push(problem),
            }
        }
        for (name, message) in values_that_show_secrets(&grants) {
            problems.push(Problem { file: self.connection_file(&name), line: None, message });
            grants.remove(&name);
        }
        grants
    }

    fn grant(&self, file: &Path, agent: &AgentConfig) -> Result<(String, Digest, Grant), Problem> {
        let name = file
            .file_name()
            .and_then(|name| name.to_str()?.strip_suffix(".toml"))
            .filter(|name| is_name(name));
        let name = name.ok_or_else(|| Problem {
            file: file.to_owned(),
            line: None,
            message: format!("a connection file is NAME.toml, where NAME is {NAME_RULE}; rename it"),
        })?;
        let source = Source::read(file, &self.0)?;
        Ok((name.to_owned(), source.digest(), connection::parse(name, &source, Some(agent))?))
    }

    /// The files in `connections/`.
    ///
    /// Hidden files are passed over: editors and Kubernetes keep their own there.
    pub fn connection_files(&self) -> Result<Vec<PathBuf>, Problem> {
        let folder = self.0.join("connections");
        let listing = std::fs::read_dir(&folder).and_then(|entries| entries.collect::<io::Result<Vec<_>>>());
        let entries = match listing {
            Ok(entries) => entries,
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            Err(error) => {
                let message = format!("cannot be listed ({error}); make it a folder that legate may read");
                return Err(Problem { file: folder, line: None, message });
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

/// Each connection with a stored value that some connection treats as a secret, and the message for it.
/// A value is not scrubbed, so it would be a way round the scrubbing.
fn values_that_show_secrets(grants: &Grants) -> Vec<(String, String)> {
    let connections = || {
        grants.values().filter_map(|(_, grant)| match grant {
            Grant::Approved(connection) => Some(connection),
            Grant::Revoked => None,
        })
    };
    let with_values = connections().filter(|connection| !connection.credential.stored_values.is_empty());
    let faults = with_values.filter_map(|own| {
        Some((own.name.clone(), connections().find_map(|other| value_showing_a_secret(own, other))?))
    });
    faults.collect()
}

/// The message for a stored value of `own` that `other` treats as a secret, if there is one.
pub fn value_showing_a_secret(own: &Connection, other: &Connection) -> Option<String> {
    let (value, secret) = own.credential.value_showing_a_secret_of(&other.credential)?;
    Some(format!(
        "`{value}` under [values] is never scrubbed, but it reads the secret `{secret}` of the connection \
         `{}`; name another field of the store, or put both in the same table",
        other.name
    ))
}
