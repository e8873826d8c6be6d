//! The admin page. It runs in the process of `legate admin`, with the rights of that command's user. It never
//! runs in the agent's process.

mod audit_stats;
mod form;
mod guard;
mod paging;
mod recent;
mod render;
mod reply;
mod request;
mod routes;
mod server;
mod session;
mod submission;
mod views;
mod wording;

use std::sync::Arc;

use parking_lot::Mutex;

use self::audit_stats::StatsFollower;
use self::session::Sessions;
use crate::{Catalog, Directories};

/// The web server of the admin page.
pub struct Page {
    directories: Directories,
    sessions: Sessions,
    audit_stats: Arc<StatsFollower>,
    templates: minijinja::Environment<'static>,
    /// The catalog as it last loaded, so that an unchanged allowlist is not parsed for each request.
    catalog: Mutex<Option<Arc<Catalog>>>,
}

impl Page {
    /// Compiles the templates, and starts a thread that reads the audit log.
    pub fn new(directories: &Directories) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            directories: directories.clone(),
            sessions: Sessions::new(),
            audit_stats: StatsFollower::follow(&directories.state_dir)?,
            templates: render::templates()?,
            catalog: Mutex::default(),
        }))
    }

    /// Returns a URL path that signs one browser in. Any earlier link stops working.
    pub fn new_link(&self) -> String {
        self.sessions.new_link()
    }

    /// Reads the current files and proposals.
    fn catalog(&self) -> anyhow::Result<Arc<Catalog>> {
        let mut last = self.catalog.lock();
        let catalog = match last.as_deref() {
            Some(last) => last.reopen(&self.directories)?,
            None => Catalog::open(&self.directories)?,
        };
        Ok(last.insert(catalog.into()).clone())
    }
}
