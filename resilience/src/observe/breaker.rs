//! How a circuit breaker is shown.

use serde_json::json;

use super::snapshot::Reading::{Counter, Gauge, Timer};
use super::snapshot::{PolicyEvent, Snapshot};
use crate::{CircuitBreaker, CircuitBreakerEvent, CircuitBreakerMetrics, CircuitState, Event};

pub(super) fn snapshot(breaker: &CircuitBreaker, health_may_fail: bool) -> Snapshot {
    let now = breaker.metrics();
    let config = breaker.config();
    // `Debug` writes a float as Java does, with at least one decimal.
    let percent = |rate: Option<f32>| json!(format!("{:?}%", rate.unwrap_or(-1.0)));
    let mut snapshot = Snapshot {
        health: Some(match now.state {
            CircuitState::Closed => "UP",
            CircuitState::Open if health_may_fail => "DOWN",
            CircuitState::Open => "CIRCUIT_OPEN",
            CircuitState::HalfOpen => "CIRCUIT_HALF_OPEN",
            _ => "UNKNOWN",
        }),
        details: vec![
            ("failureRate", percent(now.failure_rate)),
            ("slowCallRate", percent(now.slow_call_rate)),
            (
                "failureRateThreshold",
                percent(Some(config.failure_rate_threshold)),
            ),
            (
                "slowCallRateThreshold",
                percent(Some(config.slow_call_rate_threshold)),
            ),
            ("bufferedCalls", json!(now.buffered_calls)),
            ("failedCalls", json!(now.failed_calls)),
            ("slowCalls", json!(now.slow_calls)),
            ("slowFailedCalls", json!(now.slow_failed_calls)),
            ("notPermittedCalls", json!(now.not_permitted_calls)),
            ("state", json!(now.state.to_string())),
        ],
        ..Snapshot::default()
    };
    add_meters(&mut snapshot, &now);
    snapshot
}

fn add_meters(snapshot: &mut Snapshot, now: &CircuitBreakerMetrics) {
    snapshot.by_kind(
        "resilience4j.circuitbreaker.calls",
        "Calls through the breaker",
        &[
            ("successful", Timer(now.successful)),
            ("failed", Timer(now.failed)),
            ("ignored", Timer(now.ignored)),
        ],
    );
    snapshot.by_kind(
        "resilience4j.circuitbreaker.not.permitted.calls",
        "Calls that the breaker refused",
        &[("not_permitted", Counter(now.not_permitted_total))],
    );
    for state in CircuitState::ALL {
        snapshot.add(
            "resilience4j.circuitbreaker.state",
            "1 for the breaker's state",
            Some(("state", &state.to_string().to_lowercase())),
            Gauge(f64::from(*state == now.state)),
        );
    }
    let split = |all: u64, failed: u64| {
        [
            ("successful", Gauge((all - failed) as f64)),
            ("failed", Gauge(failed as f64)),
        ]
    };
    snapshot.by_kind(
        "resilience4j.circuitbreaker.buffered.calls",
        "Calls in the window",
        &split(now.buffered_calls, now.failed_calls),
    );
    snapshot.by_kind(
        "resilience4j.circuitbreaker.slow.calls",
        "Slow calls in the window",
        &split(now.slow_calls, now.slow_failed_calls),
    );
    snapshot.gauge(
        "resilience4j.circuitbreaker.failure.rate",
        "Percent of calls that failed, or -1",
        now.failure_rate.unwrap_or(-1.0),
    );
    snapshot.gauge(
        "resilience4j.circuitbreaker.slow.call.rate",
        "Percent of calls that were slow, or -1",
        now.slow_call_rate.unwrap_or(-1.0),
    );
}

impl From<&Event<CircuitBreakerEvent>> for PolicyEvent {
    fn from(event: &Event<CircuitBreakerEvent>) -> Self {
        use CircuitBreakerEvent::*;
        let (event_type, error, duration) = match &event.kind {
            Success { duration } => ("SUCCESS", None, Some(duration)),
            Error { duration, error } => ("ERROR", Some(error), Some(duration)),
            IgnoredError { duration, error } => ("IGNORED_ERROR", Some(error), Some(duration)),
            NotPermitted => ("NOT_PERMITTED", None, None),
            StateTransition { .. } => ("STATE_TRANSITION", None, None),
            Reset => ("RESET", None, None),
            FailureRateExceeded { .. } => ("FAILURE_RATE_EXCEEDED", None, None),
            SlowCallRateExceeded { .. } => ("SLOW_CALL_RATE_EXCEEDED", None, None),
        };
        let transition = match &event.kind {
            StateTransition { from, to } => Some(format!("{from}_TO_{to}")),
            _ => None,
        };
        let millis = duration.map(|duration| duration.as_millis() as u64);
        let fields = vec![
            ("errorMessage", json!(error)),
            ("durationInMs", json!(millis)),
            ("stateTransition", json!(transition)),
        ];
        Self::new(event, event_type, fields)
    }
}
