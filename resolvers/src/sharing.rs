//! Jobs share a read that began after they arrived, so a burst costs a store little and no job
//! gets a value older than itself.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Instant;

use legate_policy::Location;
use parking_lot::Mutex;

use crate::{Secret, StoreError};

type Read = Result<Arc<Secret>, StoreError>;
/// Jobs take turns on one of these. It goes, and its value is wiped, with the last of them.
type Turns = tokio::sync::Mutex<Option<(Instant, Read)>>;

#[derive(Default)]
pub(crate) struct SharedReads {
    by_location: Mutex<HashMap<Location, Weak<Turns>>>,
}

impl SharedReads {
    pub(crate) async fn read(
        &self,
        location: &Location,
        arrived: Instant,
        fetch: impl Future<Output = Result<Secret, StoreError>>,
    ) -> Read {
        let turns = self.turns_for(location);
        let mut latest = turns.lock().await;
        if let Some((began, read)) = &*latest
            && *began >= arrived
        {
            return read.clone();
        }
        let began = Instant::now();
        let read = fetch.await.map(Arc::new);
        *latest = Some((began, read.clone()));
        read
    }

    fn turns_for(&self, location: &Location) -> Arc<Turns> {
        let mut by_location = self.by_location.lock();
        by_location.get(location).and_then(Weak::upgrade).unwrap_or_else(|| {
            by_location.retain(|_, turns| turns.strong_count() > 0);
            let turns = Arc::default();
            by_location.insert(location.clone(), Arc::downgrade(&turns));
            turns
        })
    }
}
