//! Every bound on memory and waiting. `docs/reference/control-plane.md` lists the same figures.

use std::time::Duration;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// Open sockets, links included.
pub(crate) const CONNECTIONS: u32 = 8192;
/// For each of the TLS handshake, a request's headers, a link's hello and its first MAC.
pub(crate) const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
pub(crate) const HTTP_BUFFER_BYTES: usize = 64 * KIB;
/// How long a peer may leave our bytes unread.
pub(crate) const WRITE_STALL: Duration = Duration::from_secs(40);

/// The most that any connection of an agent can allow.
pub(crate) const JOB_BODY_BYTES: usize = 8 * MIB;
/// JSON can spend six bytes on each byte of a text body.
pub(crate) const JOB_JSON_BYTES: usize = 6 * JOB_BODY_BYTES + MIB;
/// All of one account's requests that are being read at one time.
pub(crate) const UPLOAD_BYTES: usize = 256 * MIB;
pub(crate) const UPLOAD_TIME: Duration = Duration::from_secs(60);
pub(crate) const JOB_TIME: Duration = Duration::from_secs(3600);
/// Lets the agent's own `timeout`, which knows whether the request left, arrive before ours.
pub(crate) const DEADLINE_GRACE: Duration = Duration::from_secs(1);

// These are per agent, so that one which is stuck takes nothing from the others.
pub(crate) const AGENT_JOBS: usize = 1024;
pub(crate) const AGENT_BYTES: usize = 64 * MIB;
pub(crate) const AGENT_LINKS: usize = 64;

/// Acks and cancels that wait for one link, and likewise jobs that it has not answered.
pub(crate) const LINK_NOTICES: usize = 8 * AGENT_JOBS;
/// An agent acts on a message only when it has all of it, so large batches delay their first jobs.
pub(crate) const BATCH_BYTES: usize = MIB;
/// A signature costs an agent as much as a whole call. So with this many unanswered jobs, it is sent
/// a message only every `GATHER_TIME`, or once more jobs wait than it has.
pub(crate) const BUSY_JOBS: usize = 8;
pub(crate) const GATHER_TIME: Duration = Duration::from_millis(1);

pub(crate) const PING_INTERVAL: Duration = Duration::from_secs(15);
pub(crate) const LINK_SILENCE: Duration = Duration::from_secs(40);
pub(crate) const CLOCK_INTERVAL: Duration = Duration::from_secs(600);
/// When the system's clock is set by more than this, agents are told before their next job.
pub(crate) const CLOCK_STEP: Duration = Duration::from_secs(1);

/// How long running jobs get to finish at shutdown.
pub(crate) const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);
/// How long last words get to reach their peer.
pub(crate) const CLOSE_TIME: Duration = Duration::from_secs(2);

/// How long a job waits for an agent whose last link has just dropped.
pub(crate) const REDIAL_GRACE: Duration = Duration::from_secs(5);

/// How often revocations and the signing keys are read.
pub(crate) const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);
/// As long as an agent remembers them.
pub(crate) const WRITES_KEPT: Duration = Duration::from_secs(24 * 3600);
pub(crate) const WAITING_FATES: usize = 65_536;
pub(crate) const ENROLMENT_TIME: Duration = Duration::from_secs(30 * 24 * 3600);
/// Links that one key may open within `RECENT_LOGIN_TIME`.
pub(crate) const RECENT_LOGINS: usize = 4096;
pub(crate) const RECENT_LOGIN_TIME: Duration = Duration::from_secs(6 * 60);
/// Far longer than a JWT is good for, in case the clock is set back.
pub(crate) const SPENT_JWTS_KEPT: Duration = Duration::from_secs(24 * 3600);
/// How long an instance that is away still counts beside others of its login.
pub(crate) const ABSENCE: Duration = Duration::from_secs(15 * 60);

/// A proposal or a release.
pub(crate) const QUESTION_BYTES: usize = 64 * KIB;
/// Those that one link has yet to answer.
pub(crate) const LINK_QUESTIONS: usize = 32;
pub(crate) const QUESTION_TIME: Duration = Duration::from_secs(30);
/// How long a write may wait for a person, in all.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(12 * 3600);

/// The JSON of any request but a job or a call, and a webhook's message.
pub(crate) const REQUEST_BYTES: usize = 128 * KIB;
/// An agent takes no larger input.
pub(crate) const CALL_BYTES: usize = MIB + 4 * KIB;
pub(crate) const MESSAGE_BYTES: usize = MIB;
/// All of one account's webhook messages that are being read.
pub(crate) const STRANGERS_BYTES: usize = 64 * MIB;
/// A larger answer is not stored. Its write still runs only once.
pub(crate) const STORED_ANSWER_BYTES: usize = 2 * MIB;
/// How long a retry waits for the request that has its `Idempotency-Key`.
pub(crate) const RETRY_PATIENCE: Duration = Duration::from_secs(35);
/// For each token and each webhook, unless control.toml says otherwise.
pub(crate) const REQUESTS_PER_SECOND: u32 = 2000;
/// Also of events, and of monitors' runs.
pub(crate) const HISTORY_KEPT: Duration = Duration::from_secs(90 * 24 * 3600);
/// Of an API token, and of a grant.
pub(crate) const LONGEST_RIGHT: Duration = Duration::from_secs(366 * 24 * 3600);

// These are per account.
pub(crate) const ACCOUNT_CONNECTIONS: u32 = 1000;
pub(crate) const ACCOUNT_GRANTS: u32 = 10_000;
pub(crate) const ACCOUNT_WEBHOOKS: u32 = 100;
pub(crate) const ACCOUNT_MONITORS: u32 = 1000;
/// Requests that are being served, event streams included.
pub(crate) const ACCOUNT_REQUESTS: usize = 2048;
/// Well below that, so that streams cannot shut a revocation out.
pub(crate) const ACCOUNT_STREAMS: usize = 512;
pub(crate) const ACCOUNT_MONITOR_RUNS: usize = 128;
/// Beyond this, only answers of up to `SMALL_ANSWER_BYTES` are stored.
pub(crate) const ACCOUNT_ANSWER_BYTES: usize = 256 * MIB;
pub(crate) const SMALL_ANSWER_BYTES: usize = 4 * KIB;
