//! Runs `legate admin`, and submits the admin page's forms as a browser would.

use reqwest::header::HeaderMap;
use reqwest::{Client, Method, RequestBuilder, Url};

use crate::{Process, Site};

/// A running `legate admin` process, and an HTTP client for its pages.
pub struct AdminPage {
    pub process: Process,
    /// The sign-in link that the command printed.
    pub link: Url,
    pub cookie: String,
    client: Client,
}

/// A response of the admin page, after any redirect has been followed.
#[derive(Debug)]
pub struct PageResponse {
    pub status: u16,
    pub headers: HeaderMap,
    pub html: String,
}

impl AdminPage {
    /// Starts the admin page without signing in.
    pub async fn start(command: &mut tokio::process::Command) -> Self {
        rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
        let process = Process::start(command.args(["admin", "--port", "0"]));
        let link = process.wait_for_log("/sign-in?token=").await.parse().unwrap();
        Self { process, link, cookie: String::new(), client: Client::builder().no_proxy().build().unwrap() }
    }

    pub async fn signed_in(site: &Site) -> Self {
        let mut page = Self::start(&mut site.command(&[])).await;
        page.sign_in().await;
        page
    }

    pub async fn sign_in(&mut self) -> PageResponse {
        let shown = PageResponse::of(self.anonymous_request(Method::GET, self.link.as_str())).await;
        if let Some(line) = shown.headers.get("set-cookie") {
            self.cookie = line.to_str().unwrap().split(';').next().unwrap().into();
        }
        shown
    }

    pub fn origin(&self) -> String {
        self.link.origin().ascii_serialization()
    }

    /// Builds a request that has no `Cookie` or `Origin` header.
    pub fn anonymous_request(&self, method: Method, route: &str) -> RequestBuilder {
        self.client.request(method, self.link.join(route).unwrap())
    }

    pub async fn get(&self, route: &str) -> PageResponse {
        PageResponse::of(self.anonymous_request(Method::GET, route).header("cookie", &self.cookie)).await
    }

    /// Submits the first form in `page` whose action is `route`. The fields in `typed` replace the form's own
    /// fields of the same names.
    pub async fn submit(&self, page: &PageResponse, route: &str, typed: &[(&str, &str)]) -> PageResponse {
        let mut fields = page.form(route);
        fields.retain(|(name, _)| typed.iter().all(|(other, _)| name != other));
        let body = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(fields)
            .extend_pairs(typed)
            .finish();
        PageResponse::of(
            self.anonymous_request(Method::POST, route)
                .header("cookie", &self.cookie)
                .header("origin", self.origin())
                .body(body),
        )
        .await
    }
}

impl PageResponse {
    pub async fn of(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Self { status, headers, html: String::from_utf8(response.bytes().await.unwrap().into()).unwrap() }
    }

    /// Returns the page's text without its tags, with single spaces between words.
    pub fn text(&self) -> String {
        let between_tags = self.html.split('<').filter_map(|piece| Some(piece.split_once('>')?.1));
        unescape(&between_tags.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" "))
    }

    #[track_caller]
    pub fn assert_shows(&self, wanted: &str) -> &Self {
        crate::assert_contains(&self.text(), wanted);
        self
    }

    /// Returns the target of the first link that has this text.
    #[track_caller]
    pub fn link(&self, text: &str) -> String {
        let (before, _) = self
            .html
            .split_once(&format!(">{text}</a>"))
            .unwrap_or_else(|| panic!("no link {text:?} in {}", self.text()));
        attribute(before.rsplit('<').next().unwrap(), "href").unwrap()
    }

    /// Returns the content of the `pre` element that has this id.
    pub fn preformatted(&self, id: &str) -> String {
        unescape(self.html.split_once(&format!("id=\"{id}\">\n")).unwrap().1.split_once("</pre>").unwrap().0)
    }

    #[track_caller]
    pub fn form(&self, route: &str) -> Vec<(String, String)> {
        let start = format!("method=\"post\" action=\"{route}\"");
        let (_, rest) =
            self.html.split_once(&start).unwrap_or_else(|| panic!("no form {route:?} in {}", self.text()));
        let controls = rest.split_once("</form>").unwrap().0.split('<').filter_map(|piece| {
            let (tag, after) = piece.split_once('>')?;
            let value = match tag.split(' ').next()? {
                "input" if tag.contains("\"checkbox\"") => tag.ends_with(" checked").then(|| "on".into())?,
                "input" => attribute(tag, "value")?,
                "textarea" => unescape(after),
                _ => return None,
            };
            Some((attribute(tag, "name")?, value))
        });
        controls.collect()
    }
}

fn attribute(tag: &str, name: &str) -> Option<String> {
    Some(unescape(tag.split_once(&format!(" {name}=\""))?.1.split('"').next()?))
}

fn unescape(html: &str) -> String {
    let entities =
        [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&#x27;", "'"), ("&#x2f;", "/"), ("&amp;", "&")];
    entities.iter().fold(html.into(), |text, (entity, character)| text.replace(entity, character))
}
