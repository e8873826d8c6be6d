//! `Idempotency-Key`: a request takes effect once, and its answer is kept sealed for a day (LEGATE-SEC-024).
//!
//! The key is on the disk before the request runs, with the seed of the ids that it will make. So a try after
//! a crash finds what the first one made, and a job keeps the id under which it runs at most once.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::header::{CONTENT_TYPE, LOCATION};
use http::{HeaderValue, StatusCode};
use serde::{Deserialize, Serialize};

use super::body::convert;
use super::operation::Operation;
use super::{Context, Problem};
use crate::limits;
use crate::service::Service;
use crate::store::{Answer, Owned, Seed};

pub(super) const HEADER: &str = "idempotency-key";
const LONGEST_KEY: usize = 255;

/// The first line of a stored answer. Its body follows.
#[derive(Serialize, Deserialize)]
struct Head {
    status: u16,
    headers: Vec<(String, String)>,
}

/// A place in the line of requests that have one key.
struct Turn(Service, String, Arc<tokio::sync::Mutex<()>>);

impl Drop for Turn {
    fn drop(&mut self) {
        let mut turns = self.0.key_turns.lock();
        self.2 = Arc::default();
        if turns.get(&self.1).is_some_and(|others| Arc::strong_count(others) == 1) {
            turns.remove(&self.1);
        }
    }
}

pub(super) async fn once(
    operation: Arc<Operation>,
    cx: Context,
    key: &HeaderValue,
    input: Bytes,
) -> Result<Response, Problem> {
    if !(1..=LONGEST_KEY).contains(&key.len()) {
        return Err(Problem::invalid("An Idempotency-Key has 1 to 255 bytes."));
    }
    let service = cx.service.clone();
    let key =
        service.seal.fingerprint(&[cx.token.account.as_bytes(), cx.consumer.as_bytes(), key.as_bytes()]);
    // It runs to its end also if the caller leaves, since the caller will be back for the answer.
    let running = service.spawn(async move {
        let turn = Turn(
            cx.service.clone(),
            key.clone(),
            cx.service.key_turns.lock().entry(key.clone()).or_default().clone(),
        );
        let busy = |_| {
            Problem::new(
                StatusCode::CONFLICT,
                "still_running",
                "An earlier request with this Idempotency-Key is still running.",
                "Send it again shortly.",
            )
        };
        let _alone = tokio::time::timeout(limits::RETRY_PATIENCE, turn.2.lock()).await.map_err(busy)?;
        run(&operation, &cx, key, input).await
    });
    running.await.ok().flatten().unwrap_or_else(|| Err(Problem::internal()))
}

async fn run(operation: &Operation, cx: &Context, key: String, input: Bytes) -> Result<Response, Problem> {
    let (own, name, copy) = (cx.clone(), operation.name, input.clone());
    let request = convert(input.len(), move || {
        own.service.seal.fingerprint(&[name.as_bytes(), own.id(0).as_bytes(), own.id(1).as_bytes(), &copy])
    })
    .await?;
    let (wanted, fresh) = (
        key.clone(),
        Answer { request: request.clone(), seed: Seed::new(cx.service.plane.clock()), sealed: None },
    );
    let claim = move |owned: &Owned<'_>| match owned.answer(&wanted)? {
        Some(earlier) => Ok(earlier),
        None => Ok(owned.begin_answer(&wanted, &fresh).map(|()| fresh)?),
    };
    let answer = cx.write(claim).await?;
    if answer.request != request {
        let cause = "This Idempotency-Key was used for another request.";
        return Err(Problem::new(
            StatusCode::CONFLICT,
            "idempotency_conflict",
            cause,
            "Give each request a key of its own.",
        ));
    }
    let (seal, place) = (&cx.service.seal, [cx.token.account.as_bytes(), key.as_bytes()]);
    if let Some(stored) = answer.sealed.and_then(|sealed| replay(&seal.open(&place, &sealed)?)) {
        return Ok(stored);
    }
    cx.seed.set(answer.seed).ok();

    // An error has changed nothing, and is not kept: the same request may succeed later.
    let (head, body) = (operation.run)(cx.clone(), input).await?.into_parts();
    let body = axum::body::to_bytes(body, limits::JOB_JSON_BYTES).await.map_err(|_| Problem::internal())?;
    if head.status.is_success()
        && !cx.is_provisional.load(Ordering::Relaxed)
        && body.len() <= limits::STORED_ANSWER_BYTES
    {
        let kept = [CONTENT_TYPE, LOCATION]
            .into_iter()
            .filter_map(|name| Some((name.to_string(), head.headers.get(name)?.to_str().ok()?.into())));
        let line = serde_json::to_vec(&Head { status: head.status.as_u16(), headers: kept.collect() })
            .unwrap_or_default();
        let sealed = seal.seal(&place, &[&line[..], b"\n", &body].concat()).ok_or_else(Problem::internal)?;
        cx.write(move |owned| Ok(owned.finish_answer(&key, &sealed)?)).await.ok();
    }
    Ok((head, body).into_response())
}

fn replay(stored: &[u8]) -> Option<Response> {
    let (line, body) = stored.split_at(stored.iter().position(|&byte| byte == b'\n')? + 1);
    let Head { status, headers } = serde_json::from_slice(line).ok()?;
    let response = Response::builder().status(status).header("idempotent-replayed", "true");
    headers
        .into_iter()
        .fold(response, |response, (name, value)| response.header(name, value))
        .body(body.to_vec().into())
        .ok()
}
