//! `Idempotency-Key`: a request takes effect once, and its response is stored encrypted for 24 hours
//! (LEGATE-SEC-024).
//!
//! The key is written to disk before the request runs, together with the seed of the ids that the request
//! will create. So a retry after a crash finds what the first attempt created. A retried job also keeps its
//! id, which makes it run at most once.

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
use crate::store::{AccountDb, IdSeed, StoredResponse};

pub(super) const HEADER: &str = "idempotency-key";
const MAX_KEY_BYTES: usize = 255;

/// The first line of a stored response. The body follows that line.
#[derive(Serialize, Deserialize)]
struct Head {
    status: u16,
    headers: Vec<(String, String)>,
}

/// A reference to the lock of one key. Dropping the last reference removes the lock from the map.
struct KeyLock {
    service: Service,
    key: String,
    mutex: Arc<tokio::sync::Mutex<()>>,
}

impl Drop for KeyLock {
    fn drop(&mut self) {
        let mut locks = self.service.idempotency_locks.lock();
        self.mutex = Arc::default();
        if locks.get(&self.key).is_some_and(|others| Arc::strong_count(others) == 1) {
            locks.remove(&self.key);
        }
    }
}

pub(super) async fn run_once(
    operation: Arc<Operation>,
    cx: Context,
    key: &HeaderValue,
    input: Bytes,
) -> Result<Response, Problem> {
    if !(1..=MAX_KEY_BYTES).contains(&key.len()) {
        return Err(Problem::invalid("An Idempotency-Key has 1 to 255 bytes."));
    }
    let service = cx.service.clone();
    let key =
        service.cipher.fingerprint(&[cx.token.account.as_bytes(), cx.consumer.as_bytes(), key.as_bytes()]);
    // The request runs to its end even if the caller disconnects, because the caller will retry to get the
    // response.
    let running = service.spawn(async move {
        let key_lock = KeyLock {
            service: cx.service.clone(),
            key: key.clone(),
            mutex: cx.service.idempotency_locks.lock().entry(key.clone()).or_default().clone(),
        };
        let busy = |_| {
            Problem::new(
                StatusCode::CONFLICT,
                "still_running",
                "An earlier request with this Idempotency-Key is still running.",
                "Send it again shortly.",
            )
        };
        let _guard = tokio::time::timeout(limits::IDEMPOTENCY_LOCK_TIMEOUT, key_lock.mutex.lock())
            .await
            .map_err(busy)?;
        run(&operation, &cx, key, input).await
    });
    running.await.ok().flatten().unwrap_or_else(|| Err(Problem::internal()))
}

async fn run(operation: &Operation, cx: &Context, key: String, input: Bytes) -> Result<Response, Problem> {
    let (task_cx, name, copy) = (cx.clone(), operation.name, input.clone());
    let request = convert(input.len(), move || {
        task_cx.service.cipher.fingerprint(&[
            name.as_bytes(),
            task_cx.path_param(0).as_bytes(),
            task_cx.path_param(1).as_bytes(),
            &copy,
        ])
    })
    .await?;
    let (wanted, fresh) = (
        key.clone(),
        StoredResponse {
            request: request.clone(),
            seed: IdSeed::new(cx.service.plane.clock()),
            ciphertext: None,
        },
    );
    let claim = move |db: &AccountDb<'_>| match db.response(&wanted)? {
        Some(earlier) => Ok(earlier),
        None => Ok(db.begin_response(&wanted, &fresh).map(|()| fresh)?),
    };
    let response = cx.write(claim).await?;
    if response.request != request {
        let cause = "This Idempotency-Key was used for another request.";
        return Err(Problem::new(
            StatusCode::CONFLICT,
            "idempotency_conflict",
            cause,
            "Give each request a key of its own.",
        ));
    }
    let (cipher, context) = (&cx.service.cipher, [cx.token.account.as_bytes(), key.as_bytes()]);
    if let Some(stored) =
        response.ciphertext.and_then(|ciphertext| replay(&cipher.decrypt(&context, &ciphertext)?))
    {
        return Ok(stored);
    }
    cx.seed.set(response.seed).ok();

    // An error is not stored. It has changed nothing, and the same request may succeed later.
    let (head, body) = (operation.run)(cx.clone(), input).await?.into_parts();
    let body =
        axum::body::to_bytes(body, limits::MAX_JOB_JSON_BYTES).await.map_err(|_| Problem::internal())?;
    if head.status.is_success()
        && !cx.is_provisional.load(Ordering::Relaxed)
        && body.len() <= limits::MAX_STORED_RESPONSE_BYTES
    {
        let kept = [CONTENT_TYPE, LOCATION]
            .into_iter()
            .filter_map(|name| Some((name.to_string(), head.headers.get(name)?.to_str().ok()?.into())));
        let head_line = serde_json::to_vec(&Head { status: head.status.as_u16(), headers: kept.collect() })
            .unwrap_or_default();
        let ciphertext = cipher
            .encrypt(&context, &[&head_line[..], b"\n", &body].concat())
            .ok_or_else(Problem::internal)?;
        cx.write(move |db| Ok(db.finish_response(&key, &ciphertext)?)).await.ok();
    }
    Ok((head, body).into_response())
}

fn replay(stored: &[u8]) -> Option<Response> {
    let (head_line, body) = stored.split_at(stored.iter().position(|&byte| byte == b'\n')? + 1);
    let Head { status, headers } = serde_json::from_slice(head_line).ok()?;
    let response = Response::builder().status(status).header("idempotent-replayed", "true");
    headers
        .into_iter()
        .fold(response, |response, (name, value)| response.header(name, value))
        .body(body.to_vec().into())
        .ok()
}
