//! The flags that choose rows, for the commands that read a spreadsheet.

use legate_authoring::{Condition, Selection};

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct RowArguments {
    /// Take only the rows with this value, such as Allowed=Yes; may be repeated, also for one column
    #[arg(long = "where", value_name = "COLUMN=VALUE")]
    conditions: Vec<Condition>,
    /// Take rows whatever this column says, though it looks like a verdict, a status or an expiry; may be repeated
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
