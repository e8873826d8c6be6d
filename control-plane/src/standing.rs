//! What commands change under a running server: the signing keys, and which logins are revoked.

use std::collections::HashSet;
use std::path::Path;

use legate_protocol::{PublicKey, SigningKey};
use tokio::sync::watch;

use crate::signing_keys::SigningKeys;
use crate::store::{Database, LoginId};
use crate::{Error, Plane, limits};

pub(crate) struct Standing {
    /// Oldest first.
    keys: Vec<SigningKey>,
    revoked: HashSet<LoginId>,
}

impl Standing {
    pub(crate) fn read(dir: &Path, database: &mut Database) -> Result<Self, Error> {
        let revoked = database.read(|tables| tables.revoked_logins())?;
        Ok(Self { keys: SigningKeys::read(dir)?.signers(), revoked })
    }

    /// The newest key that an agent trusts.
    pub(crate) fn key_among(&self, trusted: &[PublicKey]) -> Option<SigningKey> {
        self.keys.iter().rfind(|key| trusted.contains(&key.public())).cloned()
    }

    pub(crate) fn is_revoked(&self, login: LoginId) -> bool {
        self.revoked.contains(&login)
    }
}

/// Keeps `standing` up with the directory, and the database up with the server.
pub(crate) async fn keep_up(dir: &Path, plane: &Plane, standing: &watch::Sender<Standing>) {
    let mut reported = Vec::new();
    loop {
        tokio::time::sleep(limits::UPKEEP_INTERVAL).await;
        // Each on its own, so that a damaged key file holds no revocation up.
        let outcomes = [
            follow_revocations(plane, standing).await,
            follow_keys(dir, standing).await,
            plane.save_trusted_keys().await,
            plane.ledger().catch_up().await,
        ];
        let failures: Vec<_> =
            outcomes.iter().filter_map(|outcome| Some(outcome.as_ref().err()?.to_string())).collect();
        for failure in failures.iter().filter(|failure| !reported.contains(*failure)) {
            tracing::error!(error = ?failure, "cannot keep up with the directory");
        }
        reported = failures;
    }
}

async fn follow_revocations(plane: &Plane, standing: &watch::Sender<Standing>) -> Result<(), Error> {
    let revoked = plane.reader().with(|database| database.read(|tables| tables.revoked_logins())).await?;
    if standing.borrow().revoked != revoked {
        standing.send_modify(|standing| standing.revoked = revoked);
    }
    Ok(())
}

async fn follow_keys(dir: &Path, standing: &watch::Sender<Standing>) -> Result<(), Error> {
    let dir = dir.to_owned();
    let Ok(read) = tokio::task::spawn_blocking(move || SigningKeys::read(&dir)).await else { return Ok(()) };
    let keys = read?;
    if !standing.borrow().keys.iter().map(SigningKey::public).eq(keys.public()) {
        tracing::info!(count = keys.public().len(), "the signing keys have changed");
        standing.send_modify(|standing| standing.keys = keys.signers());
    }
    Ok(())
}
