//! Real servers, for the tests that `tests/lab/run` runs inside a network namespace.

mod moto;
mod vault;

pub use moto::Moto;
pub use vault::Vault;

/// A command for one of the lab's programs.
pub fn tool(program: &str) -> tokio::process::Command {
    assert!(std::env::var_os("LEGATE_LAB").is_some(), "this test needs the lab; run it with tests/lab/run");
    crate::process::command(program)
}

/// A port for a program that cannot pick its own. The lab's namespace is ours alone, and these
/// lie below the ones that the kernel hands out.
pub fn free_port() -> u16 {
    static NEXT: std::sync::atomic::AtomicU16 = std::sync::atomic::AtomicU16::new(20_000);
    // Vault takes the port above its own too.
    NEXT.fetch_add(2, std::sync::atomic::Ordering::Relaxed)
}
