//! The pages of commands, generated from `--help`.

use super::{assert_page_is, run};

/// Splits help text into its sections. Each starts at a line that is not indented.
fn sections(help: &str) -> Vec<String> {
    let mut sections: Vec<String> = Vec::new();
    for line in help.lines().map(str::trim_end) {
        match sections.last_mut() {
            Some(section) if line.is_empty() || line.starts_with(' ') => section.extend([line, "\n"]),
            _ => sections.push(format!("{line}\n")),
        }
    }
    sections
}

fn subcommands(help: &str) -> Vec<String> {
    let list =
        sections(help).into_iter().find(|section| section.starts_with("Commands:")).unwrap_or_default();
    // A description that is wrapped onto the next line is indented further than a name.
    let names = list.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    names.filter(|name| !["", "help"].contains(name)).map(str::to_owned).collect()
}

/// Describes a command and then its subcommands. The `global` sections are left out, because they stand at the top.
fn describe(program: &str, path: &[&str], global: &[String]) -> String {
    let help = run(program, &[path, &["--help"]].concat());
    let mut own = sections(&help);
    own.retain(|section| !global.iter().any(|global| global.trim_end() == section.trim_end()));
    let title = [&[program], path].concat().join(" ");
    let level = if path.len() > 1 { "###" } else { "##" };
    let mut text = format!("{level} `{title}`\n\n```text\n{}\n```\n\n", own.concat().trim_end());

    let is_options =
        |section: &String| section.lines().nth(1).is_some_and(|line| line.trim().starts_with('-'));
    let global = if path.is_empty() { own.into_iter().filter(is_options).collect() } else { global.to_vec() };
    for name in subcommands(&help) {
        text += &describe(program, &[path, &[&name]].concat(), &global);
    }
    text
}

fn page(title: &str, program: &str) -> String {
    format!(
        "# {title}\n\nThis page shows the `--help` text of every `{program}` command. The options in the first section \
         work with every\ncommand.\n\n{}",
        describe(program, &[], &[])
    )
}

#[test]
fn the_agents_commands_are_generated_from_its_help() {
    assert_page_is("commands.md", &page("Agent commands", "legate"));
}

#[test]
fn the_control_planes_commands_are_generated_from_its_help() {
    assert_page_is("control-plane-commands.md", &page("Control plane commands", "legate-control"));
}
