//! Changes to the allowlist: importing a spreadsheet, extending a rule, and saving the file.

use std::collections::HashSet;
use std::time::SystemTime;

use anyhow::{Context, anyhow, bail, ensure};
use legate_allowlist::{Method, Network, PathPattern, PortRange, RuleSpec};
use legate_authoring::{AllowlistEdit, EntryKind, Import, SaveError, Selection};
use legate_daemon::Saved;
use legate_policy::{Inert, Rules};
use legate_state::{Journal, StateDir};
use serde_json::json;

use crate::decisions::SaveOutcome;
use crate::new_rule::unused_name;
use crate::reload::{self, Reloaded};
use crate::{Directories, audit, rule_parts};

/// Validates and saves the allowlist, puts it in force, and writes an audit line that says who saved it.
pub async fn save(edit: &AllowlistEdit, directories: &Directories) -> anyhow::Result<SaveOutcome> {
    match edit.save() {
        Ok(()) => {}
        Err(SaveError::ReadOnly) => return Ok(SaveOutcome::ReadOnly),
        Err(error @ SaveError::Invalid(_)) => return Err(error.into()),
        Err(error) => bail!("{}: {error}", edit.file().display()),
    }
    // If no agent has run on the state directory, the files may be only a copy.
    let folder = &directories.state_dir;
    if !(folder.is_dir() && Journal::exists_in(&StateDir::create(folder)?).unwrap_or(false)) {
        return Ok(SaveOutcome::Saved(Reloaded::NoAgent));
    }
    let reloaded = reload::after_saving(Saved::Allowlist, directories).await;
    let file = std::path::absolute(edit.file())?;
    let noted = audit::write(directories, "edit", json!({ "file": file.to_string_lossy() })).await;
    noted.context("the allowlist is saved, but the audit log has no line that says who saved it")?;
    Ok(SaveOutcome::Saved(reloaded))
}

/// Returns every allow rule and every deny rule.
pub(crate) fn all_rules(rules: &Rules) -> impl Iterator<Item = (EntryKind, RuleSpec)> {
    let (allow, deny) = rules.allowlist.specs();
    let allow = allow.into_iter().map(|rule| (EntryKind::Allow, rule));
    allow.chain(deny.into_iter().map(|rule| (EntryKind::Deny, rule)))
}

pub(crate) fn find_rule(rules: &Rules, name: &str) -> anyhow::Result<(EntryKind, RuleSpec)> {
    let found = all_rules(rules).find(|(_, rule)| rule.name == name.trim());
    found.with_context(|| format!("there is no rule `{name}`; see `legate allowlist list`"))
}

/// Moves the expiry of the rule `name` to a later time, and returns the rule as it was.
pub fn extend(edit: &mut AllowlistEdit, name: &str, until: SystemTime) -> anyhow::Result<RuleSpec> {
    let (kind, old) = find_rule(&edit.validate()?, name)?;
    let end = rule_parts::expires(&old)
        .with_context(|| format!("`{name}` never expires, so it needs no extension"))?;
    ensure!(Some(until) > old.expires, "`{name}` already lasts until {end}; give a later time");
    edit.change_rule(kind, &old, &RuleSpec { expires: Some(until), ..old.clone() });
    Ok(old)
}

/// How a list of addresses, or a CSV export, becomes a rule.
pub struct RuleImport<'a> {
    /// The file's name. It is `None` for standard input.
    pub file: Option<&'a std::path::Path>,
    /// The rule's name. By default it is the file's name without its extension.
    pub name: Option<&'a str>,
    /// Whether the file replaces the networks of an existing rule.
    pub replaces: bool,
    /// Whether the rule allows or denies.
    pub kind: EntryKind,
    /// The column that holds the addresses.
    pub column: Option<&'a str>,
    /// The rows to take.
    pub selection: Selection,
    /// The rule's ports. Where this and the following fields are not given, a replaced rule keeps what it has.
    pub ports: Vec<PortRange>,
    /// The rule's methods.
    pub methods: Vec<Method>,
    /// The rule's paths.
    pub paths: Vec<PathPattern>,
    /// Whether the rule also allows plain HTTP.
    pub plain_http: bool,
    /// When the rule expires.
    pub expires: Option<SystemTime>,
}

/// What an import has changed.
pub struct ImportedRule {
    /// The rule as it is now.
    pub rule: RuleSpec,
    /// How the file was read.
    pub notes: Vec<String>,
    /// The networks that the rule did not have.
    pub added: Vec<Network>,
    /// The networks that the rule no longer has.
    pub removed: Vec<Network>,
}

impl RuleImport<'_> {
    /// Reads `bytes`, and adds or changes the rule in `edit`, which holds `rules`.
    pub fn apply(
        self,
        bytes: &[u8],
        edit: &mut AllowlistEdit,
        rules: &Rules,
    ) -> anyhow::Result<ImportedRule> {
        let origin = Inert(self.file.map_or("standard input".into(), |file| file.display().to_string()));
        let old = self.rule_to_change(rules)?;
        let import = Import::read(bytes, self.column, &self.selection, self.kind).map_err(|errors| {
            anyhow!(
                "{}nothing was written",
                String::from_iter(errors.lines().map(|error| format!("{origin}: {error}\n")))
            )
        })?;
        ensure!(
            !import.has_ports || !self.ports.is_empty() || self.replaces,
            "the file has a column of ports, but one rule has the same ports for all of its addresses; give them with --port"
        );
        let before = old.networks.clone().unwrap_or_default();
        let (added, removed) =
            (missing_from(&before, &import.networks), missing_from(&import.networks, &before));
        let mut notes = import.notes;
        if import.has_ports && self.ports.is_empty() {
            notes.push("the file's column of ports was not read, so the rule keeps its ports; to change them, give --port".into());
        }
        let rule = RuleSpec {
            // The old order is kept, so that a sheet that was sorted in another way gives a short diff.
            networks: Some([missing_from(&removed, &before), added.clone()].concat()),
            ports: given(self.ports).or(old.ports.clone()),
            methods: given(self.methods).or(old.methods.clone()),
            paths: given(self.paths).or(old.paths.clone()),
            plain_http: self.plain_http || old.plain_http,
            expires: self.expires.or(old.expires),
            ..old.clone()
        };
        if self.replaces {
            edit.change_rule(self.kind, &old, &rule)
        } else {
            edit.add_rule(self.kind, &rule)
        }
        Ok(ImportedRule { rule, notes, added, removed })
    }

    /// Returns the rule to replace, or an empty rule with a new name.
    fn rule_to_change(&self, rules: &Rules) -> anyhow::Result<RuleSpec> {
        let name = self.name.map(str::trim).or_else(|| self.file?.file_stem()?.to_str());
        if !self.replaces {
            // A second rule from the same sheet would leave open the networks that were deleted from the sheet.
            if let Some(name) = name.filter(|name| rules.allowlist.has_rule(name)) {
                bail!(
                    "the name `{name}` is taken; to refresh that rule from this file, give --replace, or else give another --name"
                );
            }
            return Ok(RuleSpec {
                name: unused_name(rules, self.name, name.unwrap_or("imported"))?,
                ..RuleSpec::default()
            });
        }
        let (kind, old) = find_rule(rules, name.context("say which rule to replace, with --name")?)?;
        let fix = if kind == EntryKind::Deny { "give" } else { "leave out" };
        ensure!(kind == self.kind, "`{}` is one of the {kind} rules; to refresh it, {fix} --deny", old.name);
        Ok(old)
    }
}

fn given<T>(values: Vec<T>) -> Option<Vec<T>> {
    Some(values).filter(|values| !values.is_empty())
}

fn missing_from(list: &[Network], candidates: &[Network]) -> Vec<Network> {
    let list: HashSet<_> = list.iter().collect();
    candidates.iter().filter(|network| !list.contains(network)).copied().collect()
}
