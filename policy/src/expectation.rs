//! `[[test]]`: a verdict that the allowlist must give, or it does not load.

use std::cell::OnceCell;
use std::net::IpAddr;

use legate_allowlist::{Allowlist, Method, Request, RequestUrl};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::reading::{At, Fault, List, Text};
use crate::rules::{Judgement, Rules};

const MAX_TESTS: usize = 10_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TestEntry {
    url: Text<RequestUrl>,
    method: Option<Text<Method>>,
    address: Option<List<Text<IpAddr>>>,
    expect: Expected,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase", rename = "expect")]
enum Expected {
    Allow,
    Deny,
}

pub(crate) fn failures(tests: Vec<At<TestEntry>>, rules: &Rules) -> Vec<Fault> {
    if let Some(extra) = tests.get(MAX_TESTS) {
        return vec![extra.fault(format!("an allowlist holds at most {MAX_TESTS} tests; remove some"))];
    }
    let ageless = OnceCell::new();
    let failure = |At { line, value }| run(value, rules, &ageless).err().map(|why| Fault::at(line, why));
    tests.into_iter().filter_map(failure).collect()
}

fn run(test: TestEntry, rules: &Rules, ageless: &OnceCell<Allowlist>) -> Result<(), String> {
    let url = test.url.0;
    let origin = url.origin().ok_or("a test needs the whole `url`, starting with https:// or http://")?;
    let method = test.method.map_or(Method::Get, |method| method.0);
    let request = Request::new(origin, method, url.path());
    let addresses = test.address.map(List::into_values).unwrap_or_default();
    if origin.host().address().is_some_and(|literal| addresses.iter().any(|&given| given != literal)) {
        return Err("this test's `url` holds another address than its `address`; remove `address`".into());
    }

    let device = rules.device_at(origin);
    let judged = Judgement::offline(&rules.allowlist, device, request, &addresses);
    // The passing of time must not stop a file from loading. It only ever turns an allow into a deny.
    let allowed_once = || {
        let ageless = ageless.get_or_init(|| rules.allowlist.without_expiry());
        Judgement::offline(ageless, device, request, &addresses).allowed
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
