//! Makes a double click act once. A browser drops the first response and shows the second, so the second request
//! must get the first one's outcome.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// After this long, the same form is taken as a new wish, and not as the second half of a double click.
const REPEAT_WINDOW: Duration = Duration::from_secs(10);

/// The outcome, and when it became known.
type Outcome<T> = Arc<OnceLock<(T, Instant)>>;

/// The last form that was submitted.
pub(super) struct Submissions<K, T> {
    last: Mutex<Option<(K, Outcome<T>)>>,
    count: AtomicU64,
}

impl<K, T> Default for Submissions<K, T> {
    fn default() -> Self {
        Self { last: Mutex::default(), count: AtomicU64::default() }
    }
}

impl<K: PartialEq, T: Clone> Submissions<K, T> {
    /// Counts the forms so far. Each form holds this number, so that a form on the next page is never taken for a repeat.
    pub(super) fn count(&self) -> u64 {
        self.count.load(Ordering::Relaxed)
    }

    /// Runs `act`, unless `form` repeats the last form. A repeat waits for that form's outcome, and returns it.
    pub(super) fn once(&self, form: K, act: impl FnOnce() -> T) -> T {
        let is_repeat = |(last, outcome): &&(K, Outcome<T>)| {
            *last == form && outcome.get().is_none_or(|(_, at)| at.elapsed() < REPEAT_WINDOW)
        };
        let mut last = self.last.lock();
        let outcome = match last.as_ref().filter(is_repeat) {
            Some((_, outcome)) => outcome.clone(),
            None => {
                self.count.fetch_add(1, Ordering::Relaxed);
                last.insert((form, Arc::default())).1.clone()
            }
        };
        drop(last);
        outcome.get_or_init(|| (act(), Instant::now())).0.clone()
    }
}
