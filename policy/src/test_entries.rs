//! `[[test]]`: a verdict that the allowlist must give, or it does not load.

use std::cell::OnceCell;
use std::net::IpAddr;

use legate_allowlist::{Allowlist, Method, Request, RequestUrl};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::rules::{Judgement, Rules};
use crate::toml_reader::{List, ParseError, Text, WithLine};

const MAX_TESTS: usize = 10_000;
const DEFAULT_METHOD: Method = Method::Get;

/// A test of the allowlist. Tests run at every load, and the file does not load if a test fails. Tests use no
/// DNS. An allowlist holds at most 10,000 tests.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TestEntry {
    /// The full URL of the request to test.
    url: Text<RequestUrl>,
    /// The HTTP method of the request.
    #[schemars(extend("default" = DEFAULT_METHOD.to_string()))]
    method: Option<Text<Method>>,
    /// The addresses that the test uses for the URL's host, instead of a DNS lookup. Without this key, the
    /// host name is assumed to have a public address. The key is required if the verdict depends on a rule's
    /// `networks`.
    address: Option<List<Text<IpAddr>>>,
    /// The verdict that the allowlist must give: `allow` or `deny`. A test that expects `allow` ignores the
    /// `expires` of rules. So the test still passes, and the file still loads, after the matching allow rule
    /// has expired.
    expect: Expected,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase", rename = "expect")]
enum Expected {
    Allow,
    Deny,
}

pub(crate) fn failures(tests: Vec<WithLine<TestEntry>>, rules: &Rules) -> Vec<ParseError> {
    if let Some(extra) = tests.get(MAX_TESTS) {
        return vec![extra.error(format!("an allowlist holds at most {MAX_TESTS} tests; remove some"))];
    }
    let without_expiry = OnceCell::new();
    let failure = |WithLine { line, value }| {
        run(value, rules, &without_expiry).err().map(|why| ParseError::at(line, why))
    };
    tests.into_iter().filter_map(failure).collect()
}

fn run(test: TestEntry, rules: &Rules, without_expiry: &OnceCell<Allowlist>) -> Result<(), String> {
    let url = test.url.0;
    let origin = url.origin().ok_or("a test needs the whole `url`, starting with https:// or http://")?;
    let method = test.method.map_or(DEFAULT_METHOD, |method| method.0);
    let request = Request::new(origin, method, url.path());
    let addresses = test.address.map(List::into_values).unwrap_or_default();
    if origin.host().address().is_some_and(|literal| addresses.iter().any(|&given| given != literal)) {
        return Err("this test's `url` holds another address than its `address`; remove `address`".into());
    }

    let device = rules.device_at(origin);
    let judged = Judgement::offline(&rules.allowlist, device, request, &addresses);
    // An expired rule must not stop the file from loading. Expiry can only turn an allow into a deny.
    let allowed_once = || {
        let without_expiry = without_expiry.get_or_init(|| rules.allowlist.without_expiry());
        Judgement::offline(without_expiry, device, request, &addresses).allowed
    };
    let (expected, call) = (test.expect, format!("{method} {origin}{}", url.path()));
    match expected {
        Expected::Allow if judged.allowed || allowed_once() => Ok(()),
        _ if judged.needs_address => {
            Err(format!("the verdict for {call} depends on its address, and tests use no DNS; add `address`"))
        }
        Expected::Deny if !judged.allowed => Ok(()),
        Expected::Allow => {
            Err(format!("this test expects {call} to be allowed, but it is not: {}", judged.reason))
        }
        Expected::Deny => Err(format!("this test expects {call} to be denied, but it is {}", judged.reason)),
    }
}
