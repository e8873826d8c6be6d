//! From bytes on disk to typed values, with the line of every fault.

mod deserializer;
mod encoding;
mod json;
mod source;
mod table;
mod wrappers;

pub(crate) use deserializer::{Fault, did_you_mean};
pub(crate) use encoding::Encoding;
pub(crate) use json::to_json;
pub use source::MAX_FILE_BYTES;
pub(crate) use source::{Source, check_size, read_bounded, unreadable};
pub use table::{Row, read_table};
pub(crate) use table::{exported_text, rows_of};
pub(crate) use wrappers::{At, Json, TEXT_OR_TABLE, Text, Word, from_text};
pub use wrappers::{ConfigPath, List};
