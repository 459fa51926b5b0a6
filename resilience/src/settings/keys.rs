//! The keys of each `resilience4j` section, with their ranges and defaults.

use std::fmt;
use std::time::Duration;

use super::value::{Type, Value};
use crate::bulkhead::MAX_CONCURRENT_CALLS;
use crate::circuit_breaker::MAX_WINDOW;

/// The sections under `resilience4j`, in Spring's default nesting order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant is its section")]
pub enum PolicyKind {
    Retry,
    CircuitBreaker,
    RateLimiter,
    TimeLimiter,
    Bulkhead,
    ThreadPoolBulkhead,
}

/// The section's name, such as `circuitbreaker`.
impl fmt::Display for PolicyKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.section())
    }
}

impl PolicyKind {
    pub(crate) const ALL: [Self; 6] = [
        Self::Retry,
        Self::CircuitBreaker,
        Self::RateLimiter,
        Self::TimeLimiter,
        Self::Bulkhead,
        Self::ThreadPoolBulkhead,
    ];

    pub(super) fn section(self) -> &'static str {
        match self {
            Self::Retry => "retry",
            Self::CircuitBreaker => "circuitbreaker",
            Self::RateLimiter => "ratelimiter",
            Self::TimeLimiter => "timelimiter",
            Self::Bulkhead => "bulkhead",
            Self::ThreadPoolBulkhead => "thread-pool-bulkhead",
        }
    }

    /// The older name of `instances`.
    pub(super) fn instances_alias(self) -> Option<&'static str> {
        match self {
            Self::RateLimiter => Some("limiters"),
            Self::TimeLimiter => None,
            _ => Some("backends"),
        }
    }

    /// The key that places it in the nesting, and that key's default.
    pub(super) fn aspect_order(self) -> Option<(&'static str, i64)> {
        let (key, below_max) = match self {
            Self::Retry => ("retryAspectOrder", 5),
            Self::CircuitBreaker => ("circuitBreakerAspectOrder", 4),
            Self::RateLimiter => ("rateLimiterAspectOrder", 3),
            Self::TimeLimiter => ("timeLimiterAspectOrder", 2),
            Self::Bulkhead => ("bulkheadAspectOrder", 1),
            Self::ThreadPoolBulkhead => return None,
        };
        Some((key, i64::from(i32::MAX) - below_max))
    }

    pub(super) fn keys(self) -> impl Iterator<Item = &'static Key> {
        let own = match self {
            Self::Retry => RETRY,
            Self::CircuitBreaker => CIRCUIT_BREAKER,
            Self::RateLimiter => RATE_LIMITER,
            Self::TimeLimiter => TIME_LIMITER,
            Self::Bulkhead => BULKHEAD,
            Self::ThreadPoolBulkhead => THREAD_POOL_BULKHEAD,
        };
        own.iter().chain([&EVENT_BUFFER])
    }

    pub(super) fn key(self, name: &str) -> Option<&'static Key> {
        self.keys().find(|key| key.name == name)
    }
}

#[derive(Debug)]
pub(super) struct Key {
    pub(super) name: &'static str,
    pub(super) value_type: Type,
    /// As it would be written; empty for none.
    default: &'static str,
}

impl Key {
    pub(super) fn default(&self) -> Value {
        let processors =
            || std::thread::available_parallelism().map_or(1, |count| count.get() as u32);
        match (self.value_type, self.default) {
            (Type::Classes, _) => Value::Classes(Vec::new()),
            (_, "") => Value::Unset,
            (_, PROCESSORS) => Value::Whole(processors()),
            (value_type, text) => value_type.parse(text).unwrap_or(Value::Unset),
        }
    }
}

const fn key(name: &'static str, value_type: Type, default: &'static str) -> Key {
    Key {
        name,
        value_type,
        default,
    }
}

const PROCESSORS: &str = "processors";
const POSITIVE: Type = Type::Whole(1, i32::MAX as u32);
const PERCENT: Type = Type::Percent(1.0, 100.0);
const ANY_TIME: Type = Type::Time(Duration::ZERO);
const NANOS: Type = Type::Time(Duration::from_nanos(1));
const MILLIS: Type = Type::Time(Duration::from_millis(1));
const STATES: &[&str] = &[
    "CLOSED",
    "OPEN",
    "HALF_OPEN",
    "DISABLED",
    "FORCED_OPEN",
    "METRICS_ONLY",
];

const EVENT_BUFFER: Key = key("eventConsumerBufferSize", Type::Whole(1, 1_000_000), "100");
const STACK_TRACE: Key = key(
    "writableStackTraceEnabled",
    Type::JavaOnly("refusals carry no stack trace"),
    "",
);
const NO_THREADS: Type = Type::JavaOnly("calls are futures, so there is no pool of threads");

const CIRCUIT_BREAKER: &[Key] = &[
    key("failureRateThreshold", PERCENT, "50"),
    key("slowCallRateThreshold", PERCENT, "100"),
    key("slowCallDurationThreshold", NANOS, "60s"),
    key(
        "slidingWindowType",
        Type::Choice(&["COUNT_BASED", "TIME_BASED"]),
        "COUNT_BASED",
    ),
    key("slidingWindowSize", Type::Whole(1, MAX_WINDOW), "100"),
    key("minimumNumberOfCalls", POSITIVE, "100"),
    key(
        "permittedNumberOfCallsInHalfOpenState",
        Type::Whole(1, MAX_WINDOW),
        "10",
    ),
    key("waitDurationInOpenState", MILLIS, "60s"),
    key(
        "automaticTransitionFromOpenToHalfOpenEnabled",
        Type::Flag,
        "false",
    ),
    key("maxWaitDurationInHalfOpenState", ANY_TIME, "0"),
    key(
        "transitionToStateAfterWaitDuration",
        Type::Choice(&["OPEN", "CLOSED"]),
        "OPEN",
    ),
    key("enableExponentialBackoff", Type::Flag, "false"),
    key("exponentialBackoffMultiplier", Type::Multiplier, "1.5"),
    key("exponentialMaxWaitDurationInOpenState", MILLIS, ""),
    key("enableRandomizedWait", Type::Flag, "false"),
    key("randomizedWaitFactor", Type::Factor, "0.5"),
    key("initialState", Type::Choice(STATES), "CLOSED"),
    key("recordExceptions", Type::Classes, ""),
    key("ignoreExceptions", Type::Classes, ""),
    key("recordFailurePredicate", Type::Predicate, ""),
    key("ignoreExceptionPredicate", Type::Predicate, ""),
    key(
        "recordResultPredicate",
        Type::JavaOnly("give the test to `Call::record_if`"),
        "",
    ),
    key("registerHealthIndicator", Type::Flag, "false"),
    key("allowHealthIndicatorToFail", Type::Flag, "false"),
    key("honorRetryAfter", Type::Flag, "true"),
    key("maxRetryAfter", ANY_TIME, "60s"),
    key(
        "ignoreClassBindingExceptions",
        Type::JavaOnly("an unknown class always gives a warning"),
        "",
    ),
    STACK_TRACE,
];

const RETRY: &[Key] = &[
    key("maxAttempts", POSITIVE, "3"),
    key("waitDuration", ANY_TIME, "500ms"),
    key("enableExponentialBackoff", Type::Flag, "false"),
    key("exponentialBackoffMultiplier", Type::Multiplier, "1.5"),
    key("exponentialMaxWaitDuration", MILLIS, ""),
    key("enableRandomizedWait", Type::Flag, "false"),
    key("randomizedWaitFactor", Type::Factor, "0.5"),
    key("enableLinearBackoff", Type::Flag, "false"),
    key("linearMaxWaitDuration", MILLIS, ""),
    key("retryExceptions", Type::Classes, ""),
    key("ignoreExceptions", Type::Classes, ""),
    key("retryExceptionPredicate", Type::Predicate, ""),
    key(
        "resultPredicate",
        Type::JavaOnly("give the test to `Call::retry_if`"),
        "",
    ),
    key(
        "intervalBiFunction",
        Type::JavaOnly("the wait keys decide the waits"),
        "",
    ),
    key(
        "consumeResultBeforeRetryAttempt",
        Type::JavaOnly("a result that is retried is dropped"),
        "",
    ),
    key("failAfterMaxAttempts", Type::Flag, "false"),
    key("retryBudgetPercent", Type::Percent(0.0, 1000.0), ""),
    key("retryBudgetReserve", POSITIVE, "10"),
    key("honorRetryAfter", Type::Flag, "true"),
    key("maxRetryAfter", ANY_TIME, "60s"),
];

const RATE_LIMITER: &[Key] = &[
    key("limitForPeriod", POSITIVE, "50"),
    key("limitRefreshPeriod", NANOS, "500ns"),
    key("timeoutDuration", ANY_TIME, "5s"),
    key("subscribeForEvents", Type::Flag, "false"),
    key("registerHealthIndicator", Type::Flag, "false"),
    key("allowHealthIndicatorToFail", Type::Flag, "false"),
    STACK_TRACE,
];

const TIME_LIMITER: &[Key] = &[
    key("timeoutDuration", ANY_TIME, "1s"),
    key("cancelRunningFuture", Type::Flag, "true"),
];

const BULKHEAD: &[Key] = &[
    key(
        "maxConcurrentCalls",
        Type::Whole(1, MAX_CONCURRENT_CALLS),
        "25",
    ),
    key("maxWaitDuration", ANY_TIME, "0"),
    STACK_TRACE,
];

const THREAD_POOL_BULKHEAD: &[Key] = &[
    key(
        "maxThreadPoolSize",
        Type::Whole(1, MAX_CONCURRENT_CALLS),
        PROCESSORS,
    ),
    key(
        "coreThreadPoolSize",
        Type::Whole(0, MAX_CONCURRENT_CALLS),
        "",
    ),
    key("queueCapacity", Type::Whole(0, i32::MAX as u32), "100"),
    key("keepAliveDuration", NO_THREADS, ""),
    key("contextPropagators", NO_THREADS, ""),
    STACK_TRACE,
];

/// A key of Resilience4j 1.7.1 that 2.x ignores.
pub(super) struct LegacyKey {
    pub(super) kind: PolicyKind,
    pub(super) name: &'static str,
    /// The keys that it sets.
    pub(super) successors: &'static [&'static str],
}

pub(super) const LEGACY: &[LegacyKey] = &[
    LegacyKey {
        kind: PolicyKind::Retry,
        name: "maxRetryAttempts",
        successors: &["maxAttempts"],
    },
    LegacyKey {
        kind: PolicyKind::CircuitBreaker,
        name: "ringBufferSizeInHalfOpenState",
        successors: &["permittedNumberOfCallsInHalfOpenState"],
    },
    LegacyKey {
        kind: PolicyKind::CircuitBreaker,
        name: "ringBufferSizeInClosedState",
        successors: &["slidingWindowSize", "minimumNumberOfCalls"],
    },
];

/// Keys that were gone before 1.7.1, and their successors.
pub(super) const OBSOLETE: &[(&str, &str)] = &[
    ("waitInterval", "waitDurationInOpenState"),
    ("limitRefreshPeriodInMillis", "limitRefreshPeriod"),
    ("timeoutInMillis", "timeoutDuration"),
    ("maxWaitTime", "maxWaitDuration"),
];
