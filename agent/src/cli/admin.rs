//! `legate admin`.

use std::io::{BufRead, Read};
use std::net::Ipv4Addr;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use legate_admin::Page;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::{Directories, output};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The port to listen on, at 127.0.0.1. Use 0 for any free port
    #[arg(long, default_value_t = 9465)]
    port: u16,
}

pub(super) async fn run(arguments: &Arguments, directories: &Directories) -> anyhow::Result<ExitCode> {
    let folder = &directories.config_dir;
    ensure!(folder.is_dir(), "{} does not exist; give the agent's --config-dir", folder.display());
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, arguments.port)).await;
    let listener =
        listener.with_context(|| format!("cannot listen on port {}; give another --port", arguments.port))?;
    let (address, page) = (listener.local_addr()?, Page::new(directories)?);
    let mut terminated = signal(SignalKind::terminate())?;

    let link_source = page.clone();
    let print_link = move || {
        output::line(format!("http://{address}{}", link_source.new_link()));
        output::message(
            "This link signs one browser in, and works for ten minutes. Press Enter for a new link, or Ctrl-C to stop the page.",
        );
    };
    print_link();
    std::thread::Builder::new().name("keyboard".into()).spawn(move || {
        while std::io::stdin()
            .lock()
            .take(4096)
            .read_until(b'\n', &mut Vec::new())
            .is_ok_and(|bytes| bytes > 0)
        {
            print_link();
        }
    })?;
    tokio::select! {
        () = page.serve(&listener) => {}
        _ = tokio::signal::ctrl_c() => {}
        _ = terminated.recv() => {}
    }
    Ok(ExitCode::SUCCESS)
}
