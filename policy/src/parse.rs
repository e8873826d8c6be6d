//! Parses policy text that is not in force, such as an unsaved edit or a proposal.
//!
//! `legate-authoring` validates every change with the same code that the agent loads its files with. The
//! running agent does not need this module, and uses [`ConfigDir`](crate::ConfigDir) instead.

pub use crate::allowlist_file::{MAX_TARGETS, parse_allowlist};
pub use crate::connection::{
    ALWAYS_SECRET, DEFAULT_REQUEST_BYTES, DEFAULT_RESPONSE_BYTES, PROPOSABLE, digest_of_terms,
    parse_connection, terms_of,
};
pub use crate::directory::parse_policy;
pub use crate::toml_reader::{Source, check_size, decode_text, read_bounded, unreadable};
pub use crate::units::{NAME_RULE, is_name};
