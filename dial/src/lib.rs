//! Every outbound socket of the agent is made here: DNS, TCP, trust roots and TLS.

mod dialer;
mod error;
mod service;
mod stream;
mod tcp;
mod tls;

pub use dialer::Dialer;
pub use error::DialError;
pub use service::{ServiceClient, ServiceError};
pub use stream::Stream;
pub use tcp::{connect, resolve};
pub use tls::{TlsClient, Trust, TrustError};
