//! Any bytes are either refused or parsed as a proposal. The file from a parsed proposal never approves a
//! write.
#![no_main]

use legate_authoring::{Answers, ConnectionEdit, Proposal, read_import};
use legate_policy::ConfigDir;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = read_import(bytes);
    // The required keys are hard to guess, so the input is also tried beside them.
    let completed = [br#"{"kind":"none","origins":"https://a.test","#, bytes, b"}"].concat();
    for proposal in [bytes, &completed].into_iter().filter_map(|json| Proposal::parse("a", json).ok()) {
        let edit = ConnectionEdit::open(&ConfigDir::new("/nonexistent"), "a").unwrap();
        let connection = edit.draft_proposal(&proposal, false, &Answers::default()).unwrap().connection;
        assert!(connection.standing().is_empty() && connection.confirm.is_none());
        assert_eq!(connection.takes_raw_http, connection.actions.is_empty());
    }
});
