//! The config directory, and the policy that its files add up to.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use legate_allowlist::{Allowlist, Method, Origin, PathPattern};

use crate::reading::Source;
use crate::units::{NAME_RULE, is_name};
use crate::{AgentConfig, Connection, Grant, Problem, Problems, allowlist_file, connection};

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

    /// Reads every file, and reports the faults of all of them.
    pub fn load(&self) -> Result<(AgentConfig, Policy), Problems> {
        let mut problems = Vec::new();
        let agent = self.agent().map_err(|problem| problems.push(problem));
        let allowlist = self.allowlist().map_err(|faults| problems.extend(faults.0));
        let grants = agent.as_ref().map(|agent| self.grants(agent, &mut problems)).unwrap_or_default();
        match (agent, allowlist) {
            (Ok(agent), Ok(allowlist)) => Problems::or(problems, (agent, Policy::new(allowlist, grants))),
            _ => Err(Problems(problems)),
        }
    }

    /// Reads `agent.toml` alone.
    pub fn agent(&self) -> Result<AgentConfig, Problem> {
        AgentConfig::parse(&Source::read(&self.0.join("agent.toml"), &self.0)?)
    }

    /// Reads `allowlist.toml` alone.
    pub fn allowlist(&self) -> Result<Allowlist, Problems> {
        allowlist_file::parse(&Source::read(&self.0.join("allowlist.toml"), &self.0)?)
    }

    /// Each connection file stands alone: a broken one grants nothing, and harms no other.
    fn grants(&self, agent: &AgentConfig, problems: &mut Vec<Problem>) -> BTreeMap<String, Grant> {
        let files = self.connection_files().map_err(|problem| problems.push(problem)).unwrap_or_default();
        files
            .iter()
            .filter_map(|file| self.grant(file, agent).map_err(|problem| problems.push(problem)).ok())
            .collect()
    }

    fn grant(&self, file: &Path, agent: &AgentConfig) -> Result<(String, Grant), Problem> {
        let name = file
            .file_name()
            .and_then(|name| name.to_str()?.strip_suffix(".toml"))
            .filter(|name| is_name(name));
        let name = name.ok_or_else(|| Problem {
            file: file.to_owned(),
            line: None,
            message: format!("a connection file is NAME.toml, where NAME is {NAME_RULE}; rename it"),
        })?;
        Ok((name.to_owned(), connection::parse(name, &Source::read(file, &self.0)?, agent)?))
    }

    /// Hidden files are passed over: editors and Kubernetes keep their own there.
    fn connection_files(&self) -> Result<Vec<PathBuf>, Problem> {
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

/// The allowlist and the connections, as they stood at one moment.
#[derive(Debug)]
pub struct Policy {
    allowlist: Allowlist,
    grants: BTreeMap<String, Grant>,
    by_origin: HashMap<Origin, Vec<Arc<Connection>>>,
}

impl Policy {
    fn new(allowlist: Allowlist, grants: BTreeMap<String, Grant>) -> Self {
        let mut by_origin: HashMap<_, Vec<_>> = HashMap::new();
        for grant in grants.values() {
            let Grant::Approved(connection) = grant else { continue };
            for origin in &connection.origins {
                by_origin.entry(origin.clone()).or_default().push(connection.clone());
            }
        }
        Self { allowlist, grants, by_origin }
    }

    /// The network rules.
    pub fn allowlist(&self) -> &Allowlist {
        &self.allowlist
    }

    /// What the file of that name says.
    pub fn grant(&self, name: &str) -> Option<&Grant> {
        self.grants.get(name)
    }

    /// The approved connections, by name.
    pub fn connections(&self) -> impl Iterator<Item = &Arc<Connection>> {
        self.grants.values().filter_map(|grant| match grant {
            Grant::Approved(connection) => Some(connection),
            Grant::Revoked => None,
        })
    }

    /// Requests within `connection`, chosen so that if the allow rules admit any, they admit one of these.
    pub fn sample_requests(&self, connection: &Connection) -> Vec<(Method, legate_allowlist::Path)> {
        let anything = Vec::from_iter("/**".parse::<PathPattern>());
        let granted: HashSet<_> = self.allowlist.path_patterns().collect();
        let own = connection.paths().unwrap_or(&anything).iter();
        let paths = own.flat_map(|own| {
            anything.iter().chain(granted.iter().copied()).filter_map(|granted| own.shared_example(granted))
        });
        let methods = || Method::ALL.into_iter().filter(|&method| connection.allows_method(method));
        paths.flat_map(|path| methods().map(move |method| (method, path.clone()))).collect()
    }

    /// The approved connections that list `origin`.
    pub fn claimants(&self, origin: &Origin) -> &[Arc<Connection>] {
        self.by_origin.get(origin).map_or(&[], Vec::as_slice)
    }
}
