//! What a breaker reports.

use std::time::Duration;

use super::CircuitState;

/// Something that a breaker did. While disabled or forced open it reports only transitions and resets.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the variants' docs cover their fields")]
pub enum CircuitBreakerEvent {
    /// A call counted as a success.
    #[non_exhaustive]
    Success { duration: Duration },
    /// A call counted as a failure; `error` is `kind: message`.
    #[non_exhaustive]
    Error { duration: Duration, error: String },
    /// A call ended in an error that is on the ignore list.
    #[non_exhaustive]
    IgnoredError { duration: Duration, error: String },
    /// A call was refused.
    NotPermitted,
    /// The state changed.
    #[non_exhaustive]
    StateTransition {
        from: CircuitState,
        to: CircuitState,
    },
    /// The breaker was reset.
    Reset,
    /// The percentage of failures reached its threshold.
    #[non_exhaustive]
    FailureRateExceeded { rate: f32 },
    /// The percentage of slow calls reached its threshold.
    #[non_exhaustive]
    SlowCallRateExceeded { rate: f32 },
}

/// A breaker at one moment.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct CircuitBreakerMetrics {
    /// The state.
    pub state: CircuitState,
    /// The percentage of failures in the window, once it holds the minimum of calls.
    pub failure_rate: Option<f32>,
    /// The percentage of slow calls, likewise.
    pub slow_call_rate: Option<f32>,
    /// Results in the window.
    pub buffered_calls: u64,
    /// Failures among them.
    pub failed_calls: u64,
    /// Slow calls among them.
    pub slow_calls: u64,
    /// Calls that were both.
    pub slow_failed_calls: u64,
    /// Refusals since the window was made.
    pub not_permitted_calls: u64,
    /// What is left of the wait, while open.
    pub open_for: Option<Duration>,
    /// Time since the breaker last opened.
    pub since_last_opening: Option<Duration>,
    /// Successes since the breaker was made. Totals stand still while it is disabled or forced open.
    pub successful: CallTotals,
    /// Failures, likewise.
    pub failed: CallTotals,
    /// Ignored errors, likewise.
    pub ignored: CallTotals,
    /// Refusals, likewise.
    pub not_permitted_total: u64,
}

/// The number and duration of calls with one outcome.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallTotals {
    /// How many.
    pub count: u64,
    /// Their durations added up.
    pub total_time: Duration,
    /// The longest of the last 1,024 to 2,048.
    pub max_time: Duration,
}

/// Keeps [`CallTotals`], letting an old maximum go.
#[derive(Debug, Default)]
pub(super) struct Tally {
    current: CallTotals,
    previous_max: Duration,
}

impl Tally {
    #[inline]
    pub(super) fn add(&mut self, duration: Duration) {
        if self.current.count.is_multiple_of(1024) {
            self.previous_max = std::mem::take(&mut self.current.max_time);
        }
        self.current.count += 1;
        self.current.total_time = self.current.total_time.saturating_add(duration);
        self.current.max_time = self.current.max_time.max(duration);
    }

    pub(super) fn totals(&self) -> CallTotals {
        CallTotals {
            max_time: self.current.max_time.max(self.previous_max),
            ..self.current
        }
    }
}
