//! A job's way to one target, for several requests. Each is checked again as it leaves, and read within a limit.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, StatusCode};
use legate_allowlist::Method;
use legate_policy::Node;
use legate_protocol::{Code, Lease};

use crate::context::JobContext;
use crate::gates::{
    self, Authenticated, BodyReader, Greeting, JobResponse, ResponseHead, Step, WithinLimits,
};
use crate::memory::{SOCKET_BYTES, reserve_memory};
use crate::refusal::Refusal;
use crate::request::OutgoingRequest;
use crate::resources::Resources;

pub(super) struct TargetSession<'a> {
    pub(super) job: Authenticated<'a>,
    pub(super) resources: &'a Resources,
    pub(super) greeting: Option<Greeting>,
    /// For its socket, and for all that has been read on it.
    memory: Lease,
    /// How much of that the next answer may use.
    reserved: usize,
}

impl<'a> TargetSession<'a> {
    /// Takes the job through gates 5 to 8.
    pub(super) async fn open(
        job: WithinLimits<'a>,
        resources: &'a Resources,
        context: &mut JobContext<'_>,
        mut memory: Lease,
    ) -> Result<Self, Refusal> {
        let permit = gates::authorize(job, resources, context).await?;
        let job = gates::add_credential(permit, resources).await?;
        reserve_memory(SOCKET_BYTES, &mut memory)?;
        Ok(Self { job, resources, greeting: None, memory, reserved: 0 })
    }

    /// Sets room aside for the next answer, so that a write never runs only to lose it.
    pub(super) fn reserve(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.reserved = bytes;
        reserve_memory(bytes, &mut self.memory)
    }

    /// A request with the credential in place, to the job's own path or to that of `node`.
    pub(super) fn compose(
        &mut self,
        method: Method,
        headers: HeaderMap,
        json: Vec<u8>,
        node: Option<&Node>,
    ) -> Result<OutgoingRequest, Refusal> {
        let mut outgoing =
            OutgoingRequest::new(method, &self.job.origin, self.job.url.path(), None)?.with_body(json.into());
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
        outgoing: &OutgoingRequest,
        writes: bool,
        context: &mut JobContext<'_>,
    ) -> Result<ResponseHead, Refusal> {
        let step = Step { outgoing, writes, is_repeatable: !writes, greeting: self.greeting.as_ref() };
        gates::send_step(&self.job, step, self.resources, context).await
    }

    /// The whole body, decoded. It is not redacted, so it may reach the platform only through [`Self::answer`].
    pub(super) async fn read(&mut self, head: ResponseHead, limit: usize) -> Result<Vec<u8>, Refusal> {
        let ResponseHead { response, mut socket, pool_key } = head;
        let (head, mut incoming) = response.into_parts();
        let mut reader = BodyReader::new(limit, &mut self.memory, std::mem::take(&mut self.reserved));
        while let Some(chunk) = socket.next_chunk(&mut incoming).await? {
            reader.push(&chunk)?;
        }
        self.resources.pool.give_back(pool_key, socket);
        reader.unredacted(&head.headers).await
    }

    /// Counts bytes that are read in another way.
    pub(super) fn hold(&mut self, bytes: usize) -> Result<(), Refusal> {
        let beyond = bytes.saturating_sub(self.reserved);
        self.reserved = self.reserved.saturating_sub(bytes);
        reserve_memory(beyond, &mut self.memory)
    }

    /// After a 401: the same line with a new token, if the kind can make one.
    pub(super) async fn renewed(self) -> Result<Self, Refusal> {
        let Self { job, resources, .. } = &self;
        if !job
            .minted
            .as_ref()
            .is_some_and(|used| resources.tokens.rejected(job.connection, &job.peer(), used))
        {
            return Err(self.refused());
        }
        Ok(Self { job: Box::pin(gates::with_new_credential(self.job, None, self.resources)).await?, ..self })
    }

    /// The target has turned the credential down, so the next job reads it afresh.
    pub(super) fn refused(&self) -> Refusal {
        self.resources.services.stores.rejected(&self.job.connection.credential.secrets);
        credential_refused()
    }

    /// Gate 10, for what the protocol has made of the target's answers.
    pub(super) async fn answer(
        self,
        json: Vec<u8>,
        limit: usize,
        memory: &mut Lease,
    ) -> Result<JobResponse, Refusal> {
        drop(self.memory);
        JobResponse::of_json(json, &self.job.redactor, limit, self.job.connection, self.resources, memory)
            .await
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
