//! The legate binary: wiring and command line.
