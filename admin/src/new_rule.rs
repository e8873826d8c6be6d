//! Drafts a new rule: the narrowest rule that admits a URL, the rule's name and its expiry.

use std::net::IpAddr;
use std::time::SystemTime;

use anyhow::{Context, bail, ensure};
use legate_allowlist::{
    AllowRule, Allowlist, Host, Method, Network, Origin, PathPattern, Request, RequestUrl, RuleSpec, Scheme,
};
use legate_policy::{Judgement, Moment, Period, Rules};

/// The requests that a new rule should admit.
#[derive(Default)]
pub struct RuleRequest<'a> {
    /// A whole URL that the rule must admit.
    pub url: &'a str,
    /// The addresses of the URL's host. If this is empty, the host is looked up in DNS.
    pub addresses: &'a [IpAddr],
    /// The methods to allow.
    pub methods: &'a [Method],
    /// The path patterns to allow. If this is empty, only the URL's own path is allowed.
    pub paths: &'a [PathPattern],
    /// Whether to allow every path.
    pub any_path: bool,
    /// Whether the host is reached through the proxy.
    pub via_proxy: bool,
}

/// The result of [`RuleRequest::suggest`].
pub enum Suggestion {
    /// This rule would admit the requests.
    Rule(RuleSpec),
    /// The allowlist already admits the requests, for this reason.
    AlreadyAllowed(String),
    /// No allow rule can admit the requests, for this reason.
    Impossible(String),
}

impl RuleRequest<'_> {
    /// Drafts the narrowest rule that admits the requests.
    ///
    /// `start` receives the host, and returns an empty rule with a name. `note` receives a label and a remark
    /// for the admin.
    pub async fn suggest(
        &self,
        rules: &Rules,
        start: impl FnOnce(&str) -> anyhow::Result<RuleSpec>,
        mut note: impl FnMut(&str, String),
    ) -> anyhow::Result<Suggestion> {
        let url = RequestUrl::parse(self.url)?;
        let origin = url.origin().context("give the whole URL, starting with https:// or http://")?;
        if let Some(device) = rules.device_at(origin) {
            return Ok(Suggestion::Impossible(format!(
                "{origin} is the device `{}` (line {}), which is reached only through a connection that names it",
                device.name, device.line
            )));
        }
        let paths = self.paths(&url)?;
        let requests: Vec<_> =
            self.methods.iter().map(|&method| Request::new(origin, method, url.path())).collect();
        let judge = |allowlist: &Allowlist, addresses: &[IpAddr]| -> Vec<_> {
            requests.iter().map(|&request| Judgement::offline(allowlist, None, request, addresses)).collect()
        };
        let final_denial = |addresses: &[IpAddr]| {
            judge(&rules.allowlist, addresses).into_iter().find(|judged| judged.is_final)
        };
        // A denied name is not looked up in DNS. Neither is a name that the proxy resolves.
        if let Some(denial) = final_denial(&[]) {
            return Ok(Suggestion::Impossible(denial.reason));
        }
        let is_proxied = requests.iter().all(|&request| rules.allowlist.goes_via_proxy(request));
        let found = if self.via_proxy || is_proxied { Vec::new() } else { self.addresses(origin).await? };
        let (mut addresses, mut denials) = (Vec::new(), Vec::new());
        for address in found {
            match final_denial(&[address]) {
                Some(denial) => denials.push((address, denial.reason)),
                None => addresses.push(address),
            }
        }
        if addresses.is_empty() && !denials.is_empty() {
            return Ok(Suggestion::Impossible(denials.swap_remove(0).1));
        }
        denials.iter().for_each(|(address, reason)| note("left out", format!("{address}: {reason}")));

        let before = judge(&rules.allowlist, &addresses);
        if let Some(first) = before.first().filter(|_| before.iter().all(|judged| judged.allowed)) {
            let asks_for_more = self.any_path || !self.paths.is_empty() || self.via_proxy && !is_proxied;
            if !asks_for_more {
                return Ok(Suggestion::AlreadyAllowed(first.reason.clone()));
            }
            note("note", format!("this URL itself is already {}", first.reason));
        }
        let is_http = origin.scheme() != Scheme::Tcp;
        let rule = RuleSpec {
            methods: is_http.then(|| self.methods.to_vec()),
            paths: paths.filter(|_| is_http),
            via_proxy: self.via_proxy || is_proxied,
            ..target(origin, &addresses, start(&origin.host().to_string())?)?
        };
        // No deny rule applies to these addresses, so the new rule can be tested by itself.
        let alone = Allowlist::new(vec![AllowRule::new(rule.clone())?], Vec::new());
        let denial = judge(&alone, &addresses).into_iter().find(|judged| !judged.allowed);
        Ok(denial.map_or(Suggestion::Rule(rule), |denial| Suggestion::Impossible(denial.reason)))
    }

    fn paths(&self, url: &RequestUrl) -> anyhow::Result<Option<Vec<PathPattern>>> {
        if self.any_path {
            return Ok(None);
        }
        let path = url.path();
        if self.paths.is_empty() {
            let own = PathPattern::only(path);
            return Ok(Some(vec![
                own.context("this path reads as a pattern; give the pattern that you mean with --path")?,
            ]));
        }
        ensure!(
            self.paths.iter().any(|pattern| pattern.matches(path)),
            "no --path matches the URL's own path, {path}; give a URL that the rule should admit"
        );
        Ok(Some(self.paths.to_vec()))
    }

    async fn addresses(&self, origin: &Origin) -> anyhow::Result<Vec<IpAddr>> {
        let mut addresses = match origin.host().address() {
            Some(literal) if self.addresses.iter().all(|&given| given == literal) => vec![literal],
            Some(_) => bail!("the URL holds its own address; leave out --address"),
            None if self.addresses.is_empty() => legate_dial::resolve(&origin.host().to_string())
                .await
                .map_err(|error| anyhow::anyhow!("{error}, or give --address or --via-proxy"))?,
            None => self.addresses.to_vec(),
        };
        addresses.sort_unstable();
        addresses.dedup();
        Ok(addresses)
    }
}

/// Restricts `rule` to one origin, at exactly these addresses.
pub(crate) fn target(origin: &Origin, addresses: &[IpAddr], rule: RuleSpec) -> anyhow::Result<RuleSpec> {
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

/// Returns a name for a new rule. A `given` name must be unused. Otherwise the name is `stem`, with a number
/// added if `stem` is taken.
pub fn unused_name(rules: &Rules, given: Option<&str>, stem: &str) -> anyhow::Result<String> {
    let is_taken = |name: &str| rules.allowlist.has_rule(name) || rules.devices.get(name).is_some();
    if let Some(name) = given.map(str::trim) {
        ensure!(!is_taken(name), "the name `{name}` is taken; choose another, or remove that entry");
        return Ok(name.to_owned());
    }
    let mut names = std::iter::once(stem.to_owned()).chain((2..).map(|number| format!("{stem}-{number}")));
    Ok(names.find(|name| !is_taken(name)).unwrap_or_default())
}

/// Parses an expiry in the future: a date, a timestamp, or a time from now such as `12h`.
pub fn parse_expiry(text: &str) -> anyhow::Result<SystemTime> {
    let now = jiff::Timestamp::now();
    let moment = match (text.parse(), text.parse()) {
        (Ok(Moment(moment)), _) => moment,
        (_, Ok(Period(period))) => now.checked_add(period)?.round(jiff::Unit::Second)?,
        (Err(error), _) => bail!("{error}, or a time from now, such as 12h"),
    };
    ensure!(moment > now, "that has passed; a date means the start of that day, in UTC");
    Ok(moment.into())
}

/// Returns the warnings about `rules` that mention the rule named `rule`.
pub fn warnings_about(rule: &str, rules: &Rules) -> impl Iterator<Item = String> + use<> {
    let mention = format!("`{rule}`");
    // Only the allowlist is read here, so a proxy is assumed. `legate check` reports a missing proxy.
    rules
        .allowlist
        .review(true)
        .into_iter()
        .map(|found| found.message)
        .filter(move |message| message.contains(&mention))
}
