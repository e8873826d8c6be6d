//! The flags that choose rows, for the commands that read a spreadsheet.

use legate_authoring::{Condition, Selection};

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct RowArguments {
    /// Use only the rows that have this value, such as Allowed=Yes. May be repeated. A row must match in
    /// every column that you name. If you give several values for one column, any of them matches
    #[arg(long = "where", value_name = "COLUMN=VALUE")]
    conditions: Vec<Condition>,
    /// Ignore the values in this column. By default, the command stops if a column looks like a decision, a
    /// status or an expiry date, because some rows may be denied or out of date. To continue, either name
    /// that column here or choose rows with --where. May be repeated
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
