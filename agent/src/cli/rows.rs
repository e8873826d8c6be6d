//! The flags that choose rows, for the commands that read a spreadsheet.

use legate_authoring::{Condition, Selection};

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct RowArguments {
    /// Use only the rows that have this value, such as Allowed=Yes. May be repeated. If you name several
    /// columns, a row must match in all of them. If you give several values for one column, such as Site=Oslo
    /// and Site=Rome, a row needs only one of those values
    #[arg(long = "where", value_name = "COLUMN=VALUE")]
    conditions: Vec<Condition>,
    /// Ignore this column when deciding which rows to use. A spreadsheet may list rejected or expired entries
    /// next to approved entries. So by default, the command stops if a column seems to hold a decision, a
    /// status or an expiry date. To continue, either name that column here or choose rows with --where. May be
    /// repeated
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
