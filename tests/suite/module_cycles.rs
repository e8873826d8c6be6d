//! No two top-level modules of a crate import each other, directly or through others.
//!
//! Files inside one folder may import each other. Cargo itself rules out cycles between crates.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use legate_tests::in_checkout;

/// For each top-level module, the other top-level modules that it imports.
type Imports = BTreeMap<String, BTreeSet<String>>;

/// The file's code, without comments or its module of unit tests.
fn code_of(file: &Path) -> String {
    let text = fs::read_to_string(file).unwrap();
    let before_tests = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    Vec::from_iter(before_tests.lines().filter(|line| !line.trim_start().starts_with("//"))).join("\n")
}

fn first_word(text: &str) -> String {
    text.trim_start().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect()
}

/// The first name of each path at the start of `text`, which is `a::b` or a group such as `{a::b, c}`.
fn first_names(text: &str) -> Vec<String> {
    let (mut names, mut depth) = (vec![first_word(text)], 0);
    for (at, character) in text.char_indices().take_while(|_| text.starts_with('{')) {
        depth += i32::from(character == '{') - i32::from(character == '}');
        match (depth, character) {
            (0, _) => break,
            (1, '{' | ',') => names.push(first_word(&text[at + 1..])),
            _ => {}
        }
    }
    names
}

/// The names that the code at `path` takes from the crate's root. `depth` is how many `super::` lead there.
fn names_from_root(path: &Path, depth: usize) -> Vec<String> {
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
        return entries
            .flat_map(|file| names_from_root(&file, depth + usize::from(!file.ends_with("mod.rs"))))
            .collect();
    }
    let is_code = path.extension().is_some_and(|extension| extension == "rs") && !path.ends_with("tests.rs");
    let code =
        if is_code { code_of(path).replace(&"super::".repeat(depth), "crate::") } else { String::new() };
    code.split("crate::").skip(1).flat_map(first_names).collect()
}

fn imports_of(source: &Path) -> Imports {
    let entries = fs::read_dir(source).unwrap().map(|entry| entry.unwrap().path());
    let modules =
        BTreeMap::from_iter(entries.map(|path| (path.file_stem().unwrap().display().to_string(), path)));
    // A name that lib.rs re-exports stands for the module that defines it.
    let mut defined_in = BTreeMap::from_iter(modules.keys().map(|name| (name.clone(), name.clone())));
    for statement in code_of(&source.join("lib.rs")).replace("self::", "").split("use ").skip(1) {
        if let Some((module, names)) = statement.split(';').next().unwrap().split_once("::") {
            let names =
                names.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|name| !name.is_empty());
            names.for_each(|name| _ = defined_in.entry(name.into()).or_insert(module.into()));
        }
    }
    let imports = modules.iter().map(|(module, path)| {
        let used = names_from_root(path, 1).into_iter().filter_map(|name| defined_in.get(&name).cloned());
        (module.clone(), used.filter(|other| other != module).collect())
    });
    imports.collect()
}

/// Returns the modules that are on a cycle or lead to one, by removing those that import no remaining module.
fn cycles(mut imports: Imports) -> Imports {
    loop {
        let remaining = BTreeSet::from_iter(imports.keys().cloned());
        imports.values_mut().for_each(|used| used.retain(|module| remaining.contains(module)));
        imports.retain(|_, used| !used.is_empty());
        if imports.len() == remaining.len() {
            return imports;
        }
    }
}

#[test]
fn no_crate_has_a_cycle_between_its_modules() {
    let workspace: toml::Table = fs::read_to_string(in_checkout("Cargo.toml")).unwrap().parse().unwrap();
    let members =
        workspace["workspace"]["members"].as_array().unwrap().iter().filter_map(toml::Value::as_str);
    let sources =
        members.filter(|name| *name != "tests").map(|name| (name, in_checkout(&format!("{name}/src"))));
    let libraries = sources.filter(|(_, source)| source.join("lib.rs").exists());
    let mut found = BTreeMap::from_iter(libraries.map(|(name, source)| (name, cycles(imports_of(&source)))));
    assert!(found.contains_key("executor"));
    found.retain(|_, cycles| !cycles.is_empty());
    assert!(found.is_empty(), "{found:?}");
}

#[test]
fn a_cycle_is_found_through_a_group_a_re_export_and_super() {
    let source = tempfile::tempdir().unwrap();
    fs::create_dir(source.path().join("b")).unwrap();
    for (file, code) in [
        ("lib.rs", "pub use c::{Other, Thing};"),
        ("a.rs", "use crate::{d::{x, y}, b::B};"),
        ("b/mod.rs", "// use crate::d;"),
        ("b/inner.rs", "use super::a;\nuse super::super::Thing;"),
        ("c.rs", "fn f() { super::a::g() }"),
        ("d.rs", "#[cfg(test)]\nmod tests {\n    use crate::a;\n}"),
    ] {
        fs::write(source.path().join(file), code).unwrap();
    }
    let found = format!("{:?}", cycles(imports_of(source.path())));
    assert_eq!(found, r#"{"a": {"b"}, "b": {"c"}, "c": {"a"}}"#);
}
