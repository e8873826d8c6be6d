//! The store for CyberArk's Central Credential Provider.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use legate_dial::Dialer;
use legate_policy::{CyberarkStore, Location, ServiceUrl};

use super::client::{Call, Client, Reply, form, with_retries};
use crate::timeout::OPERATION_TIMEOUT;
use crate::{Cause, Secret, StoreError};

/// With several servers, this leaves a job time for the next one.
const FAILOVER_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Cyberark {
    config: CyberarkStore,
    client: Client,
    /// The index of the server that responded last.
    preferred: AtomicUsize,
}

impl Cyberark {
    /// The field that a reference without `#` reads.
    pub(crate) const PASSWORD: &str = "Content";

    pub(crate) fn new(config: &CyberarkStore, dialer: &Dialer) -> Self {
        let client = Client::new(
            dialer.for_service(&config.ca_files, config.identity()).with_ca_setting(crate::CA_SETTING),
        );
        Self { config: config.clone(), client, preferred: AtomicUsize::new(0) }
    }

    /// Returns the account's properties as a JSON object.
    pub(crate) async fn read(&self, location: &Location) -> Result<Secret, StoreError> {
        let (safe, object) = location.path().split_once('/').unwrap_or_default();
        let query = form(&[
            ("AppID", self.config.app_id.as_bytes()),
            ("Safe", safe.as_bytes()),
            ("Object", object.as_bytes()),
            // During a change, the target may already refuse the old password. Sending it could lock the account.
            ("FailRequestOnPasswordChange", b"true"),
        ]);
        with_retries(|| self.read_from_any_server(&query)).await
    }

    pub(crate) fn services(&self) -> Vec<(String, &Dialer)> {
        self.config.address.iter().map(|address| (address.to_string(), &self.client.dialer)).collect()
    }

    async fn read_from_any_server(&self, query: &str) -> Result<Secret, StoreError> {
        let servers = &self.config.address;
        let mut outcome = Err(Cause::Unreachable.because("the store has no `address`"));
        let in_order = servers.iter().enumerate().cycle().skip(self.preferred.load(Ordering::Relaxed));
        for (index, server) in in_order.take(servers.len()) {
            outcome = self.read_from(server, query).await;
            let is_down = |error: &StoreError| {
                matches!(error.cause(), Cause::Unreachable | Cause::Stalled | Cause::Failed)
            };
            if !outcome.as_ref().is_err_and(is_down) {
                self.preferred.store(index, Ordering::Relaxed);
                break;
            }
        }
        outcome
    }

    async fn read_from(&self, server: &ServiceUrl, query: &str) -> Result<Secret, StoreError> {
        let service = if server.has_path() { "" } else { "/AIMWebService" };
        let url =
            format!("{}{service}/api/Accounts?{query}", server.as_str().trim_end_matches("/api/Accounts"));
        let timeout = if self.config.address.len() > 1 { FAILOVER_TIMEOUT } else { OPERATION_TIMEOUT };
        account(self.client.send(&Call::get(url).within(timeout)).await?)
    }
}

fn account(reply: Reply) -> Result<Secret, StoreError> {
    let changing =
        || Cause::Changing.because("CyberArk is changing this password; try again when the change has ended");
    let code = reply.error_code("/ErrorCode");
    Err(match (reply.status, code.as_deref()) {
        (200, _) if reply.field("PasswordChangeInProcess").is_ok_and(|flag| flag.expose().eq_ignore_ascii_case(b"true")) => {
            changing()
        }
        (200, _) => return reply.field(Cyberark::PASSWORD).map(|_| reply.body),
        (_, Some("APPAP282E")) => changing(),
        (_, Some("APPAP007E")) => Cause::Failed.because("the provider cannot reach CyberArk's vault (APPAP007E)"),
        (_, Some("APPAP004E")) => Cause::NotFound.because(
            "CyberArk has no such account, or the application or the provider is not a member of the safe (APPAP004E)",
        ),
        (401 | 403, Some(code)) => Cause::Denied.because(format!(
            "CyberArk refused the application ({code}); check `app_id`, and the application's certificate and allowed machines"
        )),
        (401 | 403, None) => Cause::Denied.because(
            "the web server refused the agent; check the client certificate, and that IIS asks for it in the first handshake",
        ),
        (_, Some(code)) => reply.error(&format!("CyberArk, with the code {code},")),
        (_, None) => reply.error("CyberArk"),
    })
}
