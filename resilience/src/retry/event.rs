//! What a retry reports.

use std::time::Duration;

/// Something that a retry did. `attempts` counts the failed ones so far; `error` is the last one's.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the enum's docs cover the fields")]
pub enum RetryEvent {
    /// An attempt failed, and another follows after `wait`.
    #[non_exhaustive]
    Retry {
        attempts: u32,
        wait: Duration,
        error: String,
    },
    /// A call succeeded after at least one retry.
    #[non_exhaustive]
    Success { attempts: u32, error: String },
    /// The call was given up: attempts, budget or time ran out.
    #[non_exhaustive]
    Error { attempts: u32, error: String },
    /// The error is not one that is retried.
    #[non_exhaustive]
    IgnoredError { error: String },
}

/// Calls since the retry was made, each counted once.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RetryMetrics {
    /// Succeeded at the first attempt.
    pub successful_without_retry: u64,
    /// Succeeded at a later one.
    pub successful_with_retry: u64,
    /// Ended in an error that is not retried.
    pub failed_without_retry: u64,
    /// Given up.
    pub failed_with_retry: u64,
    /// Of those given up, the ones that the budget stopped.
    pub budget_exhausted: u64,
}
