//! From bytes on disk to typed values, with the line of every fault.

mod deserializer;
mod encoding;
mod json;
mod source;
mod wrappers;

pub use deserializer::Fault;
pub(crate) use deserializer::did_you_mean;
pub use encoding::Encoding;
pub(crate) use json::to_json;
pub use source::MAX_FILE_BYTES;
pub use source::Source;
pub use source::check_size;
pub use source::read_bounded;
pub use source::unreadable;
pub(crate) use wrappers::{At, Json, TEXT_OR_TABLE, Text, Word, from_text};
pub use wrappers::{ConfigPath, List};
