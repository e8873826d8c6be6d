//! Gate 3: the job's consumer may use the connection (LEGATE-SEC-002).

use legate_policy::Connection;
use legate_protocol::Code;

use super::connection::WithConnection;
use super::reads_as;
use crate::refusal::Refusal;

pub(crate) struct ConsumerAllowed<'a>(WithConnection<'a>);

reads_as!(ConsumerAllowed.0: WithConnection);

pub(crate) fn check(job: WithConnection<'_>) -> Result<ConsumerAllowed<'_>, Refusal> {
    check_consumer(job.connection, job.consumer()).map(|()| ConsumerAllowed(job))
}

pub(super) fn check_consumer(connection: &Connection, consumer: &str) -> Result<(), Refusal> {
    if connection
        .consumers
        .as_ref()
        .is_some_and(|consumers| !consumers.iter().any(|allowed| allowed == consumer))
    {
        let detail = format!("`{consumer:.128}` is not among the `consumers` of `{}`", connection.name);
        return Err(Refusal::new(Code::NotApproved, "consumer", detail));
    }
    Ok(())
}
