//! `legate enroll`.

use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow, ensure};
use legate_admin::enroll::{self, ConfigOutcome, Enrolled, Options};
use legate_dial::{KdcAddress, ProxyAuth, ProxyUrl};
use legate_policy::LinkUrl;
use legate_protocol::EnrolmentToken;
use zeroize::Zeroizing;

use super::{Directories, REFUSED, output};

const MAX_TOKEN_BYTES: usize = 16 << 10;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The control plane's origin, such as `https://control.example.com`. You can also give the whole URL of
    /// the link (the WebSocket that the agent opens to the control plane)
    #[arg(long)]
    url: String,
    /// The file that holds the enrolment token. Use - for standard input
    #[arg(long, value_name = "FILE")]
    token_file: PathBuf,
    /// A PEM bundle with the control plane's private CA. The agent trusts this CA only for the link. May be
    /// repeated.
    ///
    /// The file's path is written to agent.toml, so leave the file in place.
    #[arg(long, value_name = "FILE")]
    ca_file: Vec<PathBuf>,
    /// A PEM bundle with your own company's CA. The agent trusts this CA for all traffic: the link, the proxy,
    /// secret stores and targets. May be repeated.
    ///
    /// The file's path is written to agent.toml, so leave the file in place.
    #[arg(long, value_name = "FILE")]
    network_ca_file: Vec<PathBuf>,
    /// The proxy to connect through. It is also written to agent.toml [default: the proxy in agent.toml, or
    /// HTTPS_PROXY]
    #[arg(long, value_name = "URL")]
    proxy: Option<String>,
    /// The file that holds the password for the proxy. Put the user name in the proxy's URL.
    ///
    /// The file's path is written to agent.toml, so leave the file in place.
    #[arg(long, value_name = "FILE")]
    proxy_password_file: Option<PathBuf>,
    /// Log in to the proxy with this scheme and no other: negotiate, ntlm or basic. The scheme is also
    /// written to agent.toml [default: the strongest that the proxy offers]
    #[arg(long, value_name = "SCHEME")]
    proxy_auth: Option<ProxyAuth>,
    /// The keytab with which to log in to a proxy that offers Negotiate.
    ///
    /// The file's path is written to agent.toml, so leave the file in place.
    #[arg(long, value_name = "FILE")]
    keytab_file: Option<PathBuf>,
    /// A Kerberos KDC. May be repeated. It is also written to agent.toml [default: the keytab's realm, such
    /// as CORP.EXAMPLE, used as a host name]
    #[arg(long, value_name = "HOST[:PORT]", requires = "keytab_file")]
    kdc: Vec<KdcAddress>,
    /// Enrol even though this agent already has a login.
    ///
    /// You need this flag in three cases: the agent is already enrolled, agent.toml names another control
    /// plane, or agent.toml sets `token_file`. Afterwards, ask the platform to revoke the old login.
    #[arg(long)]
    replace: bool,
}

pub(super) async fn run(arguments: Arguments, directories: &Directories) -> anyhow::Result<ExitCode> {
    // The URL is parsed here and not by clap, because clap's error would print a URL that holds a password.
    let url = LinkUrl::of_plane(arguments.url.trim()).map_err(|error| anyhow!("--url: {error}"))?;
    ensure!(
        !arguments.proxy.as_deref().is_some_and(has_password),
        "--proxy holds a password; leave it out, put it in a file, and pass --proxy-password-file"
    );
    if let Some(proxy) = &arguments.proxy {
        let proxy: ProxyUrl = proxy.parse().map_err(|why| anyhow!("--proxy: {why}"))?;
        ensure!(
            proxy.has_username() || arguments.proxy_password_file.is_none(),
            "--proxy-password-file needs a user name; write --proxy as http://USER@HOST:PORT"
        );
    }
    let token = read_token(&arguments.token_file)?;
    let options = Options {
        url,
        ca_files: arguments.ca_file,
        network_ca_files: arguments.network_ca_file,
        proxy: arguments.proxy,
        proxy_password_file: arguments.proxy_password_file,
        keytab_file: arguments.keytab_file,
        kdcs: arguments.kdc.iter().map(ToString::to_string).collect(),
        proxy_auth: arguments.proxy_auth.map(|scheme| scheme.name().to_lowercase()),
        replace: arguments.replace,
    };
    let enrolled = match enroll::run(options, &token, directories).await? {
        Ok(enrolled) => enrolled,
        Err(refusal) => {
            output::note("error", refusal);
            return Ok(REFUSED.into());
        }
    };
    output::line(format!("enrolled as {}, with the key {}", token.agent, enrolled.key));
    if let Some(warning) = enrolled.edit.config.link_ca_warning() {
        output::note("warning", warning);
    }
    for file in &enrolled.unreadable_ca_files {
        output::note("warning", format!("the service cannot read {}; give it mode 644", file.display()));
    }
    for file in &enrolled.unreadable_login_files {
        output::note(
            "warning",
            format!("the service cannot read {}; give it the service's group and mode 640", file.display()),
        );
    }
    save_config(&enrolled)
}

fn save_config(enrolled: &Enrolled) -> anyhow::Result<ExitCode> {
    let (edit, file) = (&enrolled.edit, enrolled.edit.file().display());
    let ConfigOutcome::Saved { created_allowlist } = enrolled.save_config()? else {
        output::note(
            "not saved",
            format!("{file} is read-only here; commit this change to the file's source"),
        );
        output::body(edit.diff().as_bytes());
        return Ok(REFUSED.into());
    };
    edit.config.control_plane.keys.iter().for_each(|key| output::line(format!("{file} trusts {key}")));
    if created_allowlist {
        output::line("the allowlist is empty, so nothing can be reached yet; see `legate allowlist add`");
    }
    output::line(
        "now start the agent. A running agent uses the new key when it next connects, but needs a restart for any other change",
    );
    Ok(ExitCode::SUCCESS)
}

fn has_password(proxy: &str) -> bool {
    let address = proxy.split_once("://").map_or(proxy, |(_, address)| address);
    address.rsplit_once('@').is_some_and(|(user, _)| user.contains(':'))
}

fn read_token(file: &Path) -> anyhow::Result<EnrolmentToken> {
    ensure!(
        !file.to_string_lossy().starts_with("legate_enroll_"),
        "--token-file takes a file, or - for standard input; the token itself is now in your shell's history"
    );
    let mut bytes = Zeroizing::new(Vec::with_capacity(MAX_TOKEN_BYTES + 1));
    let source: Box<dyn Read> = if file == Path::new("-") {
        ensure!(
            !std::io::stdin().is_terminal(),
            "typing the token would show it; pipe it in, or name a file"
        );
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(file).with_context(|| format!("cannot read {}", file.display()))?)
    };
    source
        .take(MAX_TOKEN_BYTES as u64)
        .read_to_end(&mut bytes)
        .with_context(|| format!("cannot read {}", file.display()))?;
    let text = Zeroizing::new(legate_files::decode(&bytes).with_context(|| file.display().to_string())?);
    text.parse().with_context(|| file.display().to_string())
}
