//! The `legate` binary.

fn main() -> std::process::ExitCode {
    legate_agent::main()
}
