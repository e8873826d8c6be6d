//! `legate admin`, and a client that fills in its forms as a browser would.

use reqwest::header::HeaderMap;
use reqwest::{Client, Method, RequestBuilder, Url};

use crate::{Process, Site};

pub struct AdminPage {
    pub process: Process,
    /// The link that it printed.
    pub link: Url,
    pub cookie: String,
    client: Client,
}

/// An answer, after any redirect.
#[derive(Debug)]
pub struct Shown {
    pub status: u16,
    pub headers: HeaderMap,
    pub html: String,
}

impl AdminPage {
    /// Nobody has signed in yet.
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

    pub async fn sign_in(&mut self) -> Shown {
        let shown = Shown::of(self.bare(Method::GET, self.link.as_str())).await;
        if let Some(line) = shown.headers.get("set-cookie") {
            self.cookie = line.to_str().unwrap().split(';').next().unwrap().into();
        }
        shown
    }

    pub fn origin(&self) -> String {
        self.link.origin().ascii_serialization()
    }

    /// With no cookie and no origin.
    pub fn bare(&self, method: Method, route: &str) -> RequestBuilder {
        self.client.request(method, self.link.join(route).unwrap())
    }

    pub async fn get(&self, route: &str) -> Shown {
        Shown::of(self.bare(Method::GET, route).header("cookie", &self.cookie)).await
    }

    /// Sends the first form of `page` that goes to `route`, with `typed` in place of its own fields of those names.
    pub async fn submit(&self, page: &Shown, route: &str, typed: &[(&str, &str)]) -> Shown {
        let mut fields = page.form(route);
        fields.retain(|(name, _)| typed.iter().all(|(other, _)| name != other));
        let body = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(fields)
            .extend_pairs(typed)
            .finish();
        Shown::of(
            self.bare(Method::POST, route)
                .header("cookie", &self.cookie)
                .header("origin", self.origin())
                .body(body),
        )
        .await
    }
}

impl Shown {
    pub async fn of(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Self { status, headers, html: String::from_utf8(response.bytes().await.unwrap().into()).unwrap() }
    }

    /// What a person reads, with single spaces.
    pub fn text(&self) -> String {
        let between_tags = self.html.split('<').filter_map(|piece| Some(piece.split_once('>')?.1));
        unescape(&between_tags.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" "))
    }

    #[track_caller]
    pub fn says(&self, wanted: &str) -> &Self {
        crate::assert_contains(&self.text(), wanted);
        self
    }

    /// Where the first link with this text leads.
    #[track_caller]
    pub fn link(&self, text: &str) -> String {
        let (before, _) = self
            .html
            .split_once(&format!(">{text}</a>"))
            .unwrap_or_else(|| panic!("no link {text:?} in {}", self.text()));
        attribute(before.rsplit('<').next().unwrap(), "href").unwrap()
    }

    /// The content of the `pre` with this id.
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
