//! Black-box tests: each starts the real binaries, and looks only at what a user or a peer could see.
#![allow(clippy::unwrap_used, clippy::panic, clippy::disallowed_methods, reason = "tests")]

mod allowlist_edit;
mod allowlist_import;
mod allowlist_review;
mod audit;
mod aws;
mod boundaries;
mod canary;
mod commands;
mod config_errors;
mod credentials;
mod delivery;
mod devices;
mod doctor;
mod enrolment;
mod faults;
mod gates;
mod http;
mod lab;
mod limits;
mod link;
mod network;
mod observe;
mod pairing;
mod redial;
mod reload;
mod replicas;
mod sandbox;
mod schemas;
mod store_cache;
mod store_writes;
mod stores;
mod traces;
mod vault;
