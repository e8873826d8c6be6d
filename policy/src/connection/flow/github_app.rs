//! `[github_app]`: an installation of a GitHub App, and what its tokens may do.

use std::collections::BTreeMap;

use legate_allowlist::{Method, Origin, Path, PathPattern};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Endpoint;
use crate::toml_reader::{List, Text, Word};

/// Narrows the tokens of the kind `github_app`. Without this table, a token can do all that the installation can.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::connection) struct GithubAppTable {
    /// The only repositories that a token can reach. Write each name without its owner, such as `website` for
    /// `acme/website`.
    repositories: Option<List<Text<Word>>>,
    /// The only permissions that a token has, as in `{ contents = "read", issues = "write" }`.
    permissions: Option<BTreeMap<String, Access>>,
    /// The URL of GitHub's API, at which the agent requests tokens. The default depends on the connection's
    /// first origin. For github.com, the default is `https://api.github.com`. For `NAME.ghe.com`, it is
    /// `https://api.NAME.ghe.com`. For Enterprise Server, it is the origin followed by `/api/v3`.
    #[schemars(with = "Option<String>")]
    api_url: Option<Text<Endpoint>>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Access {
    Read,
    Write,
    Admin,
}

/// An installation of a GitHub App.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GithubApp {
    /// Where the agent requests the installation's tokens.
    pub token_url: Endpoint,
    /// The only repositories that a token can reach. `None` stands for all of the installation's.
    pub repositories: Option<Vec<String>>,
    /// The only permissions that a token has. `None` stands for all of the installation's.
    pub permissions: Option<BTreeMap<String, &'static str>>,
}

impl GithubAppTable {
    pub(super) fn validate(
        self,
        origin: Option<&Origin>,
        installation: Option<&str>,
    ) -> Result<GithubApp, String> {
        let installation =
            installation.filter(|id| !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_digit()));
        let installation = installation
            .ok_or("this kind needs the installation's number as plain text; add `installation_id = \"12345678\"` under [values]")?;
        let api = self.api_url.map(|url| url.0.to_string()).or(origin.map(usual_api_url));
        let api = api.ok_or("without `origins`, this kind needs `api_url`; add it under [github_app]")?;
        let repositories: Option<Vec<_>> =
            self.repositories.map(|names| names.into_values().into_iter().map(|name| name.0).collect());
        if repositories.iter().flatten().any(|name| name.contains('/')) {
            return Err("write each of the `repositories` without its owner, as in \"website\"".into());
        }
        if self.permissions.as_ref().is_some_and(BTreeMap::is_empty) {
            return Err("GitHub takes empty `permissions` to mean all; list at least one, such as { metadata = \"read\" }".into());
        }
        let name = |access| match access {
            Access::Read => "read",
            Access::Write => "write",
            Access::Admin => "admin",
        };
        Ok(GithubApp {
            token_url: format!(
                "{}/app/installations/{installation}/access_tokens",
                api.trim_end_matches('/')
            )
            .parse()?,
            repositories,
            permissions: self
                .permissions
                .map(|all| all.into_iter().map(|(key, access)| (key, name(access))).collect()),
        })
    }
}

fn usual_api_url(origin: &Origin) -> String {
    let host = origin.host().to_string();
    match host.strip_prefix("api.").unwrap_or(&host) {
        site if site == "github.com" || site.ends_with(".github.com") => "https://api.github.com".into(),
        site if site.ends_with(".ghe.com") => format!("https://api.{site}"),
        _ => format!("{origin}/api/v3"),
    }
}

impl GithubApp {
    /// The field that names the app: its id, or its client id.
    pub const APP_ID: &str = "app_id";
    /// The field that names the installation.
    pub const INSTALLATION_ID: &str = "installation_id";

    /// Whether the request would revoke the token that all jobs share.
    pub(super) fn revokes_token(method: Method, path: &Path) -> bool {
        let is_at = |own: &str| own.parse::<PathPattern>().is_ok_and(|own| own.matches_loosely(path));
        method == Method::Delete
            && ["/installation/token", "/api/v3/installation/token"].into_iter().any(is_at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_api_follows_from_the_origin() {
        for (origin, api) in [
            ("https://api.github.com", "https://api.github.com"),
            ("https://github.com", "https://api.github.com"),
            ("https://acme.ghe.com", "https://api.acme.ghe.com"),
            ("https://api.acme.ghe.com", "https://api.acme.ghe.com"),
            ("https://github.corp.example:8443", "https://github.corp.example:8443/api/v3"),
        ] {
            assert_eq!(usual_api_url(&origin.parse().unwrap()), api);
        }
    }
}
