//! One CONNECT request, and its response.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use zeroize::Zeroizing;

use super::{Proxy, ProxyAuth};
use crate::step::with_step_timeout;
use crate::tcp::connect_by_name;
use crate::{DialError, Stream, TlsClient};

const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_BODY_BYTES: u64 = 1 << 20;
const MAX_LISTED_SCHEMES: usize = 8;

/// A socket to the proxy, with the response to its CONNECT. The error completes a sentence that starts with the proxy.
pub(super) type Attempt = Result<(Stream, Response), String>;

/// Where a tunnel leads.
#[derive(Clone)]
pub(crate) struct Destination {
    /// `HOST:PORT`.
    pub(crate) authority: String,
    /// Whether this is the control plane or a store, and not a target that a job chose.
    pub(crate) is_service: bool,
}

/// Opens sockets to the proxy.
pub(super) struct Connector {
    pub(super) config: Proxy,
    /// This verifies the proxy itself, if its URL is `https`.
    pub(super) tls: TlsClient,
}

impl Connector {
    pub(super) async fn attempt(&self, destination: &str, login: Option<(ProxyAuth, &str)>) -> Attempt {
        let url = &self.config.url;
        let unreachable = |error: DialError| format!("cannot be reached: {error}");
        let mut stream = connect_by_name(&url.host, url.port).await.map_err(unreachable)?;
        if url.uses_tls {
            let session = self.tls.handshake(&url.host, stream).await;
            stream =
                session.map_err(|error| unreachable(error.with_ca_setting("`ca_files` under [network]")))?;
        }
        let response = send(&mut stream, destination, login).await?;
        Ok((stream, response))
    }
}

/// The head of a proxy's response.
pub(super) struct Response {
    pub(super) status: u16,
    /// The comma-separated parts of the headers that ask for a login.
    challenges: Vec<String>,
    /// `None` stands for a chunked body.
    body_bytes: Option<u64>,
}

/// Sends CONNECT, and reads the response's head. The error completes a sentence that starts with the proxy.
pub(super) async fn send(
    stream: &mut Stream,
    destination: &str,
    login: Option<(ProxyAuth, &str)>,
) -> Result<Response, String> {
    let mut lines = vec!["CONNECT ", destination, " HTTP/1.1\r\nHost: ", destination, "\r\n"];
    if let Some((scheme, token)) = login {
        lines.extend([
            "Proxy-Connection: Keep-Alive\r\nProxy-Authorization: ",
            scheme.name(),
            " ",
            token,
            "\r\n",
        ]);
    }
    lines.push("\r\n");
    let exchange = async {
        stream.write_all(Zeroizing::new(lines.concat()).as_bytes()).await?;
        stream.flush().await?;
        read_until(stream, &[b"\r\n\r\n", b"\n\n"]).await
    };
    let head = with_step_timeout(exchange).await;
    let head =
        head.map_err(|error| format!("did not respond to CONNECT ({error}); check its scheme and port"))?;
    Response::parse(&head)
        .ok_or_else(|| "did not respond to CONNECT with HTTP; check its scheme and port".into())
}

impl Response {
    fn parse(head: &[u8]) -> Option<Self> {
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut response = httparse::Response::new(&mut headers);
        let status = response.parse(head).ok().and(response.code)?;
        let values = |name: &'static str| {
            let named = response.headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
            named.filter_map(|header| str::from_utf8(header.value).ok())
        };
        let challenges =
            values("proxy-authenticate").chain(values("www-authenticate")).flat_map(|line| line.split(','));
        let length = values("content-length").find_map(|length| length.trim().parse().ok()).unwrap_or(0);
        Some(Self {
            status,
            challenges: challenges.map(|part| part.trim().to_owned()).collect(),
            body_bytes: values("transfer-encoding").next().is_none().then_some(length),
        })
    }

    pub(super) fn is_open(&self) -> bool {
        matches!(self.status, 200..=299)
    }

    pub(super) fn wants_login(&self) -> bool {
        matches!(self.status, 401 | 407)
    }

    pub(super) fn offers(&self, scheme: ProxyAuth) -> bool {
        self.schemes().any(|offered| offered.eq_ignore_ascii_case(scheme.name()))
    }

    /// Returns the text that follows the name of `scheme` in a challenge.
    pub(super) fn token(&self, scheme: ProxyAuth) -> Option<&str> {
        let mut parts = self.challenges.iter().filter_map(|challenge| challenge.split_once(' '));
        parts.find(|(name, _)| name.eq_ignore_ascii_case(scheme.name())).map(|(_, token)| token.trim())
    }

    fn schemes(&self) -> impl Iterator<Item = &str> {
        let first_words = self.challenges.iter().filter_map(|part| part.split_whitespace().next());
        first_words.filter(|word| word.len() <= 16 && word.bytes().all(|byte| byte.is_ascii_alphabetic()))
    }

    /// Explains a response that asks for a login.
    pub(super) fn login_error(&self, fix: &str) -> String {
        let schemes = Vec::from_iter(self.schemes().take(MAX_LISTED_SCHEMES)).join(", ");
        let offered = if schemes.is_empty() { "none" } else { &schemes };
        format!("wants a login (status {}; schemes offered: {offered}); {fix}", self.status)
    }

    /// Fails unless the tunnel is open.
    pub(super) fn check(&self, destination: &str) -> Result<(), String> {
        Err(match self.status {
            _ if self.is_open() => return Ok(()),
            status @ (400 | 404 | 405 | 501) => format!(
                "does not take CONNECT to {destination} (status {status}), so it may be a web server; if it serves a PAC file, open that file, and give the HOST:PORT that follows `PROXY` in it"
            ),
            status @ 400..=499 => {
                format!(
                    "refused CONNECT to {destination} (status {status}); allow that host and port at the proxy"
                )
            }
            status => format!(
                "could not reach {destination} (status {status}); check that the proxy can resolve and reach that host"
            ),
        })
    }

    /// Reads past the body, so that the socket can carry another request.
    pub(super) async fn skip_body(&self, stream: &mut Stream) -> io::Result<()> {
        let mut body = stream.take(MAX_BODY_BYTES);
        with_step_timeout(async {
            if let Some(length) = self.body_bytes {
                return skip(&mut body, length).await;
            }
            loop {
                match httparse::parse_chunk_size(&read_until(&mut body, &[b"\n"]).await?) {
                    Ok(httparse::Status::Complete((_, 0))) => break,
                    Ok(httparse::Status::Complete((_, size))) => {
                        skip(&mut body, size.saturating_add(2)).await?
                    }
                    _ => return Err(io::Error::other("its body is malformed")),
                }
            }
            while !read_until(&mut body, &[b"\n"]).await?.trim_ascii().is_empty() {}
            Ok(())
        })
        .await
    }
}

async fn skip(stream: &mut (impl AsyncReadExt + Unpin), length: u64) -> io::Result<()> {
    let skipped = tokio::io::copy(&mut stream.take(length), &mut tokio::io::sink()).await?;
    if skipped == length { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

/// Reads one byte at a time, because the bytes after a head belong to the tunnel.
async fn read_until(stream: &mut (impl AsyncReadExt + Unpin), ends: &[&[u8]]) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    while !ends.iter().any(|end| text.ends_with(end)) {
        if text.len() == MAX_HEAD_BYTES {
            return Err(io::Error::other("the response is over 16 KiB"));
        }
        text.push(stream.read_u8().await?);
    }
    Ok(text)
}
