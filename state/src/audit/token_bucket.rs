//! A token bucket that limits the bytes of the audit lines that the platform can cause at will.

use std::time::Instant;

#[derive(Debug)]
pub(super) struct TokenBucket {
    burst: f64,
    per_second: f64,
    left: f64,
    refilled_at: Instant,
}

impl TokenBucket {
    pub(super) fn new(burst: u32, per_second: u32) -> Self {
        Self {
            burst: burst.into(),
            per_second: per_second.into(),
            left: burst.into(),
            refilled_at: Instant::now(),
        }
    }

    pub(super) fn has_tokens(&mut self) -> bool {
        let passed = std::mem::replace(&mut self.refilled_at, Instant::now()).elapsed();
        self.left = (self.left + passed.as_secs_f64() * self.per_second).min(self.burst);
        self.left > 0.0
    }

    pub(super) fn spend(&mut self, bytes: usize) {
        self.left -= bytes as f64;
    }
}
