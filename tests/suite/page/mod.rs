//! The admin page, over plain HTTP. `lab/page/` drives it with a browser.

mod allowlist;
mod audit;
mod connections;
mod devices;
mod editing;
mod guard;
mod standing;
