//! `legate doctor`: each step from the files to the targets, tried for real. No request goes to a
//! target, and no secret is shown.

mod report;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use futures_util::{StreamExt, stream};
use http::Uri;
use legate_dial::{DialError, Dialer, Route};
use legate_executor::Prober;
use legate_protocol::JobId;
use legate_state::Pins;

use self::report::{Finding, Status, Step};
use super::{BAD_INPUT, Directories, REFUSED};
use crate::login::{Login, link_client, link_dialer, plane_keys};
use crate::setup::Setup;

const PLANE: &str = "control plane";
const AT_ONCE: usize = 8;
/// A shorter secret is also found in ordinary text, which is then masked.
const SHORTEST_SECRET: usize = 8;
const SKEW_WORTH_A_WARNING_S: u64 = 30;
/// AWS refuses a signature that is further off.
const SKEW_THAT_FAILS_S: u64 = 300;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Print {"ok", "first_failure", "checks"} as JSON
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(arguments: &Arguments, directories: &Directories) -> anyhow::Result<ExitCode> {
    let subject = directories.config_dir.display();
    let setup = match Setup::load(&directories.config(), &directories.caller()) {
        Ok(setup) => setup,
        Err(problems) => {
            report::print(
                problems
                    .0
                    .iter()
                    .map(|problem| Finding::new(Step::Config, &subject, Status::Fail, problem))
                    .collect(),
                arguments.json,
            );
            return Ok(BAD_INPUT.into());
        }
    };
    let mut findings = vec![Finding::new(Step::Config, subject, Status::Ok, "every file is valid")];
    findings.extend(
        way_to(PLANE, setup.config.control_plane.url.as_uri(), &link_dialer(&setup.config, &setup.dialer))
            .await,
    );
    let plane_is_reachable = findings.iter().all(|finding| finding.status != Status::Fail);
    for (store, address, dialer) in setup.stores.services() {
        findings.extend(way_to(&format!("store {store} at {address}"), &address.parse()?, dialer).await);
    }
    findings.extend(link_and_clock(&setup, &directories.state_dir, plane_is_reachable).await);

    let logins = store_logins(&setup).await;
    let failed_stores = logins
        .iter()
        .filter(|login| login.status == Status::Fail)
        .map(|login| login.subject.clone())
        .collect();
    findings.extend(
        logins
            .into_iter()
            .chain(secrets(&setup, &failed_stores).await)
            .chain(routes(&setup, &directories.state_dir).await),
    );
    setup.stores.shut_down().await;
    Ok(if report::print(findings, arguments.json) { ExitCode::SUCCESS } else { REFUSED.into() })
}

/// DNS, the proxy and TLS, from one attempt at a socket.
async fn way_to(subject: &str, uri: &Uri, dialer: &Dialer) -> Vec<Finding> {
    let (route, host) = (dialer.route(uri), uri.host().unwrap_or_default());
    let mut failure = dialer.open(uri).await.err().map(|error| match error {
        DialError::Dns { .. } if dialer.proxy().is_none() => {
            (Step::Dns, format!("{error}; if only a proxy can resolve it, set one under [network]"))
        }
        DialError::Dns { .. } => (Step::Dns, error.to_string()),
        DialError::Tls { .. } | DialError::PlainText { .. } => (Step::Tls, error.to_string()),
        _ => (Step::Proxy, format!("going {route}: {error}")),
    });
    let is_plain = matches!(uri.scheme_str(), Some("http" | "ws"));
    let successes = [
        (
            Step::Dns,
            if matches!(route, Route::Direct) {
                format!("{host} resolves")
            } else {
                format!("{host} is left to the proxy")
            },
        ),
        (Step::Proxy, format!("reached {route}")),
        (
            Step::Tls,
            if is_plain { "not used, on this machine" } else { "its certificate is trusted" }.to_owned(),
        ),
    ];
    let passed = successes
        .into_iter()
        .take_while(|(step, _)| failure.as_ref().is_none_or(|(failed, _)| step < failed));
    let mut findings: Vec<_> =
        passed.map(|(step, detail)| Finding::new(step, subject, Status::Ok, detail)).collect();
    findings.extend(failure.take().map(|(step, detail)| Finding::new(step, subject, Status::Fail, detail)));
    findings
}

async fn link_and_clock(setup: &Setup, state_dir: &Path, plane_is_reachable: bool) -> [Finding; 2] {
    let skipped = |step| Finding::new(step, PLANE, Status::Skip, "there is no link to try it on");
    if !plane_is_reachable {
        return [skipped(Step::Link), skipped(Step::Clock)];
    }
    // An instance of its own, or it would displace the running agent's link.
    let (instance, keys) = (format!("doctor-{}", JobId::random()), plane_keys(&setup.config));
    let client = link_client(&setup.config, &setup.dialer, &instance, keys.subscribe());
    let welcome = match client.probe(Login::new(&setup.config, state_dir).token().await).await {
        Ok(welcome) => welcome,
        Err(error) => return [Finding::new(Step::Link, PLANE, Status::Fail, error), skipped(Step::Clock)],
    };
    let skew = jiff::Timestamp::now().as_millisecond().unsigned_abs().abs_diff(welcome.time) / 1000;
    let (status, advice) = match skew {
        ..SKEW_WORTH_A_WARNING_S => (Status::Ok, ""),
        SKEW_WORTH_A_WARNING_S..SKEW_THAT_FAILS_S => (Status::Warn, "; check NTP on both"),
        _ => (Status::Fail, ", enough to break logins and expiry dates; set the clock by NTP"),
    };
    let results = match welcome.authenticated {
        true => "the link is authenticated",
        false => {
            "the link is not authenticated, so a proxy could forge results; ask the platform for a new token"
        }
    };
    [
        Finding::new(
            Step::Link,
            PLANE,
            Status::Ok,
            format!("logged in as {}, and its signature is good; {results}", setup.config.id),
        ),
        Finding::new(
            Step::Clock,
            PLANE,
            status,
            format!("its clock and this machine's differ by {skew} s{advice}"),
        ),
    ]
}

async fn store_logins(setup: &Setup) -> Vec<Finding> {
    let log_in = async |name| Finding::of(Step::Store, name, setup.stores.check_login(name).await);
    stream::iter(setup.config.stores.keys().map(String::as_str)).map(log_in).buffered(AT_ONCE).collect().await
}

async fn secrets(setup: &Setup, failed_stores: &BTreeSet<String>) -> Vec<Finding> {
    let references = setup.policy.connections().flat_map(|connection| connection.credential.secrets.values());
    let distinct: BTreeMap<_, _> =
        references.map(|reference| (reference.to_string(), reference.clone())).collect();
    let credentials = setup.policy.connections().map(|connection| &connection.credential);
    let values: Vec<_> = credentials
        .flat_map(|credential| {
            credential.stored_values.iter().filter_map(|name| credential.secrets.get(name))
        })
        .collect();
    let look = async |(name, reference): (String, legate_policy::SecretRef)| {
        if failed_stores.contains(reference.location().store()) {
            return Finding::new(Step::Secret, name, Status::Skip, "its store has failed");
        }
        let is_value = values.contains(&&reference);
        match setup.stores.resolve(&[(String::new(), reference)].into(), Instant::now()).await {
            Ok(_) if is_value => {
                Finding::new(Step::Secret, name, Status::Ok, "present; it is a value, so it is not scrubbed")
            }
            Ok(found) if found.iter().any(|(_, secret)| secret.expose().len() < SHORTEST_SECRET) => {
                Finding::new(
                    Step::Secret,
                    name,
                    Status::Warn,
                    "present, but under eight bytes, so it is easy to guess and is scrubbed only as a whole word; if it is no secret, move it to [values]",
                )
            }
            Ok(_) => Finding::new(Step::Secret, name, Status::Ok, "present"),
            Err(error) => Finding::new(
                Step::Secret,
                &name,
                Status::Fail,
                error.to_string().trim_start_matches(&format!("{name}: ")),
            ),
        }
    };
    stream::iter(distinct).map(look).buffered(AT_ONCE).collect().await
}

async fn routes(setup: &Setup, state_dir: &Path) -> Vec<Finding> {
    let pins = match Pins::open(state_dir) {
        Ok(pins) => pins,
        Err(error) => return vec![Finding::new(Step::Route, "pins", Status::Fail, error)],
    };
    let prober = &Prober { policy: &setup.policy, dialer: &setup.dialer, stores: &setup.stores, pins: &pins };
    let targets = setup.policy.connections().flat_map(|connection| {
        let devices = setup.policy.devices_of(connection).map(|device| (&device.origin, Some(device)));
        connection
            .origins
            .iter()
            .map(|origin| (origin, None))
            .chain(devices)
            .map(move |target| (connection, target))
    });
    let probes = targets.map(|(connection, (origin, device))| async move {
        let subject = format!("{} to {origin}", connection.name);
        if connection.has_expired() {
            return Finding::new(Step::Route, subject, Status::Warn, "the connection is past its `expires`");
        }
        Finding::of(Step::Route, subject, prober.route(connection, origin, device).await)
    });
    stream::iter(probes).buffered(AT_ONCE).collect().await
}
