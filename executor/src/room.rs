//! Room in the memory budget, or the refusal that there is none (LEGATE-SEC-009).

use legate_protocol::Lease;

use crate::refusal::Refusal;

/// For as long as `memory` is held.
pub(crate) fn take_room(bytes: usize, memory: &mut Lease) -> Result<(), Refusal> {
    memory.grow_by(bytes).then_some(()).ok_or_else(Refusal::out_of_memory)
}

/// Apart from `memory`, for what is held for only a part of the job.
pub(crate) fn room_for(bytes: usize, memory: &Lease) -> Result<Lease, Refusal> {
    let mut room = memory.sibling();
    take_room(bytes, &mut room).map(|()| room)
}
