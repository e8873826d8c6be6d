//! Between gates 9 and 10: a 401 gets one more try, where the credential can be made anew (LEGATE-SEC-020).

use http::StatusCode;
use legate_policy::Flow;

use super::inject;
use super::send::{self, Answering};
use crate::Executor;
use crate::credentials::digest::Nonce;
use crate::credentials::login;
use crate::pipeline::Trail;
use crate::refusal::Refusal;

pub(crate) async fn once<'a>(
    mut answering: Answering<'a>,
    executor: &Executor,
    trail: &mut Trail<'_>,
) -> Result<Answering<'a>, Refusal> {
    if answering.heard.response.status() == StatusCode::UNAUTHORIZED {
        let request = &answering.request;
        let is_digest = request.connection.credential.flow == Flow::Digest;
        let nonce = is_digest.then(|| Nonce::offered_in(answering.heard.response.headers())).flatten();
        let is_renewed = request
            .minted
            .as_ref()
            .is_some_and(|used| executor.keeper.rejected(request.connection, &request.peer(), used));
        // A challenge says that the request was not run. Any other 401 does not promise that of a write.
        if nonce.is_some() || (is_renewed && !request.is_write()) {
            drop(answering.heard);
            let again = Box::pin(inject::again(answering.request, nonce, executor)).await?;
            answering = Box::pin(send::request(again, executor, trail)).await?;
        }
    }
    let connection = answering.request.connection;
    if let Flow::Login(login) = &connection.credential.flow {
        login::note_renewed(login, answering.heard.response.headers(), &mut answering.request.scrubber);
    }
    let (nonce, request) = (answering.request.nonce.take(), &answering.request);
    if answering.heard.response.status() == StatusCode::UNAUTHORIZED {
        executor.services.stores.rejected(&request.connection.credential.secrets);
    } else if let Some(nonce) = nonce {
        executor.keeper.keep_nonce(request.connection, &request.peer(), nonce);
    }
    Ok(answering)
}
