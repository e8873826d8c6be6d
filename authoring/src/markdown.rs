//! Writes Markdown in which text from the platform stays text.

use std::fmt::Display;

use legate_policy::Inert;

use crate::PolicyReport;

/// Writes `text` as a code span, in which it cannot be a link, a mention, an image or HTML, or end its table cell.
pub fn code(text: impl Display) -> String {
    let text = Inert(text).to_string().replace('`', "'");
    // Markdown programs disagree on a backslash before an escaped bar, so the two are kept apart.
    format!("`{}`", text.replace("\\|", "\\ |").replace('|', "\\|"))
}

/// Writes the report, with one table for each section.
pub fn report(report: &PolicyReport) -> String {
    let mut text = String::from("# What the platform can reach, write and see\n");
    for section in &report.sections {
        text += &format!("\n## {}\n\n| Topic | Setting |\n|---|---|\n", section.title);
        for fact in &section.facts {
            text += &format!(
                "| {} | {} |\n",
                fact.label,
                Vec::from_iter(fact.values.iter().map(code)).join("<br>")
            );
        }
    }
    text
}
