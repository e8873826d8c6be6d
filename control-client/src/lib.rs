//! The agent's end of the link: handshake, liveness and reconnect.
