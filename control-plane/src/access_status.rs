//! The signing keys and the revoked logins. Commands can change both while the server runs, so it polls them.

use std::collections::HashSet;
use std::path::Path;

use legate_protocol::{PublicKey, SigningKey};
use tokio::sync::watch;

use crate::error::Error;
use crate::limits;
use crate::plane::Plane;
use crate::signing_keys::SigningKeys;
use crate::store::{Database, LoginId};

pub(crate) struct AccessStatus {
    /// The signing keys, oldest first.
    keys: Vec<SigningKey>,
    revoked: HashSet<LoginId>,
}

impl AccessStatus {
    pub(crate) fn read(dir: &Path, database: &mut Database) -> Result<Self, Error> {
        let revoked = database.read(|tables| tables.revoked_logins())?;
        Ok(Self { keys: SigningKeys::read(dir)?.signers(), revoked })
    }

    /// Returns the newest signing key that is in `trusted`.
    pub(crate) fn key_among(&self, trusted: &[PublicKey]) -> Option<SigningKey> {
        self.keys.iter().rfind(|key| trusted.contains(&key.public())).cloned()
    }

    pub(crate) fn is_revoked(&self, login: LoginId) -> bool {
        self.revoked.contains(&login)
    }
}

/// Refreshes `status` from the directory every second, and saves the server's pending changes to the
/// database.
pub(crate) async fn keep_refreshing(dir: &Path, plane: &Plane, status: &watch::Sender<AccessStatus>) {
    let mut reported = Vec::new();
    loop {
        tokio::time::sleep(limits::REFRESH_INTERVAL).await;
        // Each step runs even if another fails, so that a damaged key file cannot delay a revocation.
        let outcomes = [
            refresh_revocations(plane, status).await,
            refresh_keys(dir, status).await,
            plane.save_trusted_keys().await,
            plane.dispatch_log().flush_and_prune().await,
        ];
        let failures: Vec<_> =
            outcomes.iter().filter_map(|outcome| Some(outcome.as_ref().err()?.to_string())).collect();
        for failure in failures.iter().filter(|failure| !reported.contains(*failure)) {
            tracing::error!(error = ?failure, "cannot refresh the keys and revocations, or save pending changes");
        }
        reported = failures;
    }
}

async fn refresh_revocations(plane: &Plane, status: &watch::Sender<AccessStatus>) -> Result<(), Error> {
    let revoked = plane.reader().with(|database| database.read(|tables| tables.revoked_logins())).await?;
    if status.borrow().revoked != revoked {
        status.send_modify(|status| status.revoked = revoked);
    }
    Ok(())
}

async fn refresh_keys(dir: &Path, status: &watch::Sender<AccessStatus>) -> Result<(), Error> {
    let dir = dir.to_owned();
    let Ok(read) = tokio::task::spawn_blocking(move || SigningKeys::read(&dir)).await else { return Ok(()) };
    let keys = read?;
    if !status.borrow().keys.iter().map(SigningKey::public).eq(keys.public()) {
        tracing::info!(count = keys.public().len(), "the signing keys have changed");
        status.send_modify(|status| status.keys = keys.signers());
    }
    Ok(())
}
