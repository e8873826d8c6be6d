//! Room in the memory budget, or the refusal that there is none (LEGATE-SEC-009).

use legate_protocol::Lease;

use crate::refusal::Refusal;

/// What a running job holds besides bodies: the buffers of its socket, of TLS and of HTTP.
pub(crate) const SOCKET_BYTES: usize = 128 << 10;

/// For as long as `memory` is held.
pub(crate) fn reserve_memory(bytes: usize, memory: &mut Lease) -> Result<(), Refusal> {
    memory.grow_by(bytes).then_some(()).ok_or_else(Refusal::out_of_memory)
}

/// Apart from `memory`, for what is held for only a part of the job.
pub(crate) fn reserve_separately(bytes: usize, memory: &Lease) -> Result<Lease, Refusal> {
    let mut room = memory.sibling();
    reserve_memory(bytes, &mut room).map(|()| room)
}
