//! A fake system clock, built on libfaketime.

use tempfile::TempDir;

use crate::Output;

/// The dynamic loader expands `$LIB`. The `faketime` command is not used, because it fails when a
/// killed process has left a semaphore behind under the same process id.
const LIBRARY: &str = "/usr/$LIB/faketime/libfaketimeMT.so.1";

/// A system clock that a test can set. It applies only to programs that are started with [`FakeClock::env`].
pub struct FakeClock {
    folder: TempDir,
}

impl FakeClock {
    pub const YEAR: i64 = 365 * 24 * 3600;

    /// Creates a clock that shows the real time until it is set.
    pub async fn new() -> Self {
        let clock = Self { folder: TempDir::new().unwrap() };
        // A missing library is only a warning to the loader, and the tests would then prove nothing.
        clock.set_ahead(Self::YEAR);
        let date = Output::of(super::tool("date").arg("+%s").envs(clock.env())).await;
        let ahead = date.ok().trim().parse::<i64>().unwrap() - jiff::Timestamp::now().as_second();
        assert!(ahead > Self::YEAR / 2, "{LIBRARY} did not load");
        clock.set_ahead(0);
        clock
    }

    /// Returns the environment variables that make a program use this clock. The program's monotonic clock is
    /// not affected, just as when a real system clock is changed.
    pub fn env(&self) -> Vec<(String, String)> {
        [
            ("LD_PRELOAD", LIBRARY),
            ("FAKETIME_TIMESTAMP_FILE", self.folder.path().join("offset").to_str().unwrap()),
            ("FAKETIME_NO_CACHE", "1"),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
            ("NO_FAKE_STAT", "1"),
        ]
        .map(|(name, value)| (name.into(), value.into()))
        .into()
    }

    /// Sets the clock to `seconds` ahead of the real time. A negative value sets it behind.
    pub fn set_ahead(&self, seconds: i64) {
        let draft = self.folder.path().join("draft");
        std::fs::write(&draft, format!("{seconds:+}\n")).unwrap();
        std::fs::rename(draft, self.folder.path().join("offset")).unwrap();
    }
}
