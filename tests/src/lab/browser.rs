//! A real browser, for tests of the admin page.

use fantoccini::elements::Element;
use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{free_port, tool, wait_for_port};
use crate::{Process, until};

/// Headless Chromium, controlled through WebDriver.
pub struct Browser {
    pub client: Client,
    driver: Process,
    _home: TempDir,
}

impl Browser {
    pub async fn start(is_dark: bool) -> Self {
        let (port, home) = (free_port(), TempDir::new().unwrap());
        let mut command = tool("chromedriver");
        command
            .arg(format!("--port={port}"))
            .env("HOME", home.path())
            .env("TMPDIR", home.path())
            .process_group(0);
        let driver = Process::start(&mut command);
        wait_for_port(port).await;
        // The lab runs as root, or as a user mapped to root, and Chromium's sandbox refuses that.
        let mut flags = vec![
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--hide-scrollbars",
        ];
        flags.extend([
            "--disable-background-networking",
            "--disable-component-update",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ]);
        flags.extend(["--window-size=1280,900"].into_iter().chain(is_dark.then_some("--force-dark-mode")));
        let capabilities =
            [("goog:chromeOptions".to_owned(), json!({ "args": flags }))].into_iter().collect();
        let client = ClientBuilder::new(HttpConnector::new())
            .capabilities(capabilities)
            .connect(&format!("http://127.0.0.1:{port}"))
            .await;
        Self { client: client.unwrap(), driver, _home: home }
    }

    pub async fn find(&self, xpath: &str) -> Element {
        until(xpath, async || {
            let element = self.client.find(Locator::XPath(xpath)).await.ok()?;
            self.loaded_text().await.map(|_| element)
        })
        .await
    }

    /// Returns the page's text once the page has fully loaded. The driver does not wait for a page that
    /// another page navigated to, and such a page has its text before its styles.
    async fn loaded_text(&self) -> Option<String> {
        let script = "return document.readyState === 'complete' ? document.body.innerText : null";
        self.client.execute(script, vec![]).await.ok()?.as_str().map(str::to_owned)
    }

    /// Clicks the first link or button with this label. It retries, because a live update may replace the
    /// element.
    pub async fn click(&self, label: &str) {
        let xpath = format!("//*[self::a or self::button][normalize-space(text()[1]) = '{label}']");
        until(&xpath, async || self.find(&xpath).await.click().await.ok()).await;
    }

    /// Waits until the page shows `wanted`.
    pub async fn wait_for_text(&self, wanted: &str) {
        until(wanted, async || self.loaded_text().await?.contains(wanted).then_some(())).await;
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.client.execute(&format!("return {expression}"), vec![]).await.unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // The driver leads its own process group, which includes the browser's processes.
        kill_process_group(Pid::from_raw(self.driver.id() as i32).unwrap(), Signal::KILL).ok();
    }
}
