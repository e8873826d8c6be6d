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
    port: u16,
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
        Self { client: client.unwrap(), driver, port, _home: home }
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
        let deadline = std::time::Instant::now() + crate::WAIT_TIMEOUT / 2;
        until(wanted, async || {
            let text = self.text().await;
            assert!(
                text.contains(wanted) || std::time::Instant::now() < deadline,
                "{wanted:?} is not in: {text}"
            );
            text.contains(wanted).then_some(())
        })
        .await;
    }

    /// Returns the text of the page, with single spaces between words.
    pub async fn text(&self) -> String {
        Vec::from_iter(until("a page", async || self.loaded_text().await).await.split_whitespace()).join(" ")
    }

    /// Replaces the text of the field `name`.
    pub async fn fill(&self, name: &str, text: &str) {
        let field = self.control(name).await;
        field.clear().await.unwrap();
        field.send_keys(text).await.unwrap();
    }

    pub async fn value(&self, name: &str) -> String {
        self.control(name).await.prop("value").await.unwrap().unwrap()
    }

    pub async fn choose(&self, name: &str, value: &str) {
        self.control(name)
            .await
            .find(Locator::XPath(&format!("option[@value='{value}' or .='{value}']")))
            .await
            .unwrap()
            .click()
            .await
            .unwrap();
    }

    pub async fn tick(&self, name: &str) {
        self.control(name).await.click().await.unwrap();
    }

    pub async fn attach(&self, file: &std::path::Path) {
        self.control("file").await.send_keys(file.to_str().unwrap()).await.unwrap();
    }

    /// Finds the visible control `name`, and unfolds the part of the form that it is in.
    async fn control(&self, name: &str) -> Element {
        let control = self.find(&format!("//*[@name='{name}' and not(@type='hidden')]")).await;
        let unfold = "arguments[0].closest('details')?.toggleAttribute('open', true)";
        self.client.execute(unfold, vec![json!(control)]).await.unwrap();
        control
    }

    /// Returns the file behind the link with this label.
    pub async fn download(&self, label: &str) -> String {
        let link = self.find(&format!("//a[normalize-space() = '{label}']")).await;
        let script = "fetch(arguments[0].href).then(response => response.text()).then(arguments[1])";
        self.client.execute_async(script, vec![json!(link)]).await.unwrap().as_str().unwrap().into()
    }

    /// Sets the size of the page. A window cannot be made as narrow as a phone, so this uses Chromium's emulation.
    pub async fn resize(&self, width: u64, height: u64) {
        let session = self.client.session_id().await.unwrap().unwrap();
        let metrics = json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        let request = reqwest::Client::builder()
            .no_proxy()
            .build()
            .unwrap()
            .post(format!("http://127.0.0.1:{}/session/{session}/goog/cdp/execute", self.port));
        request
            .json(&json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": metrics }))
            .send()
            .await
            .unwrap()
            .error_for_status()
            .unwrap();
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
