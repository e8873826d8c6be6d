//! Header names in a connection file, and the ones that no file may use.

use std::str::FromStr;

use http::HeaderName;

/// The agent sets these headers itself. Another value could reroute the request, smuggle a second request, or
/// ask for an encoding that cannot be redacted.
const TRANSPORT: &[&str] = &[
    "host",
    "connection",
    "content-length",
    "transfer-encoding",
    "te",
    "trailer",
    "upgrade",
    "expect",
    "keep-alive",
    "accept-encoding",
    "proxy-authorization",
    "proxy-connection",
];

/// Some servers let these replace the method or the path that the gates checked.
const OVERRIDES: &[&str] = &[
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
    "x-original-uri",
];

fn parse(text: &str, forbidden: &[&[&str]], reason: &str) -> Result<HeaderName, String> {
    let name = HeaderName::from_str(text)
        .map_err(|_| "a header's name has letters, digits and dashes, and no colon or space")?;
    // Many servers read `_` in a name as `-`.
    let normalized = name.as_str().replace('_', "-");
    if forbidden.iter().any(|names| names.contains(&normalized.as_str())) {
        return Err(format!("`{name}` {reason}; remove it"));
    }
    Ok(name)
}

/// Parses the name of a header that the connection adds.
pub(super) fn injected(text: &str) -> Result<HeaderName, String> {
    parse(text, &[TRANSPORT, OVERRIDES], "would change how the checked request is sent or read")
}

/// A name in `request_headers`.
pub(crate) struct RequestHeaderName(pub(super) HeaderName);

impl FromStr for RequestHeaderName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse(
            text,
            &[
                TRANSPORT,
                OVERRIDES,
                &[
                    "authorization",
                    "cookie",
                    "forwarded",
                    "x-forwarded-host",
                    "x-forwarded-prefix",
                    "x-forwarded-uri",
                ],
            ],
            "is never taken from the platform",
        )
        .map(Self)
    }
}

/// A name in `response_headers`.
pub(crate) struct ResponseHeaderName(pub(super) HeaderName);

impl FromStr for ResponseHeaderName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let forbidden = ["set-cookie", "set-cookie2", "cookie", "content-encoding", "transfer-encoding"];
        parse(text, &[&forbidden], "is never returned to the platform").map(Self)
    }
}
