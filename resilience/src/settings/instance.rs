//! The values in effect for one name, as the policies' typed configurations.

use std::time::Duration;

use super::entry::Values;
use super::exceptions::Exceptions;
use super::keys::{Key, PolicyKind};
use super::merge::{exponential_cap_key, wait_key};
use super::value::Value;
use crate::{
    Backoff, BulkheadConfig, CircuitBreakerConfig, CircuitState, FailureSet, Growth,
    RateLimiterConfig, RetryBudget, RetryConfig, SlidingWindowType, TimeLimiterConfig,
};

/// A thread pool's queue has no time limit in Java; here every wait has one.
const QUEUED_BULKHEAD_WAIT: Duration = Duration::from_secs(60);

/// What a file says about watching one instance.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Monitoring {
    /// `eventConsumerBufferSize`; 0 for a rate limiter without `subscribeForEvents`.
    pub event_buffer_size: usize,
    /// `registerHealthIndicator`.
    pub health_indicator: bool,
    /// `allowHealthIndicatorToFail`.
    pub health_may_fail: bool,
}

/// One policy's values for one name. A key that is not in `values` has its default.
#[derive(Clone, Copy)]
pub(crate) struct Instance<'s> {
    pub(super) kind: PolicyKind,
    pub(super) values: Option<&'s Values>,
    pub(super) exceptions: &'s Exceptions,
    /// Then GMAP's own keys do nothing.
    pub(super) like_java: bool,
}

impl Instance<'_> {
    pub(super) fn is_set(&self, key: &str) -> bool {
        self.values.is_some_and(|values| values.contains_key(key))
    }

    pub(super) fn value(&self, key: &str) -> Value {
        match self.values.and_then(|values| values.get(key)) {
            Some(written) => written.value.clone(),
            None => self.kind.key(key).map_or(Value::Unset, Key::default),
        }
    }

    pub(super) fn whole(&self, key: &str) -> u32 {
        if let Value::Whole(number) = self.value(key) {
            number
        } else {
            0
        }
    }

    pub(super) fn number(&self, key: &str) -> f64 {
        if let Value::Number(number) = self.value(key) {
            number
        } else {
            0.0
        }
    }

    pub(super) fn time(&self, key: &str) -> Duration {
        if let Value::Time(duration) = self.value(key) {
            duration
        } else {
            Duration::ZERO
        }
    }

    pub(super) fn flag(&self, key: &str) -> bool {
        self.value(key) == Value::Flag(true)
    }

    fn state(&self, key: &str) -> CircuitState {
        let name = self.value(key).to_string();
        CircuitState::ALL
            .iter()
            .copied()
            .find(|state| state.to_string() == name)
            .unwrap_or(CircuitState::Closed)
    }

    /// A list and its predicate, joined by OR; `None` if neither names anything.
    fn kinds(&self, keys: &[&str]) -> Option<FailureSet> {
        let classes: Vec<String> = keys
            .iter()
            .flat_map(|key| self.value(key).classes())
            .collect();
        if classes.is_empty() {
            return None;
        }
        let mut kinds = FailureSet::none();
        for class in &classes {
            if let Some(set) = self.exceptions.kinds(class) {
                kinds.add(&set);
            }
        }
        Some(kinds)
    }

    fn backoff(&self) -> Backoff {
        let cap = [exponential_cap_key(self.kind), "linearMaxWaitDuration"]
            .into_iter()
            .find(|key| self.is_set(key));
        let growth = if self.flag("enableExponentialBackoff") {
            Growth::Exponential(self.number("exponentialBackoffMultiplier"))
        } else if self.flag("enableLinearBackoff") && !self.like_java {
            Growth::Linear
        } else {
            Growth::Fixed
        };
        Backoff {
            wait: self.time(wait_key(self.kind)),
            growth,
            jitter: self
                .flag("enableRandomizedWait")
                .then(|| self.number("randomizedWaitFactor")),
            max_wait: cap.map(|key| self.time(key)),
        }
    }

    pub(crate) fn circuit_breaker(&self) -> CircuitBreakerConfig {
        let by_time = self.value("slidingWindowType").to_string() == "TIME_BASED";
        let half_open_limit = self.time("maxWaitDurationInHalfOpenState");
        CircuitBreakerConfig {
            failure_rate_threshold: self.number("failureRateThreshold") as f32,
            slow_call_rate_threshold: self.number("slowCallRateThreshold") as f32,
            slow_call_duration_threshold: self.time("slowCallDurationThreshold"),
            sliding_window_type: if by_time {
                SlidingWindowType::TimeBased
            } else {
                SlidingWindowType::CountBased
            },
            sliding_window_size: self.whole("slidingWindowSize"),
            minimum_number_of_calls: self.whole("minimumNumberOfCalls"),
            permitted_number_of_calls_in_half_open_state: self
                .whole("permittedNumberOfCallsInHalfOpenState"),
            wait_in_open_state: self.backoff(),
            automatic_transition_from_open_to_half_open: self
                .flag("automaticTransitionFromOpenToHalfOpenEnabled"),
            max_wait_duration_in_half_open_state: (half_open_limit.as_millis() >= 1)
                .then_some(half_open_limit),
            transition_to_state_after_wait_duration: self
                .state("transitionToStateAfterWaitDuration"),
            initial_state: self.state("initialState"),
            record: self
                .kinds(&["recordExceptions", "recordFailurePredicate"])
                .unwrap_or_else(FailureSet::all),
            ignore: self
                .kinds(&["ignoreExceptions", "ignoreExceptionPredicate"])
                .unwrap_or_default(),
            like_java: self.like_java,
            honor_retry_after: self.flag("honorRetryAfter") && !self.like_java,
            max_retry_after: self.time("maxRetryAfter"),
        }
    }

    pub(crate) fn retry(&self) -> RetryConfig {
        let budget = || {
            RetryBudget::new(
                self.number("retryBudgetPercent"),
                self.whole("retryBudgetReserve"),
            )
        };
        RetryConfig {
            max_attempts: self.whole("maxAttempts"),
            backoff: self.backoff(),
            retry_on: self
                .kinds(&["retryExceptions", "retryExceptionPredicate"])
                .unwrap_or_else(FailureSet::all),
            ignore: self.kinds(&["ignoreExceptions"]).unwrap_or_default(),
            fail_after_max_attempts: self.flag("failAfterMaxAttempts"),
            like_java: self.like_java,
            honor_retry_after: self.flag("honorRetryAfter") && !self.like_java,
            max_retry_after: self.time("maxRetryAfter"),
            budget: (self.is_set("retryBudgetPercent") && !self.like_java).then(budget),
        }
    }

    pub(crate) fn rate_limiter(&self) -> RateLimiterConfig {
        RateLimiterConfig {
            limit_for_period: self.whole("limitForPeriod"),
            limit_refresh_period: self.time("limitRefreshPeriod"),
            timeout_duration: self.time("timeoutDuration"),
            like_java: self.like_java,
        }
    }

    pub(crate) fn time_limiter(&self) -> TimeLimiterConfig {
        TimeLimiterConfig {
            timeout_duration: self.time("timeoutDuration"),
        }
    }

    pub(crate) fn bulkhead(&self) -> BulkheadConfig {
        if self.kind == PolicyKind::ThreadPoolBulkhead {
            return BulkheadConfig {
                max_concurrent_calls: self
                    .whole("maxThreadPoolSize")
                    .max(self.whole("coreThreadPoolSize")),
                max_wait_duration: QUEUED_BULKHEAD_WAIT,
                queue_capacity: self.whole("queueCapacity"),
            };
        }
        BulkheadConfig {
            max_concurrent_calls: self.whole("maxConcurrentCalls"),
            max_wait_duration: self.time("maxWaitDuration"),
            ..BulkheadConfig::default()
        }
    }

    pub(crate) fn monitoring(&self) -> Monitoring {
        let is_silent = self.kind == PolicyKind::RateLimiter && !self.flag("subscribeForEvents");
        Monitoring {
            event_buffer_size: if is_silent {
                0
            } else {
                self.whole("eventConsumerBufferSize") as usize
            },
            health_indicator: self.flag("registerHealthIndicator"),
            health_may_fail: self.flag("allowHealthIndicatorToFail"),
        }
    }
}
