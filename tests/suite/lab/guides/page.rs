//! Reads the steps of a manual page from its fenced blocks.
//!
//! | Block | Meaning |
//! |---|---|
//! | `sh` | Commands to run. Each must exit 0. A block of only `cargo` commands is skipped |
//! | `sh status=N` | The commands must end with the exit status N |
//! | `sh retry` | The block is run again until its status and output match. It must be safe to repeat |
//! | `sh background` | The commands keep running, and the next step starts once their output matches |
//! | `text` | The output of the `sh` block before it, from standard output and standard error together |
//! | Any other | A file. Its first line is `# PATH` to write the file, or `# Add to PATH` to append to it |
//!
//! Each line of a `text` block must match a whole line of the real output, in the same order. The page may
//! leave lines out, and `…` stands for any text. Runs of spaces count as one space.

pub(super) enum Step {
    Run(Commands),
    Write { path: String, text: String, append: bool },
}

#[derive(Default)]
pub(super) struct Commands {
    pub(super) script: String,
    pub(super) status: i32,
    pub(super) retry: bool,
    pub(super) background: bool,
    pub(super) shown_output: String,
}

pub(super) fn steps(markdown: &str) -> Vec<Step> {
    let mut steps = Vec::new();
    let mut lines = markdown.lines();
    while let Some(line) = lines.next() {
        let Some(info) = line.trim_start().strip_prefix("```") else { continue };
        assert!(line.starts_with("```"), "indented blocks are not supported: {line:?}");
        let body: Vec<_> = lines.by_ref().take_while(|line| *line != "```").collect();
        let text = body.join("\n") + "\n";
        match info.split(' ').collect::<Vec<_>>()[..] {
            ["sh"] if body.iter().all(|line| line.starts_with("cargo ")) => {}
            ["sh", ref options @ ..] => steps.push(Step::Run(Commands::new(text, options))),
            ["text"] => match steps.last_mut() {
                Some(Step::Run(commands)) if commands.shown_output.is_empty() => commands.shown_output = text,
                _ => panic!("this output follows no command:\n{text}"),
            },
            _ => {
                let title = body[0].strip_prefix("# ").unwrap_or_else(|| panic!("no file is named:\n{text}"));
                let path = title.trim_start_matches("Add to ");
                steps.push(Step::Write { path: path.to_owned(), text, append: path != title });
            }
        }
    }
    steps
}

impl Commands {
    fn new(script: String, options: &[&str]) -> Self {
        let mut commands = Self { script, ..Self::default() };
        for option in options {
            match (*option, option.strip_prefix("status=")) {
                ("retry", _) => commands.retry = true,
                ("background", _) => commands.background = true,
                (_, Some(status)) => commands.status = status.parse().unwrap(),
                _ => panic!("`sh {option}` has no meaning"),
            }
        }
        commands
    }
}

/// The first line of `shown` that the `real` output lacks.
pub(super) fn missing_line<'a>(shown: &'a str, real: &str) -> Option<&'a str> {
    let mut real_lines = real.lines();
    let mut shown_lines = shown.lines().filter(|line| !matches!(line.trim(), "" | "…"));
    shown_lines.find(|shown| !real_lines.any(|real| line_matches(shown, real)))
}

fn line_matches(shown: &str, real: &str) -> bool {
    // The line feeds tie the first part to the start of the line, and the last part to its end.
    let normalized = |line: &str| format!("\n{}\n", line.split_whitespace().collect::<Vec<_>>().join(" "));
    let (shown, real) = (normalized(shown), normalized(real));
    shown.split('…').try_fold(real.as_str(), |rest, part| Some(rest.split_once(part)?.1)).is_some()
}

#[test]
fn shown_output_must_match_whole_lines_in_order() {
    let real = "wrote /tmp/a/agent.toml\nok    link  up\ndone\n";
    assert_eq!(missing_line("wrote …/agent.toml\n…\nok link …\n", real), None);
    assert_eq!(missing_line("ok link\n", real), Some("ok link"));
    assert_eq!(missing_line("link up\n", real), Some("link up"));
    assert_eq!(missing_line("done\nok link up\n", real), Some("ok link up"));
}
