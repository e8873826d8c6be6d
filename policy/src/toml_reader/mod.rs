//! Reads TOML files into typed values, and reports the line of every error.

mod deserializer;
mod json;
mod source;
mod wrappers;

pub(crate) use deserializer::{ParseError, did_you_mean};
pub(crate) use json::to_json;
pub use source::{MAX_FILE_BYTES, Source, check_size, decode_text, read_bounded, unreadable};
pub use wrappers::{ConfigPath, List};
pub(crate) use wrappers::{Json, TEXT_OR_TABLE, Text, WithLine, Word, from_text, same_as};
