//! From bytes on disk to typed values, with the line of every fault.

mod deserializer;
mod source;
mod wrappers;

pub(crate) use deserializer::{Fault, did_you_mean};
pub(crate) use source::Source;
pub(crate) use wrappers::{At, Text, from_text};
pub use wrappers::{ConfigPath, List};
