//! The Legate agent: the command line, and the wiring of the other crates into a running agent.

mod admin;
mod catalogue;
mod cli;
mod daemon;
mod dispatch;
mod logging;
mod login;
mod manage;
mod observe;
mod page;
mod pinning;
mod reload;
mod replica;
mod sandbox;
mod setup;
mod systemd;
mod upkeep;

pub use cli::main;
pub use daemon::{Controls, run};
