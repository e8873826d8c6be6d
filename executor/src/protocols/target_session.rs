//! Lets one job send several requests to one target. Each request is rechecked before it is sent, and each response
//! is read within a size limit.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, StatusCode};
use legate_allowlist::Method;
use legate_policy::Node;
use legate_protocol::{Code, Reservation, sha256};

use crate::context::JobContext;
use crate::gates::{
    self, Authenticated, BodyReader, JobRedactor, JobResponse, Preflight, ResponseHead, Step, WithinLimits,
};
use crate::memory::{SOCKET_BYTES, reserve_memory};
use crate::refusal::Refusal;
use crate::request::OutgoingRequest;
use crate::resources::Resources;
use crate::response_memory::ResponseMemory;

pub(super) struct TargetSession<'a> {
    pub(super) job: Authenticated<'a>,
    pub(super) resources: &'a Resources,
    pub(super) preflight: Option<Preflight>,
    /// The memory for the socket, and for everything that has been read from it.
    memory: Reservation,
    share: ResponseMemory<'a>,
    /// How many bytes of `memory` are already reserved for the next response.
    reserved: usize,
}

impl<'a> TargetSession<'a> {
    /// Takes the job through gates 5 to 8.
    pub(super) async fn open(
        job: WithinLimits<'a>,
        resources: &'a Resources,
        context: &mut JobContext<'_>,
        mut memory: Reservation,
    ) -> Result<Self, Refusal> {
        let permit = gates::authorize(job, resources, context).await?;
        let job = gates::add_credential(permit, resources).await?;
        let mut share = resources.memory_queues.for_job(&job.connection.name);
        share.reserve(SOCKET_BYTES, &mut memory).await?;
        Ok(Self { job, resources, preflight: None, memory, share, reserved: 0 })
    }

    /// Reserves memory for the next response, so that a write never runs and then loses its result.
    pub(super) async fn reserve(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.share.reserve(bytes, &mut self.memory).await?;
        self.reserved = bytes;
        Ok(())
    }

    /// Returns a hash of the secrets that this job has read from their stores. A session that was opened with other
    /// secrets must not be reused.
    pub(super) fn secrets_digest(&self) -> [u8; 32] {
        let each = self.job.fields().secrets.iter().flat_map(|(_, secret)| sha256(secret.expose()));
        sha256(&Vec::from_iter(each))
    }

    /// Builds a request that has the credential. It goes to the path of `node` if one is given, and otherwise to the
    /// job's own path.
    pub(super) fn build_request(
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
                outgoing.path_and_query = renderer.path_and_query(&node.target)?;
            }
            renderer.inject(&mut outgoing)?;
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
        let step = Step { outgoing, writes, is_repeatable: !writes, preflight: self.preflight.as_ref() };
        gates::send_step(&self.job, step, self.resources, context).await
    }

    /// Reads and decodes the whole body. It is not redacted, so it may reach the platform only through
    /// [`Self::finish`].
    pub(super) async fn read(&mut self, head: ResponseHead, limit: usize) -> Result<Vec<u8>, Refusal> {
        let ResponseHead { response, mut socket, pool_key } = head;
        let ((parts, incoming), reserved) = (response.into_parts(), std::mem::take(&mut self.reserved));
        let mut reader = BodyReader::new(limit, &mut self.share, &mut self.memory, reserved);
        reader.read(&mut socket, &parts.headers, incoming).await?;
        self.resources.pool.give_back(pool_key, socket);
        reader.unredacted(&parts.headers, &JobRedactor::of(&self.job)).await
    }

    /// Reserves memory for bytes that the caller reads by itself, such as a stream of events.
    pub(super) fn reserve_for_read(&mut self, bytes: usize) -> Result<(), Refusal> {
        let beyond = bytes.saturating_sub(self.reserved);
        self.reserved = self.reserved.saturating_sub(bytes);
        reserve_memory(beyond, &mut self.memory)
    }

    /// After a 401, returns this session with a new token. Fails if the credential cannot be renewed.
    pub(super) async fn with_new_token(self) -> Result<Self, Refusal> {
        let Self { job, resources, .. } = &self;
        if !job
            .token
            .as_ref()
            .is_some_and(|used| resources.tokens.rejected(job.connection, &job.peer(), used))
        {
            return Err(self.on_rejected());
        }
        Ok(Self { job: Box::pin(gates::with_new_credential(self.job, None, self.resources)).await?, ..self })
    }

    /// Records that the target rejected the credential, so that the next job reads it from the store again.
    pub(super) fn on_rejected(&self) -> Refusal {
        self.resources.services.stores.rejected(&self.job.connection.credential.secrets);
        credential_rejected()
    }

    /// Runs gate 10 on the JSON that the protocol built from the target's responses.
    pub(super) async fn finish(
        self,
        json: Vec<u8>,
        limit: usize,
        memory: &mut Reservation,
    ) -> Result<JobResponse, Refusal> {
        drop(self.memory);
        JobResponse::of_json(
            json,
            JobRedactor::of(&self.job),
            limit,
            self.job.connection,
            self.resources,
            memory,
        )
        .await
    }
}

fn credential_rejected() -> Refusal {
    Refusal::new(
        Code::AuthFailed,
        "refused",
        "the target rejected the credential; check the credential and its permissions",
    )
}

/// The refusal for an HTTP response that holds no JSON-RPC response.
pub(super) fn status_error(status: StatusCode) -> Refusal {
    match status.as_u16() {
        401 | 403 => credential_rejected(),
        200..300 => super::protocol_error("the target did not send the expected JSON-RPC response"),
        other => Refusal::new(
            Code::FetchFailed,
            "status",
            format!("the target responded with status {other}; check the path, and the server's log"),
        ),
    }
}
