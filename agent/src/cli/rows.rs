//! The flags that choose rows, for the commands that read a spreadsheet.

use legate_authoring::{Condition, Selection};

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct RowArguments {
    /// Use only the rows that have this value, such as Allowed=Yes. May be repeated, even for the same column
    #[arg(long = "where", value_name = "COLUMN=VALUE")]
    conditions: Vec<Condition>,
    /// Ignore this column, even though it looks like a decision, a status or an expiry date. May be repeated
    #[arg(long, value_name = "COLUMN")]
    ignore_column: Vec<String>,
}

impl RowArguments {
    pub(super) fn selection(&self) -> Selection {
        Selection {
            conditions: self.conditions.clone(),
            ignored: self.ignore_column.clone(),
            ignores_comments: false,
        }
    }
}
