//! The admin page. It runs in the process of `legate admin`, with its caller's rights, never in the agent's.

mod guard;
mod paging;
mod render;
mod reply;
mod routes;
mod server;
mod session;
mod tally;
mod views;
mod visit;

use std::sync::Arc;

use parking_lot::Mutex;

use self::session::Door;
use self::tally::Record;
use crate::manage::Directories;
use crate::manage::books::Books;

pub(crate) struct Page {
    directories: Directories,
    door: Door,
    record: Arc<Record>,
    templates: minijinja::Environment<'static>,
    /// As they last loaded, so that an unchanged allowlist is not parsed for each request.
    books: Mutex<Option<Arc<Books>>>,
}

impl Page {
    pub(crate) fn new(directories: &Directories) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            directories: directories.clone(),
            door: Door::new(),
            record: Record::follow(&directories.state_dir)?,
            templates: render::templates()?,
            books: Mutex::default(),
        }))
    }

    /// A path that signs one browser in. It voids the one before it.
    pub(crate) fn new_link(&self) -> String {
        self.door.new_link()
    }

    /// The files and the proposals, as they stand now.
    fn books(&self) -> anyhow::Result<Arc<Books>> {
        let mut last = self.books.lock();
        let books = match last.as_deref() {
            Some(last) => last.reopen(&self.directories)?,
            None => Books::open(&self.directories)?,
        };
        Ok(last.insert(books.into()).clone())
    }
}
