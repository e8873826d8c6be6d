//! Reserves memory from the memory budget, or refuses the job if the budget is used up (LEGATE-SEC-009).

use legate_protocol::Reservation;

use crate::refusal::Refusal;

/// What a running job holds besides bodies: the buffers of its socket, of TLS and of HTTP.
pub(crate) const SOCKET_BYTES: usize = 128 << 10;

/// What a stream holds while little data flows: its socket's buffers, and the text that redaction holds back.
pub(crate) const STREAM_BYTES: usize = 80 << 10;
/// Redaction holds more than this only for a very long secret, or for text that is full of escapes. A stream reserves
/// the excess separately.
pub(crate) const USUAL_HELD_BYTES: usize = 72 << 10;
/// Streams last long, so they must leave this percentage of the memory budget to other jobs.
pub(crate) const SPARE_PERCENT: usize = 25;

/// Adds `bytes` to the reservation `memory`. They stay reserved until `memory` is dropped.
pub(crate) fn reserve_memory(bytes: usize, memory: &mut Reservation) -> Result<(), Refusal> {
    memory.grow_by(bytes).then_some(()).ok_or_else(Refusal::out_of_memory)
}

/// Reserves `bytes` in a new reservation, for data that is held during only a part of the job.
pub(crate) fn reserve_separately(bytes: usize, memory: &Reservation) -> Result<Reservation, Refusal> {
    let mut reservation = memory.sibling();
    reserve_memory(bytes, &mut reservation).map(|()| reservation)
}
