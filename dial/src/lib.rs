//! Outbound sockets: DNS, trust roots and TLS.
