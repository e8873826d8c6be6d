//! The JWTs that have opened a link, so that none opens another, after a restart too (LEGATE-SEC-016).

use super::{Fault, LoginId, Owned};
use crate::limits;

/// What became of an attempt to spend a JWT.
pub(crate) enum Spending {
    Spent,
    /// It was shown before.
    Repeated,
    /// Its login has opened too many links of late.
    TooMany,
}

impl Owned<'_> {
    pub(crate) fn spend_jwt(&self, login: LoginId, id: &str) -> Result<Spending, Fault> {
        let now = self.clock.seconds();
        let since = now.saturating_sub_unsigned(limits::RECENT_LOGIN_TIME.as_secs());
        let count = "SELECT count(*) FROM spent_jwts WHERE account = ?1 AND login = ?2 AND steady_at > ?3";
        let recent = self.query(count, &[&login, &since], |row| Ok(row.get::<_, usize>(0)?))?;
        if recent.into_iter().sum::<usize>() >= limits::RECENT_LOGINS {
            return Ok(Spending::TooMany);
        }
        let insert = "INSERT INTO spent_jwts VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING RETURNING 1";
        Ok(if self.run(insert, &[&login, &id, &now])? { Spending::Spent } else { Spending::Repeated })
    }
}
