//! Trust-on-first-use pins, which are stored in `pins.json`. A pin belongs to the device's name, and only an
//! admin can change a pin (LEGATE-SEC-014).

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use legate_dial::Pin;
use legate_policy::{Device, PinSource};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use crate::{StateDir, StateError};

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct PinsFile {
    version: u32,
    pins: BTreeMap<String, Saved>,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    pin: String,
    taken_at: Timestamp,
}

/// The current pins, and the devices whose last certificate did not match their pin.
#[derive(Debug)]
pub struct Pins {
    file: PathBuf,
    first_use: RwLock<HashMap<String, Pin>>,
    mismatches: Mutex<HashMap<String, (Pin, Pin)>>,
}

impl Pins {
    /// Reads the pins of a state directory, which need not exist. A damaged file is an error, because
    /// starting without pins would trust whichever peer responds next.
    pub fn open(state_dir: &Path) -> Result<Self, StateError> {
        let pins = Self {
            file: Self::file_in(state_dir),
            first_use: RwLock::default(),
            mismatches: Mutex::default(),
        };
        pins.refresh().map(|()| pins)
    }

    /// The path of the file that stores the pins.
    pub fn file_in(state_dir: &Path) -> PathBuf {
        state_dir.join("pins.json")
    }

    /// The pin that `device` must match. Returns `None` if the device is pinned on first use and has not been
    /// contacted yet.
    pub fn of(&self, device: &Device) -> Option<Pin> {
        match device.pin {
            PinSource::Explicit(pin) => Some(pin),
            PinSource::FirstUse => self.saved(&device.name),
        }
    }

    /// The first-use pin that is saved under `name`, even if the allowlist no longer has the device.
    pub fn saved(&self, name: &str) -> Option<Pin> {
        self.first_use.read().get(name).copied()
    }

    /// Reads the file again, to pick up changes that a command has made.
    pub fn refresh(&self) -> Result<(), StateError> {
        let parse = |(name, saved): (String, Saved)| Ok((name, saved.pin.parse().map_err(damaged)?));
        // The lock is held while reading, so that older content never replaces newer content.
        let mut first_use = self.first_use.write();
        let file = self.read(!first_use.is_empty());
        *first_use = file
            .and_then(|file| file.pins.into_iter().map(parse).collect())
            .map_err(StateError::at(&self.file))?;
        Ok(())
    }

    /// Changes the pin of `name` from `old` to `new`, first on disk and then in memory. Returns false, and
    /// changes nothing, if the saved pin is no longer `old`.
    pub fn replace(
        &self,
        state: &StateDir,
        name: &str,
        old: Option<Pin>,
        new: Option<Pin>,
    ) -> Result<bool, StateError> {
        let change = || {
            let lock = state.open("pins.lock")?;
            lock.lock()?;
            let mut file = self.read(!self.first_use.read().is_empty())?;
            if file.pins.remove(name).and_then(|saved| saved.pin.parse().ok()) != old {
                return Ok(false);
            }
            file.pins.extend(
                new.map(|pin| (name.to_owned(), Saved { pin: pin.to_string(), taken_at: Timestamp::now() })),
            );
            legate_files::save_over(&self.file, &serde_json::to_vec_pretty(&file)?, 0o600).map(|()| true)
        };
        let changed = change().map_err(StateError::at(&self.file))?;
        self.refresh().map(|()| changed)
    }

    /// Records the fingerprint that a device presented in its last handshake. `expected` is the device's pin.
    pub fn note_shown(&self, name: &str, expected: Pin, shown: Pin) {
        let mut mismatches = self.mismatches.lock();
        if shown == expected {
            mismatches.remove(name)
        } else {
            mismatches.insert(name.to_owned(), (expected, shown))
        };
    }

    /// The fingerprint that `device` last presented, if it did not match the device's current pin.
    pub fn mismatch(&self, device: &Device) -> Option<Pin> {
        let (expected, shown) = *self.mismatches.lock().get(&device.name)?;
        (self.of(device) == Some(expected)).then_some(shown)
    }

    fn read(&self, had_pins: bool) -> io::Result<PinsFile> {
        match crate::directory::read_whole(&self.file) {
            // Treating a missing file as empty would let a device with the wrong certificate be pinned again.
            Err(error) if error.kind() == io::ErrorKind::NotFound && had_pins => {
                Err(damaged("the file has disappeared, so the pins in memory stay in use"))
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Ok(PinsFile { version: FORMAT_VERSION, pins: BTreeMap::new() })
            }
            read => crate::versioned::parse(&read?, FORMAT_VERSION),
        }
    }
}

fn damaged(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("it is damaged: {}", cause.to_string()))
}
