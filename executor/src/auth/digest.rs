//! Digest authentication (RFC 7616).

use http::HeaderMap;
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http_auth::digest::Algorithm;
use http_auth::{DigestClient, PasswordParams, parse_challenges};
use legate_redact::Redactor;

use super::{Fields, invalid, text};
use crate::refusal::Refusal;
use crate::request::OutgoingRequest;

/// A server's nonce, and how often it has been used. Only one job holds a nonce at a time, so that the server sees
/// the counts in order.
pub(crate) struct Nonce(DigestClient);

impl Nonce {
    /// Takes the nonce from the strongest Digest challenge in a 401. Challenges of other schemes are ignored.
    pub(crate) fn from_challenge(headers: &HeaderMap) -> Option<Self> {
        let values = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        let challenges = values.filter_map(|value| parse_challenges(value).ok()).flatten();
        let usable = challenges.filter_map(|challenge| DigestClient::try_from(&challenge).ok());
        usable.min_by_key(|client| client.algorithm() == Algorithm::Md5).map(Self)
    }

    pub(crate) fn authorize(
        &mut self,
        request: &mut OutgoingRequest,
        fields: Fields<'_>,
        redactor: &mut Redactor,
    ) -> Result<(), Refusal> {
        let authorization = self.0.respond(&PasswordParams {
            username: text(fields.get("username")?)?,
            password: text(fields.get("password")?)?,
            uri: &request.path_and_query,
            method: request.method.as_str(),
            body: Some(&request.body),
        });
        let authorization = authorization
            .map_err(|_| invalid("the agent cannot compute a response to the target's Digest challenge"))?;
        // The hash is a secret too, because it would let someone guess passwords offline.
        let hash = authorization.rsplit_once(" response=\"").and_then(|(_, rest)| rest.split('"').next());
        redactor.add(hash.unwrap_or(&authorization).as_bytes());
        request.set_secret_header(&AUTHORIZATION, authorization.into_bytes().into())
    }
}
