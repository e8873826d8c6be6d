//! Network rules, and the verdict for a URL, a method and its addresses. This crate does no I/O.
//!
//! A job's URL is parsed into a [`RequestUrl`]. The admin's rules are indexed in an [`Allowlist`].
//! [`Allowlist::admit`] checks the resolved addresses, and returns the [`Admitted`] addresses that the agent
//! may connect to.
//!
//! ```
//! use legate_allowlist::{AllowRule, Allowlist, Method, Request, RuleSpec};
//!
//! let rule = AllowRule::new(RuleSpec {
//!     name: "monitoring".into(),
//!     hosts: Some(vec!["*.corp.example".parse()?]),
//!     networks: Some(vec!["10.20.0.0/16".parse()?]),
//!     ..RuleSpec::default()
//! })?;
//! let allowlist = Allowlist::new(vec![rule], vec![]);
//!
//! let origin = "https://grafana.corp.example".parse()?;
//! let request = Request { origin: &origin, method: Some(Method::Get), path: None };
//! assert!(allowlist.verdict(request, Some("10.20.0.7".parse()?)).is_allowed());
//! assert!(!allowlist.verdict(request, Some("10.21.0.7".parse()?)).is_allowed());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod address;
mod allowlist;
mod error;
mod escapes;
mod host;
mod host_pattern;
mod index;
mod method;
mod nearest;
mod network;
mod origin;
mod origin_rules;
mod path;
mod path_pattern;
mod port;
mod prepared;
mod query;
mod request;
mod review;
mod rule;
mod verdict;

pub use address::AddressClass;
pub use allowlist::{Admitted, Allowlist};
pub use error::{ParseError, UrlError};
pub use host::{Host, HostName};
pub use host_pattern::HostPattern;
pub use method::Method;
pub use nearest::{Miss, Nearest};
pub use network::Network;
pub use origin::{Origin, Scheme};
pub use origin_rules::ApplicableRule;
pub use path::Path;
pub use path_pattern::PathPattern;
pub use port::PortRange;
pub use prepared::PreparedVerdict;
pub use query::{Query, QueryKey};
pub use request::{Request, RequestUrl};
pub use review::Finding;
pub use rule::{AllowRule, DenyRule, RuleError, RuleSpec};
pub use verdict::Verdict;
