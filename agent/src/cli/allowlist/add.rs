//! `legate allowlist add`.

use std::net::IpAddr;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use legate_allowlist::{Host, Method, Network, Origin, PathPattern, Request, RequestUrl, RuleSpec, Scheme};
use legate_policy::{AllowlistEdit, EntryKind, Judgement, Rules};

use super::offer;
use crate::cli::{Directories, REFUSED, output};

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    /// A whole URL, such as https://grafana.corp.example/api/health
    url: String,
    /// Take the name to resolve to this, with no DNS query; may be repeated
    #[arg(long, value_name = "IP", value_delimiter = ',')]
    address: Vec<IpAddr>,
    /// A method to allow; may be repeated
    #[arg(long, short = 'X', default_value = "GET", value_delimiter = ',')]
    method: Vec<Method>,
    /// A pattern to allow in place of the URL's own path, such as '/api/**'; may be repeated
    #[arg(long, value_name = "PATTERN")]
    path: Vec<PathPattern>,
    /// Allow every path
    #[arg(long, conflicts_with = "path")]
    any_path: bool,
    /// Reach the name through the proxy, which resolves it
    #[arg(long, conflicts_with = "address")]
    via_proxy: bool,
    #[command(flatten)]
    options: offer::Options,
}

pub(super) async fn run(arguments: &Arguments, directories: &Directories) -> anyhow::Result<ExitCode> {
    let url = RequestUrl::parse(&arguments.url)?;
    let origin = url.origin().context("give the whole URL, starting with https:// or http://")?;
    let mut edit = AllowlistEdit::open(&directories.config())?;
    let rules = edit.validate()?;
    if let Some(device) = rules.device_at(origin) {
        return Ok(no_rule_can_help(&format!(
            "{origin} is the device `{}` (line {}), which is reached only through a connection that names it",
            device.name, device.line
        )));
    }
    let paths = arguments.paths(&url)?;
    let requests: Vec<_> = arguments
        .method
        .iter()
        .map(|&method| Request { origin, method: Some(method), path: Some(url.path()) })
        .collect();
    let judge = |rules: &Rules, addresses: &[IpAddr]| -> Vec<_> {
        requests
            .iter()
            .map(|&request| Judgement::offline(&rules.allowlist, None, request, addresses))
            .collect()
    };
    let final_denial =
        |addresses: &[IpAddr]| judge(&rules, addresses).into_iter().find(|judged| judged.is_final);

    // A denied name is not sent to DNS, and nor is one that the proxy resolves.
    if let Some(denial) = final_denial(&[]) {
        return Ok(no_rule_can_help(&denial.reason));
    }
    let is_proxied = requests.iter().all(|&request| rules.allowlist.goes_via_proxy(request));
    let found =
        if arguments.via_proxy || is_proxied { Vec::new() } else { arguments.addresses(origin).await? };
    let (mut addresses, mut denials) = (Vec::new(), Vec::new());
    for address in found {
        match final_denial(&[address]) {
            Some(denial) => denials.push((address, denial.reason)),
            None => addresses.push(address),
        }
    }
    if let Some((_, reason)) = denials.first().filter(|_| addresses.is_empty()) {
        return Ok(no_rule_can_help(reason));
    }
    denials.iter().for_each(|(address, reason)| output::note("left out", format!("{address}: {reason}")));

    let before = judge(&rules, &addresses);
    let widens = arguments.any_path || !arguments.path.is_empty() || arguments.via_proxy && !is_proxied;
    if let Some(first) = before.first().filter(|_| before.iter().all(|judged| judged.allowed)) {
        if !widens {
            output::line(format!("already {}; nothing to add", first.reason));
            return Ok(ExitCode::SUCCESS);
        }
        output::note("note", format!("this URL itself is already {}", first.reason));
    }

    let rule = RuleSpec {
        methods: Some(arguments.method.clone()),
        paths,
        via_proxy: arguments.via_proxy || is_proxied,
        ..target(origin, &addresses, arguments.options.rule(&rules, &origin.host().to_string())?)?
    };
    let changed = offer::with_rule(&mut edit, EntryKind::Allow, &rule)?;
    if let Some(denial) = judge(&changed, &addresses).iter().find(|judged| !judged.allowed) {
        return Ok(no_rule_can_help(&denial.reason));
    }
    arguments.options.offer(edit, &changed, EntryKind::Allow, &rule)
}

impl Arguments {
    fn paths(&self, url: &RequestUrl) -> anyhow::Result<Option<Vec<PathPattern>>> {
        if self.any_path {
            return Ok(None);
        }
        let path = url.path();
        if self.path.is_empty() {
            let own = PathPattern::only(path);
            return Ok(Some(vec![
                own.context("this path reads as a pattern; give the one that is meant with --path")?,
            ]));
        }
        ensure!(
            self.path.iter().any(|pattern| pattern.matches(path)),
            "no --path matches the URL's own path, {path}; give a URL that the rule should admit"
        );
        Ok(Some(self.path.clone()))
    }

    async fn addresses(&self, origin: &Origin) -> anyhow::Result<Vec<IpAddr>> {
        let mut addresses = match origin.host().address() {
            Some(literal) if self.address.iter().all(|&given| given == literal) => vec![literal],
            Some(_) => bail!("the URL holds its own address; leave out --address"),
            None if self.address.is_empty() => legate_dial::resolve(&origin.host().to_string())
                .await
                .map_err(|error| anyhow::anyhow!("{error}, or give --address or --via-proxy"))?,
            None => self.address.clone(),
        };
        addresses.sort_unstable();
        addresses.dedup();
        Ok(addresses)
    }
}

/// Points `rule` at one origin, at exactly these addresses.
fn target(origin: &Origin, addresses: &[IpAddr], rule: RuleSpec) -> anyhow::Result<RuleSpec> {
    Ok(RuleSpec {
        hosts: match origin.host() {
            Host::Name(name) => Some(vec![name.parse()?]),
            Host::Address(_) => None,
        },
        networks: (!addresses.is_empty()).then(|| addresses.iter().copied().map(Network::only).collect()),
        ports: Some(vec![origin.port().to_string().parse()?]),
        plain_http: origin.scheme() == Scheme::Http,
        ..rule
    })
}

fn no_rule_can_help(reason: &str) -> ExitCode {
    output::note("no allow rule can help", reason);
    REFUSED.into()
}
