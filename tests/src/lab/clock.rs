//! A system clock that a test can set, for the programs that it starts. It rests on libfaketime.

use tempfile::TempDir;

use crate::Output;

pub struct FakeClock {
    folder: TempDir,
    library: String,
}

impl FakeClock {
    pub const YEAR: i64 = 365 * 24 * 3600;

    /// A clock that is right, until it is set.
    pub async fn new() -> Self {
        let library =
            Output::of(super::tool("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"])).await;
        let clock = Self { folder: TempDir::new().unwrap(), library: library.ok().trim().into() };
        clock.set_ahead(0);
        clock
    }

    /// The environment that puts a program on this clock. Its monotonic clock stays true, as after a real step.
    pub fn env(&self) -> Vec<(String, String)> {
        [
            ("LD_PRELOAD", self.library.as_str()),
            ("FAKETIME_TIMESTAMP_FILE", self.folder.path().join("offset").to_str().unwrap()),
            ("FAKETIME_NO_CACHE", "1"),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
            ("FAKETIME_DISABLE_SHM", "1"),
            ("NO_FAKE_STAT", "1"),
        ]
        .map(|(name, value)| (name.into(), value.into()))
        .into()
    }

    /// Steps the clock to so many seconds ahead of the true time, or behind it if that is negative.
    pub fn set_ahead(&self, seconds: i64) {
        let draft = self.folder.path().join("draft");
        std::fs::write(&draft, format!("{seconds:+}\n")).unwrap();
        std::fs::rename(draft, self.folder.path().join("offset")).unwrap();
    }
}
