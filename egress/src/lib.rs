//! The only way out to a target (LEGATE-SEC-003).
//!
//! Jobs, checks, protocols, token requests, pairing and `legate doctor` all get their sockets here. Sending a
//! request takes three steps:
//!
//! 1. [`admit()`] checks a request against the allowlist, and returns a [`Route`].
//! 2. [`Egress::connect`] opens a [`Socket`] along that route. `connect.rs` is the one file that dials a target.
//! 3. [`Egress::recheck`] checks the route against the allowlist that is in force now, and returns [`Rechecked`].
//!    A socket carries a request only in exchange for that value.
//!
//! Only this crate can make those three values, so a request cannot skip a step. `legate-executor` does not
//! depend on `legate-dial`, and `clippy.toml` bans the `connect` functions of std and Tokio.
//!
//! ```no_run
//! # use legate_egress::*;
//! # async fn example(egress: &Egress, rules: legate_policy::NetworkRules<'_>, target: Target<'_>, tls: TlsOptions<'_>)
//! # -> Result<(), EgressError> {
//! let route = egress.admit(rules, target).await?;
//! let socket = egress.connect(&route, tls, &mut Timings::default()).await?;
//! let rechecked = egress.recheck(rules, &route, None, socket.hop())?;
//! let stream = socket.into_stream(rechecked);
//! # Ok(()) }
//! ```
//!
//! Each example below differs from that one in a single line, and does not compile.
//!
//! A route cannot be made without the allowlist:
//!
//! ```compile_fail,E0451
//! # use legate_egress::*;
//! # async fn example(egress: &Egress, rules: legate_policy::NetworkRules<'_>, target: Target<'_>, tls: TlsOptions<'_>)
//! # -> Result<(), EgressError> {
//! let route = Route { origin: target.request.origin.clone(), ..egress.admit(rules, target).await? };
//! let socket = egress.connect(&route, tls, &mut Timings::default()).await?;
//! let rechecked = egress.recheck(rules, &route, None, socket.hop())?;
//! let stream = socket.into_stream(rechecked);
//! # Ok(()) }
//! ```
//!
//! A socket cannot be opened without a route:
//!
//! ```compile_fail,E0308
//! # use legate_egress::*;
//! # async fn example(egress: &Egress, rules: legate_policy::NetworkRules<'_>, target: Target<'_>, tls: TlsOptions<'_>)
//! # -> Result<(), EgressError> {
//! let route = egress.admit(rules, target).await?;
//! let socket = egress.connect(&target, tls, &mut Timings::default()).await?;
//! let rechecked = egress.recheck(rules, &route, None, socket.hop())?;
//! let stream = socket.into_stream(rechecked);
//! # Ok(()) }
//! ```
//!
//! A socket cannot be used without the recheck:
//!
//! ```compile_fail,E0423
//! # use legate_egress::*;
//! # async fn example(egress: &Egress, rules: legate_policy::NetworkRules<'_>, target: Target<'_>, tls: TlsOptions<'_>)
//! # -> Result<(), EgressError> {
//! let route = egress.admit(rules, target).await?;
//! let socket = egress.connect(&route, tls, &mut Timings::default()).await?;
//! let rechecked = Rechecked(());
//! let stream = socket.into_stream(rechecked);
//! # Ok(()) }
//! ```

mod admit;
mod client_certificate;
mod connect;
mod error;
mod framing_check;
mod http_socket;
mod pool;
mod timings;

pub use admit::{Hop, Rechecked, Route, Target, admit, pin_of};
pub use client_certificate::ClientCertificate;
pub use connect::{Egress, Socket, TlsHandshake, TlsOptions, first_contact};
pub use error::{Denial, EgressError};
pub use framing_check::MalformedFraming;
pub use http_socket::{HttpSocket, NoResponse, RequestBody};
pub use legate_dial::{DialError, ServiceName, ServiceTicket, SessionError};
pub use pool::{ConnectionKey, Pool, PoolKey};
pub use timings::{Timings, timed};
