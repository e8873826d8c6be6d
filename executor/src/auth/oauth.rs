//! Buying access tokens, with the client's credentials or a refresh token (RFC 6749).

use std::time::{Duration, Instant};

use http::header::AUTHORIZATION;
use jiff::Timestamp;
use legate_allowlist::Method;
use legate_policy::{ClientAuth, Oauth};
use legate_protocol::Code;
use legate_resolvers::Secret;
use serde_json::Value;
use zeroize::Zeroizing;

use super::client::{AuthClient, AuthRequest, FORM, Reply};
use super::render::{append_pair, basic_credentials, encode};
use super::{Fields, Peer, REFUSED, RELINK, Token, rotation};
use crate::refusal::Refusal;
use legate_redact::Redactor;

const EARLY_MS: i64 = 60_000;
/// For a token that comes with no `expires_in`.
const USUAL_SECONDS: i64 = 3600;
const LONGEST_SECONDS: i64 = 30 * 86_400;
/// The standard's word for a dead refresh token, then GitHub's and Slack's.
const DEAD_GRANT: [&str; 3] = ["invalid_grant", "bad_refresh_token", "invalid_refresh_token"];
/// These can come with any status.
const PASSING: [&str; 6] = [
    "server_error",
    "temporarily_unavailable",
    "internal_error",
    "fatal_error",
    "ratelimited",
    "service_unavailable",
];

/// An access token. Its times are Unix milliseconds, so that replicas can share it.
pub(super) struct Access {
    pub(super) token: Secret,
    pub(super) renew_at: i64,
    pub(super) expires_at: i64,
}

/// A token endpoint's answer. A refresh token in it counts even if the rest is of no use.
pub(super) struct Bought {
    pub(super) access: Result<Access, Refusal>,
    pub(super) refresh_token: Option<Secret>,
}

pub(super) async fn mint(
    client: &AuthClient<'_>,
    oauth: &Oauth,
    fields: Fields<'_>,
    rejected: Option<&Token>,
) -> Result<Token, Refusal> {
    let access = if oauth.is_rotating {
        let rejected = rejected.and_then(|minted| minted.fields.first()).map(|(_, token)| token);
        rotation::access(client, oauth, fields, rejected).await?
    } else if oauth.authorize_url.is_some() {
        refresh(client, oauth, fields, fields.get(Oauth::REFRESH_TOKEN)?).await?.access?
    } else {
        let mut form = Zeroizing::new("grant_type=client_credentials".to_owned());
        append_scopes(&mut form, oauth);
        buy(client, oauth, fields, form, fields.redactor()).await?.access?
    };
    let moment = |at: i64| {
        Instant::now()
            + Duration::from_millis(
                (at.saturating_sub(now_ms())).clamp(0, LONGEST_SECONDS * 1000).unsigned_abs(),
            )
    };
    Ok(Token {
        term: Some((moment(access.renew_at), moment(access.expires_at))),
        fields: vec![(Oauth::ACCESS_TOKEN.into(), access.token)],
        logout: None,
    })
}

pub(super) fn append_scopes(form: &mut String, oauth: &Oauth) {
    if !oauth.scopes.is_empty() {
        append_pair(form, "scope", oauth.scopes.join(" ").as_bytes());
    }
    oauth.params.iter().for_each(|(name, value)| append_pair(form, name, value.as_bytes()));
}

pub(super) async fn refresh(
    client: &AuthClient<'_>,
    oauth: &Oauth,
    fields: Fields<'_>,
    token: &[u8],
) -> Result<Bought, Refusal> {
    let (mut form, mut redactor) = (Zeroizing::new("grant_type=refresh_token".to_owned()), fields.redactor());
    append_pair(&mut form, "refresh_token", token);
    redactor.add(token);
    buy(client, oauth, fields, form, redactor).await
}

pub(super) fn token_request(oauth: &Oauth) -> Result<AuthRequest, Refusal> {
    AuthRequest::new(
        Peer { origin: oauth.token_url.origin.clone(), device: None },
        Method::Post,
        &oauth.token_url.url,
    )
}

/// `redactor` knows every secret in `form`.
pub(super) async fn buy(
    client: &AuthClient<'_>,
    oauth: &Oauth,
    fields: Fields<'_>,
    mut form: Zeroizing<String>,
    mut redactor: Redactor,
) -> Result<Bought, Refusal> {
    let mut auth_request = token_request(oauth)?;
    let id = fields.get(Oauth::CLIENT_ID)?;
    match (fields.find(Oauth::CLIENT_SECRET), oauth.client_auth) {
        (Some(secret), ClientAuth::Basic) => {
            let credentials = basic_credentials(encode(id).as_bytes(), encode(secret).as_bytes())?;
            redactor.add(&credentials);
            auth_request
                .request
                .set_secret_header(&AUTHORIZATION, [b"Basic ", &credentials[..]].concat().into())?;
        }
        (secret, _) => {
            append_pair(&mut form, "client_id", id);
            secret.into_iter().for_each(|secret| append_pair(&mut form, "client_secret", secret));
        }
    }
    let asked_at = now_ms();
    let reply = client.run(&auth_request.with_body(FORM, form)).await?;
    let mut answer = reply.json();
    let [token, refresh_token] =
        ["access_token", "refresh_token"].map(|name| match answer.get_mut(name).map(Value::take) {
            Some(Value::String(token)) if !token.is_empty() && reply.status.is_success() => {
                Some(Secret::new(token))
            }
            _ => None,
        });
    refresh_token.iter().for_each(|token| redactor.add(token.expose()));

    let lifetime = &answer["expires_in"];
    let seconds = lifetime.as_f64().map(|seconds| seconds as i64).or_else(|| lifetime.as_str()?.parse().ok());
    let lifetime_ms =
        seconds.filter(|&seconds| seconds > 0).unwrap_or(USUAL_SECONDS).min(LONGEST_SECONDS) * 1000;
    let expires_at = asked_at + lifetime_ms;
    let access =
        token.map(|token| Access { token, renew_at: expires_at - EARLY_MS.min(lifetime_ms / 2), expires_at });
    Ok(Bought { access: access.ok_or_else(|| objection(client, oauth, &reply, &redactor)), refresh_token })
}

fn objection(client: &AuthClient<'_>, oauth: &Oauth, reply: &Reply, redactor: &Redactor) -> Refusal {
    let answer = reply.json();
    let error = answer["error"].as_str().unwrap_or_default();
    let (reason, remedy) = if reply.is_passing_trouble() || PASSING.contains(&error) {
        ("unreachable", "it will be asked again".into())
    } else if oauth.authorize_url.is_some() && DEAD_GRANT.contains(&error) {
        (RELINK, link_again(client))
    } else {
        (REFUSED, "check `token_url`, the client, its `client_auth` and the scopes".into())
    };
    Refusal::new(
        Code::AuthFailed,
        reason,
        format!("{} gave no token, but {}; {remedy}", oauth.token_url, reply.describe(redactor)),
    )
}

pub(super) fn link_again(client: &AuthClient<'_>) -> String {
    format!("run `legate connections link {}`", client.connection.name)
}

pub(super) fn now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}
