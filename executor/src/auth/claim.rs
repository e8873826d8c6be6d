//! Claims a setup token. The token encodes a URL, which returns a long-lived credential only once.
//!
//! The URL in the token and the access URL in the response must both be among the connection's origins. No error
//! message quotes the token or the response.

use http::StatusCode;
use http::header::AUTHORIZATION;
use legate_allowlist::{Method, RequestUrl, Scheme};
use legate_policy::{Claim, Connection, Location};
use legate_resolvers::{Edit, Secret};
use percent_encoding::percent_decode_str;
use zeroize::Zeroizing;

use super::Peer;
use super::client::{AuthClient, AuthRequest, AuthResponse};
use super::render::basic_credentials;
use crate::refusal::Refusal;

/// Claims `setup_token`, verifies the credential that it yields, stores the credential, and returns where it is
/// stored.
pub async fn claim_setup_token<'a>(
    auth_client: &AuthClient<'a>,
    terms: &Claim,
    setup_token: &Secret,
) -> Result<&'a Location, String> {
    let connection = auth_client.connection;
    let (location, names) = credential_location(connection).ok_or(
        "`username` and `password` are stored in one write; under [secrets], name two fields of one secret",
    )?;
    auth_client.stores.check_writable(location).await.map_err(|error| error.to_string())?;

    let url = decode(setup_token).ok_or("that is not a setup token; copy all of it again")?;
    let (peer, url) = parse_within_origins(connection, &url)
        .ok_or("the setup token leads outside the connection's `origins`; nothing was sent")?;
    let verify = RequestUrl::parse(&terms.verify).map_err(|error| error.to_string())?;
    auth_client.check(&AuthRequest::new(peer.clone(), Method::Get, &verify)?).await?;
    let response =
        auth_client.run(&AuthRequest::new(peer, Method::Post, &url)?).await.map_err(|refusal| {
            // The refusal's detail is not used, because it could quote the URL's path, which is the token.
            let code = refusal.failure.code;
            format!(
                "the setup token could not be claimed ({code}); the allowlist must admit a POST to its URL"
            )
        })?;
    match response.status {
        StatusCode::OK => {}
        StatusCode::FORBIDDEN => {
            return Err("the setup token has been used. If that was not you, revoke it at the provider; then make a new one".into());
        }
        _ => return Err("the provider did not take the setup token; make a new one".into()),
    }

    let (peer, [username, password]) = read_access_url(&response.body, connection, terms).ok_or(
        "the provider's access URL is not one that the connection and the registry allow; nothing was stored",
    )?;
    let mut proof = AuthRequest::new(peer, Method::Get, &verify)?;
    let credentials = basic_credentials(username.expose(), password.expose())?;
    proof.outgoing.set_secret_header(&AUTHORIZATION, [b"Basic ", &credentials[..]].concat().into())?;
    let spent = |why| format!("{why}. The setup token is spent; make a new one");
    let response = run_with_retries(auth_client, &proof).await.map_err(|refusal| spent(refusal.detail))?;
    if response.status != StatusCode::OK
        || !response.json().pointer(&terms.proof).is_some_and(|list| list.is_array())
    {
        return Err(
            "the credential that was claimed does not work; nothing was stored. Make a new setup token"
                .into(),
        );
    }

    let verified = ("claim_verified_at".into(), Secret::new(jiff::Timestamp::now().to_string()));
    let fields = names.map(str::to_owned).into_iter().zip([username, password]).chain([verified]).collect();
    let stored = auth_client.stores.update(location, &Edit::set(fields)).await;
    stored.map(|_| location).map_err(|error| spent(error.to_string()))
}

async fn run_with_retries(
    auth_client: &AuthClient<'_>,
    auth_request: &AuthRequest,
) -> Result<AuthResponse, Refusal> {
    for seconds in [1, 3, 9] {
        match auth_client.run(auth_request).await {
            Ok(response) if !response.is_temporary_error() => return Ok(response),
            _ => tokio::time::sleep(std::time::Duration::from_secs(seconds)).await,
        }
    }
    auth_client.run(auth_request).await
}

fn credential_location(connection: &Connection) -> Option<(&Location, [&str; 2])> {
    let secrets = &connection.credential.secrets;
    let (username, password) = (secrets.get("username")?, secrets.get("password")?);
    let names = [username.field()?, password.field()?];
    (username.location() == password.location() && names[0] != names[1]).then(|| (username.location(), names))
}

fn decode(token: &Secret) -> Option<Zeroizing<String>> {
    let digits = Zeroizing::new(Vec::from_iter(
        token.expose().iter().copied().filter(|byte| !byte.is_ascii_whitespace()),
    ));
    str::from_utf8(&super::signing::decode_key(&digits).ok()?).ok().map(|url| Zeroizing::new(url.into()))
}

fn parse_within_origins(connection: &Connection, url: &str) -> Option<(Peer, RequestUrl)> {
    let url = RequestUrl::parse(url.trim()).ok()?;
    let origin = url
        .origin()
        .filter(|origin| origin.scheme() == Scheme::Https && connection.origins.contains(origin))?;
    Some((Peer { origin: origin.clone(), device: None }, url))
}

/// Parses an access URL of the form `https://USER:PASSWORD@HOST/PATH`.
fn read_access_url(body: &[u8], connection: &Connection, terms: &Claim) -> Option<(Peer, [Secret; 2])> {
    let (login, rest) = str::from_utf8(body).ok()?.trim().strip_prefix("https://")?.split_once('@')?;
    let (username, password) = login.split_once(':').filter(|(user, password)| {
        !user.is_empty() && !password.is_empty() && !login.contains(['/', '?', '#', '\\'])
    })?;
    let (peer, url) = parse_within_origins(connection, &format!("https://{rest}"))?;
    let decoded = [username, password].map(|part| Secret::new(percent_decode_str(part).collect::<Vec<_>>()));
    (url.path().as_str() == terms.access_path && url.query().is_none()).then_some((peer, decoded))
}
