//! Digest authentication (RFC 7616).

use http::HeaderMap;
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http_auth::digest::Algorithm;
use http_auth::{DigestClient, PasswordParams, parse_challenges};

use super::{Fields, invalid, text};
use crate::refusal::Refusal;
use crate::request::OutgoingRequest;
use legate_redact::Redactor;

/// A server's nonce, and how often it has been used. One job holds it at a time, so its counts arrive in order.
pub(crate) struct Nonce(DigestClient);

impl Nonce {
    /// From the strongest Digest challenge of a 401. No other scheme is ever answered.
    pub(crate) fn offered_in(headers: &HeaderMap) -> Option<Self> {
        let values = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        let challenges = values.filter_map(|value| parse_challenges(value).ok()).flatten();
        let usable = challenges.filter_map(|challenge| DigestClient::try_from(&challenge).ok());
        usable.min_by_key(|client| client.algorithm() == Algorithm::Md5).map(Self)
    }

    pub(crate) fn answer(
        &mut self,
        request: &mut OutgoingRequest,
        fields: Fields<'_>,
        redactor: &mut Redactor,
    ) -> Result<(), Refusal> {
        let answer = self.0.respond(&PasswordParams {
            username: text(fields.get("username")?)?,
            password: text(fields.get("password")?)?,
            uri: &request.target,
            method: request.method.as_str(),
            body: Some(&request.body),
        });
        let answer = answer.map_err(|_| invalid("the target's Digest challenge cannot be answered"))?;
        // With this hash, passwords could be guessed offline.
        let hash = answer.rsplit_once(" response=\"").and_then(|(_, rest)| rest.split('"').next());
        redactor.add(hash.unwrap_or(&answer).as_bytes());
        request.set_secret_header(&AUTHORIZATION, answer.into_bytes().into())
    }
}
