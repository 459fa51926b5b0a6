//! The policies that a pipeline can hold.

use crate::{Bulkhead, CircuitBreaker, RateLimiter, Retry, TimeLimiter};

/// Any one policy.
#[derive(Debug, Clone)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant is its type")]
pub enum Policy {
    Retry(Retry),
    CircuitBreaker(CircuitBreaker),
    RateLimiter(RateLimiter),
    TimeLimiter(TimeLimiter),
    Bulkhead(Bulkhead),
}
