//! Between gates 9 and 10: after a 401, the request is retried once if the credential can be renewed
//! (LEGATE-SEC-020).

use http::StatusCode;
use legate_policy::Flow;

use super::inject;
use super::send::{self, InFlight};
use crate::auth::digest::Nonce;
use crate::context::JobContext;
use crate::refusal::Refusal;
use crate::resources::Resources;

pub(crate) async fn retry_after_401<'a>(
    mut in_flight: InFlight<'a>,
    resources: &Resources,
    context: &mut JobContext<'_>,
) -> Result<InFlight<'a>, Refusal> {
    if in_flight.head.response.status() == StatusCode::UNAUTHORIZED {
        let request = &in_flight.request;
        let is_digest = request.connection.credential.flow == Flow::Digest;
        let nonce = is_digest.then(|| Nonce::from_challenge(in_flight.head.response.headers())).flatten();
        let is_renewed = request
            .token
            .as_ref()
            .is_some_and(|used| resources.tokens.rejected(request.connection, &request.peer(), used));
        // A Digest challenge means that the request was not run. Any other 401 makes no such promise, so a write is
        // not retried after one.
        if nonce.is_some() || (is_renewed && !request.is_write()) {
            drop(in_flight.head);
            let retry = Box::pin(inject::with_new_credential(in_flight.request, nonce, resources)).await?;
            in_flight = Box::pin(send::request(retry, resources, context)).await?;
        }
    }
    in_flight.request.note_renewed_session(in_flight.head.response.headers());
    let (nonce, request) = (in_flight.request.nonce.take(), &in_flight.request);
    if in_flight.head.response.status() == StatusCode::UNAUTHORIZED {
        resources.services.stores.rejected(&request.connection.credential.secrets);
    } else if let Some(nonce) = nonce {
        resources.tokens.keep_nonce(request.connection, &request.peer(), nonce);
    }
    Ok(in_flight)
}
