//! Decoding text files, and replacing files atomically. Every crate that reads or saves such a file uses this one.

mod save;
mod text;

pub use save::{save, save_over};
pub use text::{NotText, decode, decode_lossy};
