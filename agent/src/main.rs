//! The `legate` binary: argument parsing and printing.
//!
//! The running agent is in `legate-daemon`, and the logic of the other commands is in `legate-admin`.

mod cli;
mod logging;

fn main() -> std::process::ExitCode {
    cli::main()
}
