//! Errors for a job's URL, and for values in the admin's files.

/// Why a job's URL was refused. No message quotes the URL, because its query may be sensitive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum UrlError {
    /// The URL is longer than 16 KiB.
    #[error("the URL is longer than 16 KiB; send the data in the body")]
    TooLong,
    /// The URL contains an unencoded control character.
    #[error("the URL contains a control character; remove it")]
    ControlCharacter,
    /// The URL has an unsupported scheme, or is relative but is not a path.
    #[error("the URL must start with `https://`, `http://` or exactly one slash")]
    Form,
    /// The URL has `user:password@` before the host.
    #[error("the URL contains a user name or password; credentials belong in a connection")]
    Userinfo,
    /// The URL contains a `#`.
    #[error("the URL contains a fragment; leave it out, or write `%23` for a literal `#`")]
    Fragment,
    /// The host is neither a DNS name nor an address.
    #[error("the host is neither a DNS name, an IPv4 address nor an IPv6 address in brackets")]
    Host,
    /// The port is zero, too large or not a number.
    #[error("the port must be a number from 1 to 65535")]
    Port,
    /// The host or path contains a backslash. Some servers read a backslash as a slash, and some do not.
    #[error("a backslash is not allowed in the host or path; write `/`, or `%5C` for a literal backslash")]
    Backslash,
    /// The path has a `.` or `..` segment, in any encoding.
    #[error("the path contains a `.` or `..` segment, plain or encoded; write the path without that segment")]
    DotSegment,
    /// The path has a `%` that is not followed by two hex digits.
    #[error("the path contains a broken percent escape; write `%25` for a literal `%`")]
    BrokenEscape,
    /// The path has an encoded control character, overlong UTF-8, or too many layers of escapes.
    #[error(
        "the path contains an encoded control character, overlong UTF-8 or too many layers of escapes; percent-encode plain UTF-8 only once"
    )]
    UnsafeEscape,
    /// The query could make the target run a different method from the one that was checked.
    #[error(
        "the query contains a key such as `_method`, which may override the method; remove the key, and send the request with the intended method"
    )]
    MethodOverride,
}

impl UrlError {
    /// The `reason` that is sent to the control plane.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::TooLong | Self::ControlCharacter | Self::Form | Self::Host | Self::Port => "url",
            Self::Userinfo => "userinfo",
            Self::Fragment => "fragment",
            Self::Backslash | Self::DotSegment | Self::BrokenEscape | Self::UnsafeEscape => "path",
            Self::MethodOverride => "method_override",
        }
    }
}

/// A value that cannot be parsed. The message names the cause, and shows how to write the value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(pub(crate) String);

/// Formats a [`ParseError`].
macro_rules! parse_error {
    ($($message:tt)+) => { $crate::error::ParseError(format!($($message)+)) };
}
pub(crate) use parse_error;
