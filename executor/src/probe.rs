//! Proves the route to a connection's origin, with no request sent.

use std::time::Instant;

use legate_allowlist::{Origin, Request};
use legate_dial::Dialer;
use legate_policy::{Connection, Policy, Tls};
use legate_resolvers::Stores;

use crate::reach::{self, ClientPem, Hop};

/// Takes the steps that a job would, up to the end of the TLS handshake. It says which way that
/// went, or what failed and what to do.
pub async fn probe(
    policy: &Policy,
    connection: &Connection,
    origin: &Origin,
    dialer: &Dialer,
    stores: &Stores,
) -> Result<String, String> {
    let (allowlist, samples) = (policy.allowlist(), policy.sample_requests(connection));
    let requests =
        || samples.iter().map(|(method, path)| Request { origin, method: Some(*method), path: Some(path) });
    let no_rule = |why| format!("the allowlist admits no request of this connection: {why}");

    let possible: Vec<_> =
        requests().filter(|&request| allowlist.refusal_before_lookup(request).is_none()).collect();
    let Some(&first) = possible.first() else {
        let denial = requests().find_map(|request| allowlist.refusal_before_lookup(request));
        return Err(no_rule(denial.map(|denial| denial.to_string()).unwrap_or_default()));
    };
    let addresses = reach::addresses(allowlist, first).await.map_err(|refusal| refusal.detail)?;
    let admitted = possible.iter().map(|&request| allowlist.admit(request, &addresses)).find(Result::is_ok);
    let admitted = admitted
        .unwrap_or_else(|| allowlist.admit(first, &addresses))
        .map_err(|denial| no_rule(denial.to_string()))?;

    let mut fields = connection.credential.secrets.clone();
    fields.retain(|field, _| [Tls::KEY_FIELD, Tls::CERTIFICATE_FIELD].contains(&field.as_str()));
    let mut secrets = stores.resolve(&fields, Instant::now()).await.map_err(|error| error.to_string())?;
    let client = ClientPem::take(&mut secrets, &connection.tls).await.map_err(|refusal| refusal.detail)?;

    let (_, hop) = reach::open(dialer, origin, &admitted, &connection.tls, client.as_ref())
        .await
        .map_err(|refusal| refusal.detail)?;
    let rule = hop.rule_in(&admitted).unwrap_or_default();
    Ok(match (hop, dialer.proxy()) {
        (Hop::Address(address), _) => format!("reached directly at {address}, by rule `{rule}`"),
        (Hop::Proxy, proxy) => format!(
            "reached through the proxy {}, by rule `{rule}`",
            proxy.map(ToString::to_string).unwrap_or_default()
        ),
    })
}
