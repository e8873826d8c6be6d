//! The list of open streams, which both limits their number and shows them to an admin.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use legate_state::JobFacts;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::job_stream::JobStream;

/// The platform chooses the path, so only its start is kept.
const PATH_CHARS: usize = 200;

/// A stream in progress.
#[derive(Clone, Serialize, Deserialize)]
pub struct OpenStream {
    /// The job's connection.
    pub connection: Option<String>,
    /// The job's consumer.
    pub consumer: Option<String>,
    /// The method and the start of the path, as the audit log has them.
    pub request: String,
    /// When the job became a stream.
    pub since: Timestamp,
    /// How many bytes of the response have gone to the platform.
    pub response_bytes: u64,
}

pub(crate) struct OpenStreams {
    max: usize,
    list: Mutex<List>,
}

#[derive(Default)]
struct List {
    opened: u64,
    streams: BTreeMap<u64, (OpenStream, Arc<dyn JobStream>)>,
}

/// A stream is on the list until this is dropped.
pub(crate) struct StreamPermit {
    number: u64,
    all: Arc<OpenStreams>,
}

impl OpenStreams {
    pub(crate) fn new(max: usize) -> Arc<Self> {
        Arc::new(Self { max, list: Mutex::default() })
    }

    /// Returns `None` if the list is full.
    pub(crate) fn add(
        self: &Arc<Self>,
        facts: &JobFacts,
        caller: &Arc<dyn JobStream>,
    ) -> Option<StreamPermit> {
        let (method, path) = (facts.method.unwrap_or_default(), facts.path.as_deref().unwrap_or_default());
        let stream = OpenStream {
            connection: facts.connection.clone(),
            consumer: facts.consumer.clone(),
            request: format!("{method} {path:.PATH_CHARS$}"),
            since: Timestamp::now(),
            response_bytes: 0,
        };
        let mut list = Some(self.list.lock()).filter(|list| list.streams.len() < self.max)?;
        list.opened += 1;
        let number = list.opened;
        list.streams.insert(number, (stream, caller.clone()));
        Some(StreamPermit { number, all: self.clone() })
    }

    pub(crate) fn count(&self) -> usize {
        self.list.lock().streams.len()
    }

    /// Returns the streams, oldest first.
    pub(crate) fn list(&self) -> Vec<OpenStream> {
        let streams = Vec::from_iter(self.list.lock().streams.values().cloned());
        let with_bytes = |(stream, caller): (OpenStream, Arc<dyn JobStream>)| OpenStream {
            response_bytes: caller.streamed_bytes().unwrap_or(0),
            ..stream
        };
        streams.into_iter().map(with_bytes).collect()
    }
}

impl Drop for StreamPermit {
    fn drop(&mut self) {
        self.all.list.lock().streams.remove(&self.number);
    }
}
