//! The `[stores]` of `agent.toml`, and which references each will serve (LEGATE-SEC-006).

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use serde::Deserialize;
use url::Url;

use crate::reading::{ConfigPath, List, from_text};
use crate::{SecretRef, Selector};

from_text!(ServiceUrl, StorePattern);

/// One entry of `[stores]`.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename = "type", rename_all = "snake_case")]
pub enum StoreConfig {
    /// HashiCorp Vault or OpenBao.
    Vault(Box<VaultStore>),
    /// AWS Secrets Manager.
    Aws(Box<AwsStore>),
    /// A folder with one file per secret.
    File(FileStore),
    /// The agent's environment.
    Env(EnvStore),
}

/// A store of `type = "vault"`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VaultStore {
    /// Where Vault is.
    pub address: ServiceUrl,
    /// How the agent logs in.
    pub auth: VaultAuth,
    allow: Option<List<StorePattern>>,
}

/// How the agent logs in to Vault.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename = "method", rename_all = "snake_case", deny_unknown_fields)]
pub enum VaultAuth {
    /// With a token that something else keeps in a file.
    Token {
        /// That file.
        token_file: ConfigPath,
    },
}

/// A store of `type = "aws"`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AwsStore {
    /// The region of secrets that are not named by ARN.
    pub region: String,
    /// Replaces the public endpoint, such as with a VPC endpoint.
    pub endpoint: Option<ServiceUrl>,
    allow: Option<List<StorePattern>>,
}

/// A store of `type = "file"`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FileStore {
    /// The folder.
    pub directory: ConfigPath,
    allow: Option<List<StorePattern>>,
}

/// A store of `type = "env"`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EnvStore {
    allow: List<StorePattern>,
}

impl StoreConfig {
    /// The files that the agent logs in to this store with.
    pub(crate) fn login_files(&self) -> Vec<&Path> {
        match self {
            Self::Vault(vault) => match &vault.auth {
                VaultAuth::Token { token_file } => vec![token_file],
            },
            Self::Aws(_) | Self::File(_) | Self::Env(_) => Vec::new(),
        }
    }

    fn allow(&self) -> Option<&List<StorePattern>> {
        match self {
            Self::Vault(vault) => vault.allow.as_ref(),
            Self::Aws(aws) => aws.allow.as_ref(),
            Self::File(file) => file.allow.as_ref(),
            Self::Env(env) => Some(&env.allow),
        }
    }

    /// Why this store will never serve `reference`, if it will not.
    pub(crate) fn objection(&self, reference: &SecretRef) -> Option<&'static str> {
        let (path, selector) = (reference.location().path(), reference.location().selector());
        let is_plain_path = !path.split('/').any(str::is_empty);
        let objection = match self {
            Self::Vault(_) | Self::File(_) if !is_plain_path => {
                Some("the path starts at the top of the store; take out the leading, doubled or final slash")
            }
            Self::Vault(_) => vault_objection(reference),
            Self::File(_) | Self::Env(_) if *selector != Selector::Current => {
                Some("this store keeps no versions or stages; take out the `?` part")
            }
            Self::Env(_) if is_login_variable(path) => Some(
                "the agent itself may log in with this variable, so it is never sent to a target; use another",
            ),
            Self::Aws(_) | Self::File(_) | Self::Env(_) => None,
        };
        let is_listed = self.allow().is_none_or(|allow| allow.iter().any(|pattern| pattern.matches(path)));
        objection.or((!is_listed)
            .then_some("the path is outside the store's `allow` list; add it there, in agent.toml"))
    }
}

fn vault_objection(reference: &SecretRef) -> Option<&'static str> {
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
            | "VAULT_TOKEN"
            | "BAO_TOKEN"
            | "HTTPS_PROXY"
            | "HTTP_PROXY"
            | "ALL_PROXY"
    )
}

/// Paths in a store: `*` is one whole segment, and a final `**` is the rest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StorePattern(String);

impl StorePattern {
    /// Whether `path` is one of them.
    pub fn matches(&self, path: &str) -> bool {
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
        if text.is_empty() || fixed.split('/').any(|segment| segment.contains('*') && segment != "*") {
            return Err(
                "write a path in which `*` is one whole segment and a final `**` is the rest, such as \"kv/legate/**\"",
            );
        }
        Ok(Self(text.to_owned()))
    }
}

/// The address of a store: `https://`, or `http://` on loopback.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceUrl(Url);

impl ServiceUrl {
    /// The address with no final slash.
    pub fn as_str(&self) -> &str {
        self.0.as_str().trim_end_matches('/')
    }
}

impl FromStr for ServiceUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_protected_url(text, "https", "http").map(Self)
    }
}

impl fmt::Display for ServiceUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// A URL that the agent sends its own credentials to, and so needs TLS beyond loopback.
pub(crate) fn parse_protected_url(text: &str, secure: &str, plain: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| [secure, plain].contains(&url.scheme()));
    let url = url.ok_or_else(|| format!("write a whole URL that starts with {secure}://"))?;
    if !url.username().is_empty()
        || url.password().is_some()
        || url.query().is_some()
        || url.fragment().is_some()
    {
        return Err(
            "take the user name, password, query and fragment out of the URL; credentials go in a file"
                .into(),
        );
    }
    let on_loopback = match url.host() {
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        Some(url::Host::Domain(name)) => name == "localhost",
        None => false,
    };
    if url.scheme() == plain && !on_loopback {
        return Err(format!(
            "{plain}:// would send credentials in the clear, so it is for loopback only; use {secure}://"
        ));
    }
    Ok(url)
}
