//! `[network]`: the proxy and the trust roots.

use std::ops::Deref;

use legate_dial::{Bundle, IdentityFiles, NoProxy, Proxy, ProxyUrl};
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::reading::{At, ConfigPath, Fault, Text};

/// PEM bundles, read as the file that names them is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CaFiles(Vec<Bundle>);

impl Deref for CaFiles {
    type Target = [Bundle];

    fn deref(&self) -> &[Bundle] {
        &self.0
    }
}

impl<'de> Deserialize<'de> for CaFiles {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let files = Vec::<ConfigPath>::deserialize(deserializer)?;
        files
            .iter()
            .map(|file| Bundle::read(file))
            .collect::<Result<_, _>>()
            .map(Self)
            .map_err(D::Error::custom)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NetworkFile {
    #[serde(default)]
    ca_files: CaFiles,
    proxy: Option<Text<ProxyUrl>>,
    proxy_password_file: Option<ConfigPath>,
    no_proxy: Option<Vec<Text<NoProxy>>>,
}

/// How the agent gets out.
#[derive(Clone, Debug, Default)]
pub struct NetworkConfig {
    /// Trusted by every client, besides the system's roots.
    pub ca_files: CaFiles,
    proxy: Option<ProxyUrl>,
    pub(crate) proxy_password_file: Option<ConfigPath>,
    no_proxy: Option<NoProxy>,
}

impl NetworkFile {
    pub(crate) fn validate(file: At<Self>) -> Result<NetworkConfig, Fault> {
        let At { line, value: Self { ca_files, proxy, proxy_password_file, no_proxy } } = file;
        let no_proxy = no_proxy.map(|lists| lists.into_iter().map(|list| list.0).collect());
        let config = NetworkConfig { ca_files, proxy: proxy.map(|url| url.0), proxy_password_file, no_proxy };
        config.proxy(|_| None).map_err(|why| Fault::at(line, why))?;
        Ok(config)
    }
}

impl NetworkConfig {
    /// The proxy. What the file leaves out comes from the usual variables, which `variable` reads.
    pub fn proxy(&self, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Proxy>, String> {
        let either_case = |name: &str| {
            [name.to_lowercase(), name.to_owned()]
                .iter()
                .filter_map(|name| variable(name))
                .find(|value| !value.trim().is_empty())
        };
        let url = match (&self.proxy, either_case("HTTPS_PROXY")) {
            (Some(url), _) => url.clone(),
            (None, Some(text)) => {
                text.trim().parse().map_err(|why| format!("the variable HTTPS_PROXY: {why}"))?
            }
            (None, None) => return Ok(None),
        };
        if self.proxy_password_file.is_some() && !url.has_username() {
            return Err(
                "`proxy_password_file` needs a user name; write the proxy as http://USER@HOST:PORT".into()
            );
        }
        Ok(Some(Proxy {
            url,
            password_file: self.proxy_password_file.as_ref().map(|file| file.to_path_buf()),
            no_proxy: self
                .no_proxy
                .clone()
                .unwrap_or_else(|| NoProxy::lenient(&either_case("NO_PROXY").unwrap_or_default())),
        }))
    }
}

pub(crate) fn identity_files(
    certificate: &Option<ConfigPath>,
    key: &Option<ConfigPath>,
) -> Result<Option<IdentityFiles>, &'static str> {
    match (certificate, key) {
        (Some(certificate), Some(key)) => {
            Ok(Some(IdentityFiles { certificate: certificate.to_path_buf(), key: key.to_path_buf() }))
        }
        (None, None) => Ok(None),
        _ => Err("`client_cert_file` and `client_key_file` go together; add the other"),
    }
}
