use std::sync::Barrier;

use gmap_resilience::{
    CircuitBreaker, CircuitBreakerConfig, CircuitBreakerEvent, CircuitState, Error, Refusal,
};
use tokio::time::{Instant, advance, timeout};

use crate::*;

#[tokio::test(start_paused = true)]
async fn opens_after_three_failures_in_a_row_and_tries_one_call_after_60s() {
    let registry = registry(
        "circuitbreaker: {slidingWindowSize: 3, minimumNumberOfCalls: 3, failureRateThreshold: 100, \
         waitDurationInOpenState: 60s, permittedNumberOfCallsInHalfOpenState: 1}",
    );
    let (pipeline, breaker) = (
        registry.pipeline("it").unwrap(),
        registry.circuit_breaker("it"),
    );
    for fails in [true, true, false, true, true, true] {
        assert_eq!(breaker.state(), CircuitState::Closed);
        let _ = pipeline
            .run(|| async { if fails { Err(DOWN) } else { Ok(()) } })
            .await;
    }
    advance(secs(45)).await;
    let refused = pipeline.run(explode).await.unwrap_err();
    assert!(matches!(refused, Error::Refused(refusal) if refusal.retry_after() == Some(secs(15))));

    advance(secs(16)).await;
    let trial = breaker.try_acquire().unwrap();
    assert!(matches!(
        breaker.try_acquire(),
        Err(Refusal::CircuitOpen { .. })
    ));
    trial.success();
    assert_eq!(breaker.state(), CircuitState::Closed);
}

#[test]
fn a_hundred_callers_share_exactly_three_trial_permits() {
    let breaker = registry(
        "circuitbreaker: {initialState: half_open, permittedNumberOfCallsInHalfOpenState: 3}",
    )
    .circuit_breaker("it");
    let start = Barrier::new(100);
    let permits: Vec<_> = std::thread::scope(|scope| {
        let ask = || (start.wait(), breaker.try_acquire().ok()).1;
        let callers: Vec<_> = (0..100).map(|_| scope.spawn(ask)).collect();
        callers
            .into_iter()
            .filter_map(|caller| caller.join().unwrap())
            .collect()
    });
    assert_eq!(
        (permits.len(), breaker.metrics().not_permitted_calls),
        (3, 97)
    );
}

#[test]
fn many_failures_at_once_make_one_opening() {
    let breaker = registry("circuitbreaker: {slidingWindowSize: 5, eventConsumerBufferSize: 999}")
        .circuit_breaker("it");
    let permits: Vec<_> = (0..100).map(|_| breaker.try_acquire().unwrap()).collect();
    std::thread::scope(|scope| {
        permits
            .into_iter()
            .for_each(|permit| drop(scope.spawn(|| permit.error(&DOWN))))
    });
    let names = event_names(breaker.events());
    assert_eq!(
        names[4..7],
        ["Error", "FailureRateExceeded", "StateTransition"]
    );
    assert_eq!(
        names
            .iter()
            .filter(|name| *name == "StateTransition")
            .count(),
        1
    );
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_or_panicking_call_returns_its_trial_permit_and_slot() {
    let registry = registry(
        "circuitbreaker: {initialState: half_open, permittedNumberOfCallsInHalfOpenState: 1}
         bulkhead: {maxConcurrentCalls: 1}",
    );
    let pipeline = registry.pipeline("it").unwrap();
    timeout(secs(1), pipeline.run(hang)).await.unwrap_err();
    let shared = pipeline.clone();
    assert!(
        tokio::spawn(async move { shared.run(explode).await })
            .await
            .unwrap_err()
            .is_panic()
    );
    assert_eq!(registry.circuit_breaker("it").metrics().buffered_calls, 0);
    assert_eq!(pipeline.run(succeed).await, Ok(()));
}

#[test]
fn a_late_result_cannot_reopen_a_closed_breaker() {
    let breaker = registry("circuitbreaker: {slidingWindowSize: 1}").circuit_breaker("it");
    let late = breaker.try_acquire().unwrap();
    breaker.reset();
    late.error(&DOWN);
    assert_eq!(
        (breaker.state(), breaker.metrics().buffered_calls),
        (CircuitState::Closed, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn the_timer_announces_half_open_with_no_call_and_reset_cancels_it() {
    let breaker = registry(
        "circuitbreaker: {initialState: open, automaticTransitionFromOpenToHalfOpenEnabled: true}",
    )
    .circuit_breaker("it");
    let (mut transitions, start) = (breaker.transitions(), Instant::now());
    let event = transitions.next().await.unwrap().kind;
    assert!(matches!(
        event,
        CircuitBreakerEvent::StateTransition {
            to: CircuitState::HalfOpen,
            ..
        }
    ));
    assert_eq!(start.elapsed(), secs(60));

    breaker.transition_to(CircuitState::Open);
    breaker.reset();
    advance(secs(600)).await;
    assert_eq!(breaker.state(), CircuitState::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_pause_extends_an_open_breaker_but_opens_no_closed_one() {
    let breaker = registry("circuitbreaker: {slidingWindowSize: 1, waitDurationInOpenState: 5s}")
        .circuit_breaker("it");
    breaker
        .try_acquire()
        .unwrap()
        .error(&Broke(FailureKind::Paused, Some(secs(30))));
    assert_eq!(breaker.state(), CircuitState::Closed);
    breaker
        .try_acquire()
        .unwrap()
        .error(&Broke(FailureKind::Http(503), Some(secs(30))));
    assert_eq!(breaker.metrics().open_for, Some(secs(30)));
}

#[test]
fn an_error_outside_the_record_list_is_a_success() {
    let breaker =
        registry("circuitbreaker: {recordExceptions: java.io.IOException}").circuit_breaker("it");
    breaker
        .try_acquire()
        .unwrap()
        .error(&Broke(FailureKind::Http(500), None));
    breaker.try_acquire().unwrap().error(&DOWN);
    assert_eq!(event_names(breaker.events()), ["Success", "Error"]);
}

#[test]
fn a_forced_open_breaker_reports_only_transitions() {
    let breaker = registry("circuitbreaker: {}").circuit_breaker("it");
    breaker.transition_to(CircuitState::ForcedOpen);
    breaker.try_acquire().unwrap_err();
    assert_eq!(event_names(breaker.events()), ["StateTransition"]);
    assert_eq!(breaker.metrics().not_permitted_total, 0);
}

#[tokio::test]
async fn stuck_and_panicking_listeners_harm_no_call() {
    let registry = registry("circuitbreaker: {}");
    let (pipeline, breaker) = (
        registry.pipeline("it").unwrap(),
        registry.circuit_breaker("it"),
    );
    let _never_read = breaker.events().subscribe();
    let mut events = breaker.events().subscribe();
    let listener =
        tokio::spawn(
            async move { assert!(events.next().await.is_none(), "the listener panicked") },
        );
    pipeline.run(succeed).await.unwrap();
    assert!(listener.await.unwrap_err().is_panic());
    for _ in 0..5000 {
        pipeline.run(succeed).await.unwrap();
    }
    assert_eq!(
        (
            breaker.metrics().successful.count,
            breaker.events().recent().len()
        ),
        (5001, 100)
    );
}

#[test]
fn new_settings_keep_the_state_and_an_unchanged_window() {
    let registry = registry("circuitbreaker: {slidingWindowSize: 4}");
    let breaker = registry.circuit_breaker("it");
    breaker.try_acquire().unwrap().error(&DOWN);
    registry.reconfigure(settings(
        "circuitbreaker: {slidingWindowSize: 4, failureRateThreshold: 10}",
    ));
    assert_eq!(
        (
            breaker.config().failure_rate_threshold,
            breaker.metrics().failed_calls
        ),
        (10.0, 1)
    );
}

#[test]
fn a_config_built_in_code_is_checked() {
    let mut config = CircuitBreakerConfig::default();
    config.failure_rate_threshold = 150.0;
    let error = CircuitBreaker::new("it", config).unwrap_err();
    assert_eq!(
        error.to_string(),
        "failure_rate_threshold must be from 1 to 100"
    );
}

#[tokio::test(start_paused = true)]
async fn a_call_from_before_an_opening_cannot_extend_it() {
    let breaker = registry("circuitbreaker: {slidingWindowSize: 1, waitDurationInOpenState: 2s}")
        .circuit_breaker("it");
    let late = breaker.try_acquire().unwrap();
    breaker.try_acquire().unwrap().error(&DOWN);
    late.error(&Broke(DOWN.0, Some(secs(50))));
    assert_eq!(breaker.metrics().open_for, Some(secs(2)));
}
