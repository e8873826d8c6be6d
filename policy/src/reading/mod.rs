//! From bytes on disk to typed values, with the line of every fault.

mod deserializer;
mod encoding;
mod source;
mod table;
mod wrappers;

pub(crate) use deserializer::{Fault, did_you_mean};
pub(crate) use encoding::Encoding;
pub(crate) use source::{Source, check_size, read_bounded, unreadable};
pub use table::{Row, read_table};
pub(crate) use wrappers::{At, Text, from_text};
pub use wrappers::{ConfigPath, List};
