//! `legate enroll`: a token buys the registration of a key that is made here (LEGATE-SEC-016).

use std::io::{IsTerminal, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderValue, Request, StatusCode};
use legate_authoring::{AllowlistEdit, Enrolment, EnrolmentEdit, SaveError};
use legate_dial::{Dialer, ServiceClient};
use legate_policy::{AgentConfig, ConfigDir, LinkUrl};
use legate_protocol::{EnrolmentToken, LoginRefusal, Proof, PublicKey, Purpose, REFUSAL_HEADER};
use legate_state::{Audit, Author, Identity, StateDir};
use serde_json::json;
use zeroize::Zeroizing;

use super::{Directories, REFUSED, output};
use crate::login::{link_dialer, unix_seconds};
use crate::setup;

const TIME_LIMIT: Duration = Duration::from_secs(30);
const MAX_TOKEN_BYTES: usize = 16 << 10;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The control plane, as https://HOST or as the whole URL of its link
    #[arg(long)]
    url: String,
    /// Holds the enrolment token; - is standard input
    #[arg(long, value_name = "FILE")]
    token_file: PathBuf,
    /// A PEM bundle to trust besides the system's roots; it is named in agent.toml, so leave it in place
    #[arg(long, value_name = "FILE")]
    ca_file: Vec<PathBuf>,
    /// The proxy to get out through, also noted in agent.toml [default: HTTPS_PROXY]
    #[arg(long, value_name = "URL")]
    proxy: Option<String>,
    /// Give up the identity, the control plane or the static token that this agent has now
    #[arg(long)]
    replace: bool,
}

pub(super) async fn run(arguments: Arguments, directories: &Directories) -> anyhow::Result<ExitCode> {
    // Parsed here, since clap would quote a URL that holds a password.
    let url = LinkUrl::of_plane(arguments.url.trim()).map_err(|why| anyhow!("--url: {why}"))?;
    ensure!(
        !arguments.proxy.as_deref().is_some_and(has_password),
        "--proxy holds a password; leave it out, and set `proxy_password_file` under [network] in agent.toml"
    );
    let token = read_token(&arguments.token_file)?;
    let enrolment = Enrolment {
        id: token.agent.clone(),
        url,
        keys: token.plane_keys.clone(),
        ca_files: arguments.ca_file.iter().map(std::path::absolute).collect::<Result<_, _>>()?,
        proxy: arguments.proxy,
    };
    let directory = directories.config();
    let mut edit = EnrolmentEdit::new(&directory, &enrolment)?;
    let state = StateDir::create(&directories.state_dir)?;
    let _one_at_a_time = state.lock_file("identity.lock")?;
    let present = Identity::read(state.path())
        .or_else(|error| if arguments.replace { Ok(None) } else { Err(error) })?;
    let (same, other) = match present {
        Some(identity) if identity.enrolled_by == token.key.public() => (Some(identity), None),
        other => (None, other),
    };
    // The token's keys may since have been retired, so they are written only once.
    if same.is_some()
        && let Ok(as_it_is) =
            EnrolmentEdit::new(&directory, &Enrolment { keys: Vec::new(), ..enrolment.clone() })
    {
        edit = as_it_is;
    }
    if !arguments.replace {
        refuse_to_replace(&edit, other.as_ref())?;
    }

    let is_new = same.is_none();
    let key = same.map_or_else(|| Identity::propose(&state, &token), Ok)?.key.public();
    let dialer = link_dialer(&edit.config, &setup::dialer(&directory, &edit.config)?);
    if let Err(refusal) = register(&edit.config, dialer, &token, key).await {
        output::note("error", refusal);
        return Ok(REFUSED.into());
    }
    if is_new {
        let facts = json!({ "key": key, "url": enrolment.url.as_uri().to_string() });
        let author = Author { agent: Some(token.agent.clone()), instance: None };
        Audit::open(&state, edit.config.audit, author)?.note("enrolment", &facts).await?;
        Identity::confirm(&state)?;
    }
    output::line(format!("enrolled as {}, with the key {key}", token.agent));
    enrolment.ca_files.iter().for_each(|file| warn_if_unreadable(file, &state));
    save_config(&edit, &directory)
}

/// The service runs as the owner of the state directory.
fn warn_if_unreadable(file: &Path, state: &StateDir) {
    let (Ok(found), Ok(service)) = (file.metadata(), state.path().metadata()) else { return };
    let is_groups = found.gid() == service.gid() && found.mode() & 0o040 != 0;
    if found.uid() != service.uid() && !is_groups && found.mode() & 0o004 == 0 {
        output::note("warning", format!("the service cannot read {}; give it mode 644", file.display()));
    }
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
    // A token is ASCII, so this undoes a byte-order mark and UTF-16 alike.
    bytes.retain(u8::is_ascii_graphic);
    str::from_utf8(&bytes)?.parse().with_context(|| file.display().to_string())
}

fn refuse_to_replace(edit: &EnrolmentEdit, identity: Option<&Identity>) -> anyhow::Result<()> {
    let obstacle = match (identity, edit.overwrites) {
        (Some(identity), _) => format!("this agent is enrolled already, as {}", identity.agent),
        (None, Some("token_file")) => format!("{} logs in with a `token_file`", edit.file().display()),
        (None, Some(key)) => format!("{} has another `{key}`", edit.file().display()),
        (None, None) => return Ok(()),
    };
    Err(anyhow!("{obstacle}; nothing was changed, and the token is unspent. To go ahead, add --replace"))
}

/// The answer carries nothing that is believed: the plane's keys came in the token.
async fn register(
    config: &AgentConfig,
    dialer: Dialer,
    token: &EnrolmentToken,
    key: PublicKey,
) -> anyhow::Result<()> {
    let jwt = Proof::sign(&token.key, &token.agent, Purpose::Enrol(key), unix_seconds())?;
    let mut bearer = HeaderValue::try_from(["Bearer ", &jwt].concat())?;
    bearer.set_sensitive(true);
    let url = config.control_plane.url.enrolment_url();
    let request =
        Request::post(&url).header(AUTHORIZATION, bearer).header("content-length", 0).body(Bytes::new())?;
    let answer = ServiceClient::new(dialer).send(request, TIME_LIMIT).await;
    let answer = answer
        .map_err(|error| anyhow!("{url}: {error}. It is safe to run this again with the same token"))?;

    let refusal =
        answer.headers().get(REFUSAL_HEADER).and_then(|value| LoginRefusal::from_header(value.as_bytes()));
    Err(anyhow!(match (answer.status(), refusal) {
        // Not any success, since a captive portal answers 200 to everything.
        (StatusCode::NO_CONTENT, _) => return Ok(()),
        (_, Some(LoginRefusal::Used)) => {
            "the token has been used already; if that was not you, have the platform revoke this agent. Each replica needs a token of its own".into()
        }
        (_, Some(LoginRefusal::Expired)) => "the token has expired; ask the platform for a new one".into(),
        (_, Some(LoginRefusal::Revoked)) =>
            "the token has been revoked; ask the platform for a new one".into(),
        (_, Some(LoginRefusal::Clock)) => {
            "this machine's clock is over five minutes off the control plane's; set it by NTP".into()
        }
        (_, Some(LoginRefusal::Unknown)) => format!("{url} does not know this token; check --url"),
        (status, None) => format!("{url} answered HTTP {}, not an enrolment; check --url", status.as_u16()),
    }))
}

fn save_config(edit: &EnrolmentEdit, directory: &ConfigDir) -> anyhow::Result<ExitCode> {
    let file = edit.file().display();
    match edit.save() {
        Ok(()) => {}
        Err(SaveError::ReadOnly) => {
            output::note(
                "not saved",
                format!("{file} is read-only here; commit this change where it is kept"),
            );
            output::body(edit.diff().as_bytes());
            return Ok(REFUSED.into());
        }
        Err(error) => return Err(anyhow!("{file}: {error}")),
    }
    edit.config.control_plane.keys.iter().for_each(|key| output::line(format!("{file} trusts {key}")));
    if !directory.allowlist_file().exists() {
        AllowlistEdit::open(directory)?.save()?;
        output::line("the allowlist is empty, so nothing can be reached yet; see `legate allowlist add`");
    }
    output::line(
        "start the agent; one that runs takes the key up at its next dial, and any other change at a restart",
    );
    Ok(ExitCode::SUCCESS)
}
