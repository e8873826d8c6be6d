//! Size limits and timeouts. `docs/reference/control-plane.md` lists the same figures.

use std::time::Duration;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// The limit on open sockets, including links, unless control.toml sets another.
pub(crate) const DEFAULT_CONNECTIONS: u32 = 8192;
/// The memory budget for all bodies, unless control.toml sets another. One account may use half.
pub(crate) const DEFAULT_MEMORY_MIB: u32 = 512;
/// A body of up to this size is never refused for lack of memory.
pub(crate) const SMALL_BODY_BYTES: usize = 16 * KIB;
/// How long the result of a write may wait for memory, during which its link is not read.
pub(crate) const RESULT_MEMORY_TIMEOUT: Duration = Duration::from_secs(10);
/// Applies separately to the TLS handshake, a request's headers, a link's hello and a link's first MAC.
pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
pub(crate) const HTTP_BUFFER_BYTES: usize = 64 * KIB;
/// How long a write to a socket may block because the peer does not read.
pub(crate) const WRITE_TIMEOUT: Duration = Duration::from_secs(40);

/// The kernel would otherwise queue megabytes of an upload on a slow link, ahead of every small job.
pub(crate) const MAX_UNSENT_SOCKET_BYTES: u32 = 128 << 10;

/// The largest body that a job can hold.
pub(crate) const MAX_JOB_BODY_BYTES: usize = legate_protocol::MAX_WHOLE_BODY_BYTES;
/// JSON escaping can use six bytes for each byte of a text body.
pub(crate) const MAX_JOB_JSON_BYTES: usize = 6 * MAX_JOB_BODY_BYTES + MIB;
pub(crate) const UPLOAD_TIMEOUT: Duration = Duration::from_secs(60);
pub(crate) const MAX_JOB_TIMEOUT: Duration = Duration::from_secs(3600);
/// Extra time after a job's deadline, so that the agent's own `timeout` error arrives first. That error is
/// more useful, because the agent knows whether the request was sent.
pub(crate) const DEADLINE_GRACE: Duration = Duration::from_secs(1);

// These limits apply to each agent, so that a stuck agent cannot starve the others.
pub(crate) const MAX_AGENT_JOBS: usize = 1024;
pub(crate) const AGENT_BUDGET_BYTES: usize = 64 * MIB;
pub(crate) const MAX_AGENT_LINKS: usize = 64;
/// The memory budget for the windows of all streams of one agent. It also limits their number.
pub(crate) const AGENT_STREAM_BUDGET_BYTES: usize = 192 * MIB;
/// The window of an idle stream. New streams start with it too, once a quarter of that budget is in use.
pub(crate) const SMALL_WINDOW_BYTES: usize = 64 * KIB;
/// How long a gateway request waits for its instance to link again, if its response has not started.
pub(crate) const GATEWAY_RECONNECT_GRACE: Duration = Duration::from_secs(30);
/// A larger body of a gateway request is streamed to the agent.
pub(crate) const MAX_INLINE_BODY_BYTES: usize = 256 * KIB;

/// The limit on acks and cancels queued for one link. It also limits that link's unanswered jobs.
pub(crate) const MAX_LINK_NOTICES: usize = 8 * MAX_AGENT_JOBS;
/// An agent acts on a message only after receiving all of it, so a large batch delays its first jobs.
pub(crate) const MAX_BATCH_BYTES: usize = MIB;
/// An instance with this many unanswered jobs is busy, and its next jobs are batched under one signature,
/// because checking a signature costs an agent as much as a whole call. A busy instance gets a message every
/// `BATCH_DELAY`, or sooner if more jobs are queued than are unanswered.
pub(crate) const BUSY_JOBS: usize = 8;
pub(crate) const BATCH_DELAY: Duration = Duration::from_millis(1);

pub(crate) const PING_INTERVAL: Duration = Duration::from_secs(15);
pub(crate) const LINK_IDLE_TIMEOUT: Duration = Duration::from_secs(40);
pub(crate) const CLOCK_INTERVAL: Duration = Duration::from_secs(600);
/// If the system clock jumps by more than this, agents are sent the new time before their next job.
pub(crate) const MAX_CLOCK_JUMP: Duration = Duration::from_secs(1);

/// How long running jobs get to finish at shutdown.
pub(crate) const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);
/// How long final messages and database writes get to complete when a link or the server closes.
pub(crate) const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// How long a job waits for an agent whose last link has just dropped.
pub(crate) const RECONNECT_GRACE: Duration = Duration::from_secs(5);

/// How long an agent gets to confirm that it has cancelled a write that was waiting for approval.
pub(crate) const CANCEL_CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(5);

/// A replica that has not renewed its lease for this long counts as gone.
pub(crate) const LEASE: Duration = Duration::from_secs(8);
/// How long a replica may take to accept a connection from another replica, or to answer a simple request.
pub(crate) const PEER_TIMEOUT: Duration = Duration::from_secs(3);
/// The limit on the records that wait for a replica that does not read its tunnel.
pub(crate) const MAX_TUNNEL_QUEUE_BYTES: usize = 128 * MIB;
/// How long a stopping replica waits for its agents to link elsewhere, and for its requests to end.
pub(crate) const HANDOVER_GRACE: Duration = Duration::from_secs(25);
/// How often a replica looks for what other replicas and commands have changed in an account.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// How often revocations and the signing keys are read.
pub(crate) const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// The control plane remembers a write for as long as an agent does.
pub(crate) const WRITE_RETENTION: Duration = Duration::from_secs(24 * 3600);
/// The limit on dispatch-log updates that wait for a commit.
pub(crate) const MAX_QUEUED_DISPATCH_UPDATES: usize = 65_536;
pub(crate) const MAX_ENROLMENT_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);
/// How many links one key may open within `LOGIN_RATE_WINDOW`.
pub(crate) const MAX_LOGINS_PER_WINDOW: u64 = 4096;
pub(crate) const LOGIN_RATE_WINDOW: Duration = Duration::from_secs(6 * 60);
/// This is far longer than a JWT is valid, in case the clock is set back.
pub(crate) const SPENT_JWT_RETENTION: Duration = Duration::from_secs(24 * 3600);
/// How long the trusted keys of an offline instance still count, when other instances share its login.
pub(crate) const OFFLINE_INSTANCE_RETENTION: Duration = Duration::from_secs(15 * 60);

/// The size limit of a request that has a proposal, which may be indented.
pub(crate) const MAX_PROPOSAL_REQUEST_BYTES: usize = 4 * legate_protocol::MAX_PROPOSAL_BYTES;
/// How many RPCs, which are `propose` and `release` records, may wait for a response on one link.
pub(crate) const MAX_LINK_RPCS: usize = 32;
pub(crate) const RPC_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a write may wait for approval in total.
pub(crate) const MAX_APPROVAL_WAIT: Duration = Duration::from_secs(12 * 3600);

/// The size limit of a request's JSON, except for jobs, proposals, tool calls and webhook messages.
pub(crate) const MAX_REQUEST_BYTES: usize = 128 * KIB;
/// An agent does not accept a larger input.
pub(crate) const MAX_CALL_BYTES: usize = MIB + 4 * KIB;
pub(crate) const MAX_WEBHOOK_MESSAGE_BYTES: usize = MIB;
/// How long the body of an event from an agent's hook is kept.
pub(crate) const EVENT_BODY_RETENTION: Duration = Duration::from_secs(3600);
/// How many events of one agent may wait to be stored.
pub(crate) const MAX_AGENT_EVENTS: usize = 64;
/// How many events of all agents may wait for a task to start.
pub(crate) const MAX_QUEUED_EVENTS: usize = 4096;
/// A page or a batch of events ends once its bodies are this large together.
pub(crate) const MAX_PAGE_BODY_BYTES: usize = MIB;
/// The memory budget for all webhook messages that are being read for one account.
pub(crate) const WEBHOOK_BUDGET_BYTES: usize = 64 * MIB;
/// A larger response is not stored. The write that produced it still runs only once.
pub(crate) const MAX_STORED_RESPONSE_BYTES: usize = 2 * MIB;
/// How long a retry waits for an earlier request with the same `Idempotency-Key` to finish.
pub(crate) const IDEMPOTENCY_LOCK_TIMEOUT: Duration = Duration::from_secs(35);
/// How long a request may wait while its account is being slowed down.
pub(crate) const MAX_PACING_DELAY: Duration = Duration::from_secs(20);
/// The rate limit for each token and each webhook, unless control.toml sets another.
pub(crate) const DEFAULT_REQUESTS_PER_SECOND: u32 = 2000;
/// How long history entries, events and monitor runs are kept.
pub(crate) const HISTORY_RETENTION: Duration = Duration::from_secs(90 * 24 * 3600);
/// This many of a monitor's newest runs are kept one by one. Older runs are rolled up.
pub(crate) const SINGLE_MONITOR_RUNS: u32 = 100;
pub(crate) const MAX_SUBSCRIPTIONS: u32 = 16;
/// The longest delay before the next attempt to push an event.
pub(crate) const MAX_PUSH_DELAY: Duration = Duration::from_secs(300);
/// The longest lifetime of an API token or a grant.
pub(crate) const MAX_ACCESS_LIFETIME: Duration = Duration::from_secs(366 * 24 * 3600);

// These limits apply to each account.
pub(crate) const MAX_ACCOUNT_CONNECTIONS: u32 = 1000;
pub(crate) const MAX_ACCOUNT_GRANTS: u32 = 10_000;
pub(crate) const MAX_ACCOUNT_WEBHOOKS: u32 = 100;
pub(crate) const MAX_ACCOUNT_MONITORS: u32 = 1000;
/// How many requests may be open at once, including event streams.
pub(crate) const MAX_ACCOUNT_REQUESTS: usize = 2048;
/// This is well below `MAX_ACCOUNT_REQUESTS`, so that open streams cannot block a request that revokes a
/// grant.
pub(crate) const MAX_ACCOUNT_STREAMS: usize = 512;
/// Gateway requests have their own limit, for the same reason.
pub(crate) const MAX_ACCOUNT_GATEWAY_REQUESTS: usize = 4096;
/// The limit on concurrent runs of monitors whose last run timed out, so that they cannot crowd out the others.
pub(crate) const MAX_ACCOUNT_STALLED_RUNS: usize = 16;
/// Once an account's stored responses reach this size, only responses of up to `SMALL_RESPONSE_BYTES` are
/// stored.
pub(crate) const MAX_ACCOUNT_RESPONSE_BYTES: usize = 256 * MIB;
pub(crate) const SMALL_RESPONSE_BYTES: usize = 4 * KIB;
