//! `legate policy`.

use std::path::PathBuf;
use std::process::ExitCode;

use legate_authoring::markdown::{self, code};
use legate_authoring::{Ability, Area, PolicyDiff, PolicyFiles, PolicyReport};
use serde_json::json;

use super::{Directories, REFUSED, output};

/// GitHub refuses a comment of more than 65,536 characters.
const MAX_COMMENT_CHARS: usize = 60_000;
const MAX_UNRANKED_ROWS: usize = 40;
const MAX_MARKDOWN_DETAIL_CHARS: usize = 1000;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show what access the platform gains and loses when the policy changes.
    ///
    /// A policy is the allowlist, the connections and the hooks. The command compares what the two policies
    /// let the platform reach, write and see. So if you only rename, reorder or split rules, it reports no
    /// difference. If the command cannot work out the effect of a change, it assumes that the change allows
    /// more. The command works offline, and needs no agent.toml and no CA files.
    ///
    /// Exit status: 0, or 1 if the new policy allows anything that the old policy did not.
    Diff {
        /// The policy before the change: a config directory, a folder of .toml files, or Helm values
        old: PathBuf,
        /// The policy after the change
        new: PathBuf,
        #[command(flatten)]
        format: Format,
    },
    /// Show everything that the platform can reach, write and see.
    ///
    /// The report shows where each secret is kept, and where the agent may send it. No secret is read.
    ///
    /// Exit status: 0.
    Report {
        /// A config directory, a folder of .toml files, or Helm values [default: the config directory]
        path: Option<PathBuf>,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(clap::Args)]
#[group(multiple = false)]
pub(super) struct Format {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print Markdown, such as for a pull request
    #[arg(long)]
    markdown: bool,
}

impl Command {
    pub(super) fn run(self, directories: &Directories) -> anyhow::Result<ExitCode> {
        match self {
            Self::Diff { old, new, format } => {
                let diff = PolicyDiff::between(&PolicyFiles::read_or_empty(&old)?, &PolicyFiles::read(&new)?);
                if format.json {
                    output::json(
                        &json!({ "widens": diff.widens(), "gains": diff.gains, "losses": diff.losses, "notes": diff.notes }),
                    );
                } else if format.markdown {
                    print_diff_as_markdown(&diff);
                } else {
                    print_diff(&diff);
                }
                Ok(if diff.widens() { REFUSED.into() } else { ExitCode::SUCCESS })
            }
            Self::Report { path, format } => {
                let report =
                    PolicyReport::of(&PolicyFiles::read(path.as_ref().unwrap_or(&directories.config_dir))?);
                if format.json {
                    output::json(&report.json);
                } else if format.markdown {
                    markdown::report(&report).lines().for_each(output::line);
                } else {
                    print_report(&report);
                }
                Ok(ExitCode::SUCCESS)
            }
        }
    }
}

/// Returns the lists that have something in them, each with its heading.
fn lists(diff: &PolicyDiff) -> impl Iterator<Item = (&'static str, &[Ability])> {
    let lists = [("The platform can newly", &diff.gains[..]), ("The platform can no longer", &diff.losses)];
    lists.into_iter().filter(|(_, abilities)| !abilities.is_empty())
}

fn area_name(area: Area) -> &'static str {
    match area {
        Area::Reach => "reach",
        Area::Write => "write",
        Area::See => "see",
    }
}

fn print_diff(diff: &PolicyDiff) {
    output::line(diff.verdict());
    for (heading, abilities) in lists(diff) {
        output::line("");
        output::line(format!("{heading}:"));
        for Ability { source, ability, detail, .. } in abilities {
            output::line(format!("  {ability}: {detail} ({source})"));
        }
    }
    diff.notes.iter().for_each(|note| output::note("note", note));
}

fn print_diff_as_markdown(diff: &PolicyDiff) {
    output::line(format!("**Legate policy: {}**", diff.verdict()));
    let mut room = MAX_COMMENT_CHARS;
    for (heading, abilities) in lists(diff) {
        ["", &format!("| Area | {heading} | What | Because of |"), "|---|---|---|---|"]
            .iter()
            .for_each(output::line);
        // In a long list, the rows that may be cut off are the ordinary ones.
        let mut abilities = Vec::from_iter(abilities);
        if abilities.len() > MAX_UNRANKED_ROWS {
            abilities.sort_by_key(|ability| {
                (ability.area != Area::Write, ability.source.starts_with("connection "))
            });
        }
        let rows = abilities.iter().map_while(|Ability { area, source, ability, detail, .. }| {
            let more = if detail.chars().count() > MAX_MARKDOWN_DETAIL_CHARS { " and more" } else { "" };
            let detail = code(format!("{detail:.MAX_MARKDOWN_DETAIL_CHARS$}"));
            let row = format!(
                "| {} | {ability} | {detail}{more} | {} |",
                area_name(*area),
                code(format!("{source:.200}"))
            );
            room = room.checked_sub(row.len() + 1)?;
            Some(row)
        });
        let left_out = abilities.len() - rows.inspect(|row| output::line(row)).count();
        if left_out > 0 {
            output::line("");
            output::line(format!(
                "**{left_out} more rows do not fit here.** Run the command without `--markdown` to see them."
            ));
        }
    }
    for note in &diff.notes {
        output::line("");
        output::line(format!("Note: {}", code(note)));
    }
}

fn print_report(report: &PolicyReport) {
    for (number, section) in report.sections.iter().enumerate() {
        if number > 0 {
            output::line("");
        }
        output::line(&section.title);
        for fact in &section.facts {
            let labels = [fact.label].into_iter().chain(std::iter::repeat(""));
            labels.zip(&fact.values).for_each(|(label, value)| output::line(format!("  {label:26}{value}")));
        }
    }
}
