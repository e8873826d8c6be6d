//! Why a job's URL, or a value in the admin's files, was refused.

/// Why a job's URL was refused. No message quotes the URL, whose query may be sensitive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum UrlError {
    /// Over 16 KiB.
    #[error("the URL is longer than 16 KiB; send the data in the body")]
    TooLong,
    /// A raw control character, anywhere.
    #[error("the URL holds a control character; remove it")]
    ControlCharacter,
    /// Another scheme, or a relative form other than a path.
    #[error("the URL must start with `https://`, `http://` or exactly one slash")]
    Form,
    /// `user:password@` before the host.
    #[error("the URL holds a user name or password; credentials belong in a connection")]
    Userinfo,
    /// A `#`.
    #[error("the URL holds a fragment; leave it out, or write `%23` for a literal `#`")]
    Fragment,
    /// Neither a DNS name nor an address.
    #[error("the host is neither a DNS name, an IPv4 address nor an IPv6 address in brackets")]
    Host,
    /// Zero, too large or not a number.
    #[error("the port must be a number from 1 to 65535")]
    Port,
    /// Some servers read it as a slash, and some do not.
    #[error("a backslash may not stand in the host or path; write `/`, or `%5C` for a literal one")]
    Backslash,
    /// `.` or `..`, however it is spelt.
    #[error("the path holds a `.` or `..` segment, plain or encoded; write the path that it leads to")]
    DotSegment,
    /// A `%` without two hex digits.
    #[error("the path holds a broken percent escape; write `%25` for a literal `%`")]
    BrokenEscape,
    /// An encoded control character, overlong UTF-8, or layer upon layer of escapes.
    #[error("the path encodes a control character or disguises another; encode plain UTF-8, once")]
    UnsafeEscape,
    /// The target might run another method than the one that was checked.
    #[error(
        "the query holds a key such as `_method`, which may replace the method; send the request with the method that is meant"
    )]
    MethodOverride,
}

impl UrlError {
    /// A short word for the wire.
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

/// A value that cannot be read. The message names the cause and the spelling that works.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SpellingError(pub(crate) String);

/// Formats a [`SpellingError`].
macro_rules! misspelt {
    ($($message:tt)+) => { $crate::error::SpellingError(format!($($message)+)) };
}
pub(crate) use misspelt;
