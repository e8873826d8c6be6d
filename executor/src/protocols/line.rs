//! A job's way to one target, for several requests. Each is checked again as it leaves, and read within a limit.

use std::sync::Arc;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, StatusCode};
use legate_allowlist::Method;
use legate_policy::Node;
use legate_protocol::{Code, Lease};

use crate::Executor;
use crate::gates::ceiling::Inside;
use crate::gates::inject::{self, Credentialed};
use crate::gates::read::{Answer, BodyReader};
use crate::gates::send::{self, Greeting, Heard, Step, broken};
use crate::gates::strip;
use crate::outgoing::Outgoing;
use crate::pipeline::{SOCKET_BYTES, Trail};
use crate::refusal::Refusal;
use crate::room::take_room;
use crate::scrub::Scrubber;

pub(super) struct Line<'a> {
    pub(super) job: Credentialed<'a>,
    pub(super) executor: &'a Executor,
    pub(super) greeting: Option<Greeting>,
    /// For its socket, and for all that has been read on it.
    memory: Lease,
    /// How much of that the next answer may use.
    reserved: usize,
}

impl<'a> Line<'a> {
    /// Takes the job through gates 5 to 8.
    pub(super) async fn open(
        job: Inside<'a>,
        executor: &'a Executor,
        trail: &mut Trail<'_>,
        mut memory: Lease,
    ) -> Result<Self, Refusal> {
        let job = inject::credential(strip::headers_and_query(executor.permit(job, trail).await?), executor)
            .await?;
        take_room(SOCKET_BYTES, &mut memory)?;
        Ok(Self { job, executor, greeting: None, memory, reserved: 0 })
    }

    /// Sets room aside for the next answer, so that a write never runs only to lose it.
    pub(super) fn reserve(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.reserved = bytes;
        take_room(bytes, &mut self.memory)
    }

    /// A request with the credential in place, to the job's own path or to that of `node`.
    pub(super) fn compose(
        &mut self,
        method: Method,
        headers: HeaderMap,
        json: Vec<u8>,
        node: Option<&Node>,
    ) -> Result<Outgoing, Refusal> {
        let mut outgoing =
            Outgoing::new(method, &self.job.origin, self.job.url.path(), None)?.with_body(json.into());
        outgoing.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        outgoing.headers.extend(headers);
        self.job.render(|renderer| {
            if let Some(node) = node {
                outgoing.target = renderer.target(&node.target)?;
            }
            renderer.place(&mut outgoing)?;
            node.iter().try_for_each(|node| renderer.add_headers(&node.headers, &mut outgoing))
        })?;
        Ok(outgoing)
    }

    pub(super) async fn send(
        &self,
        outgoing: &Outgoing,
        writes: bool,
        trail: &mut Trail<'_>,
    ) -> Result<Heard, Refusal> {
        let step = Step { outgoing, writes, is_repeatable: !writes, greeting: self.greeting.as_ref() };
        send::step(&self.job, step, self.executor, trail).await
    }

    /// The whole body, decoded. It is not scrubbed, so it may reach the platform only through [`Self::answer`].
    pub(super) async fn read(&mut self, heard: Heard, limit: usize) -> Result<Vec<u8>, Refusal> {
        let Heard { response, mut socket, pool_key } = heard;
        let (head, mut incoming) = response.into_parts();
        let mut reader = BodyReader::new(limit, &mut self.memory, std::mem::take(&mut self.reserved));
        while let Some(chunk) = socket.next_chunk(&mut incoming).await.map_err(|error| broken(&error))? {
            reader.push(&chunk)?;
        }
        self.executor.pool.give_back(pool_key, socket);
        Ok(reader.finish(&head.headers, &Arc::new(Scrubber::new(false))).await?.bytes)
    }

    /// Counts bytes that are read in another way.
    pub(super) fn hold(&mut self, bytes: usize) -> Result<(), Refusal> {
        let beyond = bytes.saturating_sub(self.reserved);
        self.reserved = self.reserved.saturating_sub(bytes);
        take_room(beyond, &mut self.memory)
    }

    /// After a 401: the same line with a new token, if the kind can make one.
    pub(super) async fn renewed(self) -> Result<Self, Refusal> {
        let Self { job, executor, .. } = &self;
        if !job
            .minted
            .as_ref()
            .is_some_and(|used| executor.keeper.rejected(job.connection, &job.peer(), used))
        {
            return Err(self.refused());
        }
        Ok(Self { job: Box::pin(inject::again(self.job, None, self.executor)).await?, ..self })
    }

    /// The target has turned the credential down, so the next job reads it afresh.
    pub(super) fn refused(&self) -> Refusal {
        self.executor.services.stores.rejected(&self.job.connection.credential.secrets);
        credential_refused()
    }

    /// Gate 10, for what the protocol has made of the target's answers.
    pub(super) async fn answer(
        self,
        json: Vec<u8>,
        limit: usize,
        memory: &mut Lease,
    ) -> Result<Answer, Refusal> {
        drop(self.memory);
        Answer::of_json(json, &self.job.scrubber, limit, self.job.connection, self.executor, memory).await
    }
}

fn credential_refused() -> Refusal {
    Refusal::new(
        Code::AuthFailed,
        "refused",
        "the target turned the credential down; check it, and its rights",
    )
}

/// For a status that came with no answer of the protocol's own.
pub(super) fn unusable(status: StatusCode) -> Refusal {
    match status.as_u16() {
        401 | 403 => credential_refused(),
        200..300 => super::garbled("its answer is not the JSON-RPC response that was due"),
        other => Refusal::new(
            Code::FetchFailed,
            "status",
            format!("it answered with status {other}; check the path, and the server's log"),
        ),
    }
}
