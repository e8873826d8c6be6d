//! Which references a store will serve (LEGATE-SEC-006).

use std::str::FromStr;

use super::{AzureStore, CyberarkStore, GcpStore, StoreConfig};
use crate::toml_reader::{List, from_text};
use crate::{SecretRef, Selector};

from_text!(StorePattern);

impl StoreConfig {
    /// Whether `path` is under the store's `writable` list.
    pub fn may_write(&self, path: &str) -> bool {
        let writable = match self {
            Self::Vault(vault) => &vault.writable,
            Self::Aws(aws) => &aws.writable,
            Self::File(file) => &file.writable,
            Self::Cyberark(_) | Self::Azure(_) | Self::Gcp(_) | Self::Env(_) => &None,
        };
        writable.as_ref().is_some_and(|patterns| patterns.iter().any(|pattern| pattern.matches(path)))
    }

    /// Returns what an admin could write after `STORE:` for the `field` of the connection `name`.
    pub fn example_location(&self, name: &str, field: &str) -> String {
        let (path, suffix) = match self {
            Self::Vault(_) => (format!("kv/{name}"), format!("#{field}")),
            Self::Cyberark(_) => (format!("SAFE/{name}"), String::new()),
            Self::Env(_) => (format!("{name}_{field}").to_uppercase().replace('-', "_"), String::new()),
            _ => (format!("{name}-{field}").replace('_', "-"), String::new()),
        };
        let allowed = self.allow().filter(|allow| !allow.iter().any(|pattern| pattern.matches(&path)));
        let within = allowed
            .and_then(|allow| allow.first())
            .map(|pattern| pattern.0.replace("**", name).replace('*', name));
        within.unwrap_or(path) + &suffix
    }

    fn allow(&self) -> Option<&List<StorePattern>> {
        match self {
            Self::Vault(vault) => vault.allow.as_ref(),
            Self::Aws(aws) => aws.allow.as_ref(),
            Self::Cyberark(store) => store.allow.as_ref(),
            Self::Azure(store) => store.allow.as_ref(),
            Self::Gcp(store) => store.allow.as_ref(),
            Self::File(file) => file.allow.as_ref(),
            Self::Env(env) => Some(&env.allow),
        }
    }

    /// Returns the reason why this store will never serve `reference`, if there is one.
    pub(crate) fn reference_error(&self, reference: &SecretRef) -> Option<&'static str> {
        let (path, selector) = (reference.location().path(), reference.location().selector());
        let is_plain_path = !path.split('/').any(str::is_empty);
        let error = match self {
            Self::Vault(_) | Self::File(_) if !is_plain_path => {
                Some("the path starts at the top of the store; take out the leading, doubled or final slash")
            }
            Self::Vault(_) => vault_reference_error(reference),
            Self::Cyberark(_) => CyberarkStore::location_error(reference.location()),
            Self::Azure(_) => AzureStore::location_error(reference.location()),
            Self::Gcp(_) => GcpStore::location_error(reference.location()),
            Self::File(_) | Self::Env(_) if *selector != Selector::Current => {
                Some("this store keeps no versions or stages; take out the `?` part")
            }
            Self::Env(_) if is_login_variable(path) => Some(
                "the agent itself may log in with this variable, so it is never sent to a target; use another",
            ),
            Self::Aws(_) | Self::File(_) | Self::Env(_) => None,
        };
        let is_listed = self.allow().is_none_or(|allow| allow.iter().any(|pattern| pattern.matches(path)));
        error.or((!is_listed).then_some(
            "the path is outside the store's `allow` list; add it there, in agent.toml, spelt as it is here",
        ))
    }
}

fn vault_reference_error(reference: &SecretRef) -> Option<&'static str> {
    let top = reference.location().path().split('/').next().unwrap_or_default().to_lowercase();
    if matches!(top.as_str(), "auth" | "sys" | "identity") {
        return Some("Vault's auth/, sys/ and identity/ are never read; name a path in a secrets engine");
    }
    match reference.location().selector() {
        Selector::Stage(_) => Some("Vault has no stages; write `?version=N`"),
        Selector::Version(version) if version.parse::<std::num::NonZeroU64>().is_err() => {
            Some("a Vault version is a number from 1, as in `?version=3`")
        }
        _ => reference.field().is_none().then_some("a Vault secret has fields; name one, as in `#token`"),
    }
}

fn is_login_variable(name: &str) -> bool {
    matches!(
        name.to_uppercase().as_str(),
        "AWS_ACCESS_KEY_ID"
            | "AWS_SECRET_ACCESS_KEY"
            | "SECRET_ACCESS_KEY"
            | "AWS_SESSION_TOKEN"
            | "AWS_CONTAINER_AUTHORIZATION_TOKEN"
            | "IDENTITY_HEADER"
            | "MSI_SECRET"
            | "VAULT_TOKEN"
            | "BAO_TOKEN"
            | "HTTPS_PROXY"
            | "HTTP_PROXY"
            | "ALL_PROXY"
    )
}

/// Paths in a store: `*` is one whole segment, and a final `**` is the rest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct StorePattern(String);

impl StorePattern {
    fn matches(&self, path: &str) -> bool {
        let mut segments = path.split('/');
        for wanted in self.0.split('/') {
            match (wanted, segments.next()) {
                ("**", Some(_)) => return true,
                (_, Some(segment)) if wanted == segment || wanted == "*" => {}
                _ => return false,
            }
        }
        segments.next().is_none()
    }
}

impl FromStr for StorePattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let fixed = if text == "**" { "*" } else { text.strip_suffix("/**").unwrap_or(text) };
        if fixed.split('/').skip(1).any(str::is_empty)
            || fixed.is_empty()
            || fixed.split('/').any(|segment| segment.contains('*') && segment != "*")
        {
            return Err(
                "write a path in which `*` is one whole segment and a final `**` is the rest, such as \"kv/legate/**\"",
            );
        }
        Ok(Self(text.to_owned()))
    }
}
