//! The admin page in Chromium (LEGATE-SEC-021).

mod audit;
mod bulk;
mod connections;
mod decisions;
mod edits;
mod latency;
mod statements;
mod tour;

use legate_tests::lab::Browser;
use legate_tests::{AdminPage, Site};

/// A browser that is signed in to the admin page.
struct Admin {
    page: AdminPage,
    browser: Browser,
}

impl std::ops::Deref for Admin {
    type Target = Browser;

    fn deref(&self) -> &Browser {
        &self.browser
    }
}

impl Admin {
    async fn of(site: &Site) -> Self {
        Self::sign_in(AdminPage::start(&mut site.command(&[])).await).await
    }

    async fn sign_in(page: AdminPage) -> Self {
        let browser = Browser::start(false).await;
        browser.client.goto(page.link.as_str()).await.unwrap();
        browser.wait_for_text("Needs attention").await;
        Self { page, browser }
    }

    async fn open(&self, route: &str) {
        self.client.goto(self.page.link.join(route).unwrap().as_str()).await.unwrap();
    }

    /// Clicks `label`, and waits for a page that shows `wanted`. That page must not send the admin to a command line.
    async fn step(&self, label: &str, wanted: &str) -> String {
        self.evaluate("window.isOld = true").await;
        self.click(label).await;
        legate_tests::until("the next page", async || {
            self.client.execute("return window.isOld", vec![]).await.ok()?.is_null().then_some(())
        })
        .await;
        self.wait_for_text(wanted).await;
        let text = self.text().await;
        for foreign in [
            "`",
            "legate connections",
            "legate allowlist",
            "legate devices",
            "legate resume",
            "legate confirms",
            "give --",
        ] {
            assert!(!text.contains(foreign), "{foreign} is in {text}");
        }
        text
    }
}
