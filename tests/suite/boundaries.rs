//! Every boundary in SECURITY.md is upheld by tagged source and pinned by a tagged test, and the
//! other way round.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

const PREFIX: &str = "LEGATE-SEC-";

fn ids(text: &str) -> BTreeSet<String> {
    text.split(PREFIX)
        .skip(1)
        .filter_map(|rest| rest.get(..3))
        .filter(|id| id.parse::<u16>().is_ok())
        .map(str::to_owned)
        .collect()
}

fn rust_files(folder: &Path, found: &mut Vec<PathBuf>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() && !path.ends_with("target") && !path.ends_with(".git") {
            rust_files(&path, found);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            found.push(path);
        }
    }
}

#[test]
fn each_id_has_an_entry_a_source_file_and_a_test() {
    let root = legate_tests::in_checkout("");
    let manual = fs::read_to_string(root.join("SECURITY.md")).unwrap();
    let entries: Vec<_> =
        manual.split("\n### ").skip(1).map(|entry| entry.split("\n## ").next().unwrap()).collect();
    let listed: BTreeSet<_> = entries.iter().flat_map(|entry| ids(entry.lines().next().unwrap())).collect();
    assert!(!listed.is_empty() && entries.iter().all(|entry| entry.lines().count() < 25));

    let (mut files, mut upheld, mut pinned) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    rust_files(&root, &mut files);
    for file in &files {
        let is_test =
            file.strip_prefix(&root).unwrap().iter().any(|part| part == "tests" || part == "tests.rs");
        if is_test { &mut pinned } else { &mut upheld }.extend(ids(&fs::read_to_string(file).unwrap()));
    }
    assert_eq!((&upheld, &pinned), (&listed, &listed));

    let named_files = entries
        .iter()
        .flat_map(|entry| entry.split('`').skip(1).step_by(2))
        .filter(|text| text.ends_with(".rs"));
    named_files.for_each(|file| assert!(root.join(file).exists(), "SECURITY.md names {file}"));
}
