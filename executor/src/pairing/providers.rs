//! The kinds of device that issue a key when their button is pressed.
//!
//! This list is built in, and neither a file nor the platform can add to it. An entry defines requests that are sent
//! without any approved connection.

/// How one kind of device is paired.
#[derive(Debug)]
pub struct PairingProvider {
    /// The value that `--provider` takes.
    pub name: &'static str,
    /// What the admin must do at the device.
    pub instruction: &'static str,
    /// The header that carries the key.
    pub header: &'static str,
    /// The `paths` of the connection that pairing creates.
    pub paths: &'static str,
    /// The path to which the request for a key is posted, and the request's JSON body.
    pub(super) key_request: (&'static str, &'static str),
    /// A JSON pointer to the response's error number, and the number that means "not pressed yet".
    pub(super) not_pressed: (&'static str, u64),
    /// A JSON pointer to the key.
    pub(super) key: &'static str,
    /// A path that responds only to a valid key, and a JSON pointer that must exist in its response.
    pub(super) verify: (&'static str, &'static str),
}

impl PairingProvider {
    /// Every provider.
    pub const ALL: &[Self] = &[Self {
        name: "hue",
        instruction: "Press the link button on the Hue bridge.",
        header: "hue-application-key",
        paths: "/clip/v2/**",
        key_request: ("/api", r#"{"devicetype":"legate#agent"}"#),
        not_pressed: ("/0/error/type", 101),
        key: "/0/success/username",
        verify: ("/clip/v2/resource/bridge", "/data/0"),
    }];
}
