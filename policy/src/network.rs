//! `[network]`: the proxy and the trust roots.

use std::ops::Deref;

use legate_dial::{Bundle, IdentityFiles, NoProxy, Proxy, ProxyAuth, ProxyUrl, ServiceName};
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::toml_reader::{ConfigPath, ParseError, Text, WithLine};

/// PEM bundles of certificate authorities. They are read when the config file that names them is loaded.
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
        #[derive(Deserialize)]
        #[serde(rename = "$files_to_open")]
        struct FilesToOpen(Vec<ConfigPath>);

        let FilesToOpen(files) = FilesToOpen::deserialize(deserializer)?;
        files
            .iter()
            .map(|file| Bundle::read(file))
            .collect::<Result<_, _>>()
            .map(Self)
            .map_err(D::Error::custom)
    }
}

/// The proxy and the extra certificate authorities. These settings apply to the link, the secret stores and
/// the targets.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NetworkFile {
    /// PEM bundles of certificate authorities that the agent trusts everywhere, in addition to the system's
    /// roots. They also apply to an `https://` proxy. If any certificate in a bundle is invalid, the whole
    /// bundle fails to load.
    #[schemars(extend("default" = []))]
    #[serde(default)]
    ca_files: CaFiles,
    /// An `http://` or `https://` proxy that supports CONNECT. The agent uses the proxy to reach the control
    /// plane and the secret stores. A request to a target goes through the proxy only if the target's
    /// allowlist rule has `via_proxy`. The URL may have a percent-encoded `USER:PASSWORD@` before the host.
    /// The default is the environment variable `https_proxy`, or `HTTPS_PROXY` if that variable is not set.
    proxy: Option<Text<ProxyUrl>>,
    /// A file with the password for the proxy. The proxy's URL then needs only the user name. The agent reads
    /// the file each time it connects through the proxy.
    proxy_password_file: Option<ConfigPath>,
    /// The authentication scheme for the proxy. With this key, the agent uses no other scheme, and logs in
    /// without waiting for the proxy to ask. By default, the agent looks at the schemes that the proxy
    /// offers, and uses the strongest scheme for which it has a credential.
    pub(crate) proxy_auth: Option<Text<ProxyAuth>>,
    /// The proxy's service principal name, for Negotiate. The default is `HTTP/` followed by the host in the
    /// proxy's URL.
    proxy_spn: Option<Text<ServiceName>>,
    /// The hosts that the agent reaches without the proxy. An entry is `*` (every host), a host name, an
    /// address, a CIDR block, or a host with a port. A host name also covers its subdomains. The agent
    /// compares names as text, and does not look them up in DNS. An allowlist rule with `via_proxy` uses the
    /// proxy even for a host in this list. The default is the environment variable `no_proxy`, or `NO_PROXY`
    /// if that variable is not set.
    no_proxy: Option<Vec<Text<NoProxy>>>,
}

/// The validated `[network]` table.
#[derive(Clone, Debug, Default)]
pub struct NetworkConfig {
    /// The authorities that every client trusts in addition to the system's roots.
    pub ca_files: CaFiles,
    proxy: Option<ProxyUrl>,
    pub(crate) proxy_password_file: Option<ConfigPath>,
    proxy_auth: Option<ProxyAuth>,
    proxy_spn: Option<ServiceName>,
    no_proxy: Option<NoProxy>,
}

impl NetworkFile {
    pub(crate) fn validate(file: WithLine<Self>) -> Result<NetworkConfig, ParseError> {
        let WithLine {
            line,
            value: Self { ca_files, proxy, proxy_password_file, proxy_auth, proxy_spn, no_proxy },
        } = file;
        let no_proxy = no_proxy.map(|lists| lists.into_iter().map(|list| list.0).collect());
        let config = NetworkConfig {
            ca_files,
            proxy: proxy.map(|url| url.0),
            proxy_password_file,
            proxy_auth: proxy_auth.map(|scheme| scheme.0),
            proxy_spn: proxy_spn.map(|name| name.0),
            no_proxy,
        };
        config.proxy(|_| None).map_err(|why| ParseError::at(line, why))?;
        Ok(config)
    }
}

impl NetworkConfig {
    /// Returns the proxy. Settings that the file leaves out come from the environment, which `variable`
    /// reads.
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
        if self.proxy_auth.is_some_and(|scheme| scheme != ProxyAuth::Negotiate) && !url.has_username() {
            return Err(
                "this `proxy_auth` needs a user name; write the proxy as http://USER@HOST:PORT".into()
            );
        }
        Ok(Some(Proxy {
            url,
            auth: self.proxy_auth,
            service_name: self.proxy_spn.clone(),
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
