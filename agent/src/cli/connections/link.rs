//! `legate connections link`: what a person's sign-in or a setup token gives goes straight to the store.

use std::io::{BufRead, Read};
use std::process::ExitCode;

use anyhow::{Context, bail};
use legate_authoring::KnownProvider;
use legate_executor::{Authorization, Courier};
use legate_policy::{Flow, Period};
use legate_resolvers::Secret;
use legate_state::Pins;
use serde_json::json;
use url::Url;
use zeroize::Zeroizing;

use super::{Books, callback};
use crate::cli::{Directories, REFUSED, output, secrets};
use crate::manage::record;
use crate::setup::ways_out;

const LONGEST_ADDRESS: u64 = 16 << 10;

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    /// The connection
    name: String,
    /// Where the provider sends the browser back to; register it there
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:8976/callback")]
    redirect_uri: String,
    /// Listen nowhere, and take the address that the browser ends at from standard input
    #[arg(long)]
    paste: bool,
    /// How long to listen
    #[arg(long, default_value = "10m")]
    timeout: Period,
}

pub(super) async fn run(arguments: Arguments, directories: &Directories) -> anyhow::Result<ExitCode> {
    let (books, name) = (Books::open(directories)?, &arguments.name);
    let connection = books.standing(name)?.connection().filter(|connection| !connection.has_expired());
    let connection = connection.with_context(|| format!("`{name}` is not approved, or has expired"))?;
    let redirect = Url::parse(&arguments.redirect_uri).context("--redirect-uri is not a whole URL")?;
    let (dialer, stores) = ways_out(&directories.config(), &books.config, &directories.caller())?;
    let pins = Pins::open(&directories.state_dir)?;
    let courier = Courier::new(connection, &books.policy, &dialer, &stores, &pins);

    let stored = match (
        &connection.credential.flow,
        KnownProvider::of(connection).and_then(|known| known.claim.as_ref()),
    ) {
        (Flow::Oauth(oauth), _) if oauth.authorize_url.is_some() => {
            sign_in(&courier, &arguments, &redirect).await
        }
        (_, Some(terms)) => {
            legate_executor::claim(&courier, terms, &secrets::read_value()?).await.map(ToString::to_string)
        }
        _ => bail!(
            "`{name}` has nothing to link: that is for the kind `oauth2_auth_code`, and for the provider SimpleFIN"
        ),
    };
    stores.shut_down().await;
    match stored {
        Ok(place) => {
            output::line(format!("{name} is linked, and its credential is stored at {place}"));
            record::audit(directories, "connection", json!({ "connection": name, "decision": "linked" }))
                .await?;
            Ok(ExitCode::SUCCESS)
        }
        Err(why) => {
            output::note("error", why);
            Ok(REFUSED.into())
        }
    }
}

async fn sign_in(courier: &Courier<'_>, arguments: &Arguments, redirect: &Url) -> Result<String, String> {
    let authorization = Authorization::begin(courier, &arguments.redirect_uri).await?;
    let listener = if arguments.paste { None } else { callback::listen(redirect).await? };
    output::aside("Open this in a browser, and sign in:");
    output::line(authorization.url()?);
    let code = match listener {
        Some(listener) => {
            let code = callback::wait(listener, |query| authorization.code_in(query));
            tokio::time::timeout(arguments.timeout.0, code).await.map_err(|_| {
                "the browser did not come back in time; if it is on another machine, run this with --paste"
            })?
        }
        None => pasted_code(&authorization),
    };
    authorization.finish(&code?).await.map(ToString::to_string)
}

/// The code may be seen on the screen: it is of no use without the verifier, which stays in this process.
fn pasted_code(authorization: &Authorization<'_>) -> Result<Secret, String> {
    output::aside("Then paste the whole address that the browser ends at, even if its page does not load:");
    let mut address = Zeroizing::new(String::new());
    std::io::stdin()
        .lock()
        .take(LONGEST_ADDRESS)
        .read_line(&mut address)
        .map_err(|error| error.to_string())?;
    let query =
        address.trim().split('#').next().and_then(|address| address.split_once('?')).map(|(_, query)| query);
    query
        .and_then(|query| authorization.code_in(query))
        .ok_or("that address is not of this sign-in; run this again")?
}
