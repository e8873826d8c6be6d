//! Gate 3: the job's consumer may use the connection (LEGATE-SEC-002).

use legate_protocol::Code;

use super::grant::Granted;
use super::reads_as;
use crate::refusal::Refusal;

pub(crate) struct Bound<'a>(Granted<'a>);

reads_as!(Bound.0: Granted);

pub(crate) fn check(granted: Granted<'_>) -> Result<Bound<'_>, Refusal> {
    let (connection, consumer) = (granted.connection, &granted.call.job.consumer);
    if connection.consumers.as_ref().is_some_and(|consumers| !consumers.contains(consumer)) {
        let detail = format!("`{consumer}` is not among the `consumers` of `{}`", connection.name);
        return Err(Refusal::new(Code::NotApproved, "consumer", detail));
    }
    Ok(Bound(granted))
}
