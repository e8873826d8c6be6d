//! Tests against real programs. They are ignored unless `tests/lab/run` runs them.

mod main_job;
mod vault_kv;
