//! The devices that hand out a key in exchange for a press of their button.
//!
//! This is built in, and neither a file nor the platform can add to it: an entry aims a request
//! that has no connection behind it.

/// How one kind of device is paired.
#[derive(Debug)]
pub struct Provider {
    /// What `--provider` takes.
    pub name: &'static str,
    /// What the admin must do at the device.
    pub instruction: &'static str,
    /// The header that carries the key.
    pub header: &'static str,
    /// The paths that its connection starts with.
    pub paths: &'static str,
    /// Where the exchange is posted, and its JSON.
    pub(super) exchange: (&'static str, &'static str),
    /// A JSON pointer to the reply's error number, and the number that means "not pressed yet".
    pub(super) waiting: (&'static str, u64),
    /// A JSON pointer to the key.
    pub(super) key: &'static str,
    /// A path that answers only to a good key, and a JSON pointer that its answer must have.
    pub(super) verify: (&'static str, &'static str),
}

impl Provider {
    /// Every one.
    pub const ALL: &[Self] = &[Self {
        name: "hue",
        instruction: "Press the link button on the Hue bridge.",
        header: "hue-application-key",
        paths: "/clip/v2/**",
        exchange: ("/api", r#"{"devicetype":"legate#agent"}"#),
        waiting: ("/0/error/type", 101),
        key: "/0/success/username",
        verify: ("/clip/v2/resource/bridge", "/data/0"),
    }];
}
