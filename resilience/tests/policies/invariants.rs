//! Random histories from fixed seeds. A failure names its seed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use fastrand::Rng;
use gmap_resilience::{CircuitBreakerEvent, CircuitState};
use tokio::task::JoinSet;
use tokio::time::{Instant, advance, sleep, timeout};

use crate::*;

#[tokio::test(start_paused = true)]
async fn a_breaker_never_exceeds_its_trial_permits_and_its_transitions_chain() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let (size, trials) = (rng.u64(1..8), rng.usize(1..4));
        let breaker = registry(&format!(
            "circuitbreaker: {{slidingWindowSize: {size}, permittedNumberOfCallsInHalfOpenState: {trials}, \
             waitDurationInOpenState: 2s, eventConsumerBufferSize: 9999}}"
        ))
        .circuit_breaker("it");
        let transitions = || -> Vec<_> {
            let of = |event| match event {
                CircuitBreakerEvent::StateTransition { from, to, .. } => Some((from, to)),
                _ => None,
            };
            breaker
                .events()
                .recent()
                .into_iter()
                .filter_map(|event| of(event.kind))
                .collect()
        };
        let mut held = Vec::new();
        for _ in 0..150 {
            match rng.u8(0..8) {
                0 => advance(secs(1)).await,
                1..=4 => held.extend(
                    breaker
                        .try_acquire()
                        .map(|permit| (transitions().len(), permit)),
                ),
                _ if held.is_empty() => {}
                5 => held.swap_remove(rng.usize(..held.len())).1.success(),
                6 => held.swap_remove(rng.usize(..held.len())).1.error(&DOWN),
                _ => drop(held.swap_remove(rng.usize(..held.len()))),
            }
            let (metrics, period) = (breaker.metrics(), transitions().len());
            let running = held
                .iter()
                .filter(|(admitted_in, _)| *admitted_in == period)
                .count();
            match metrics.state {
                CircuitState::HalfOpen => {
                    assert!(
                        running + metrics.buffered_calls as usize <= trials,
                        "seed {seed}"
                    )
                }
                CircuitState::Open => assert_eq!(running, 0, "seed {seed}"),
                _ => assert!(metrics.buffered_calls <= size, "seed {seed}"),
            }
        }
        assert!(
            transitions().windows(2).all(|pair| pair[0].1 == pair[1].0),
            "seed {seed}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_bulkhead_never_exceeds_its_limit_and_loses_no_slot() {
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let limit = rng.u32(1..6);
        let bulkhead = registry(&format!(
            "bulkhead: {{maxConcurrentCalls: {limit}, maxWaitDuration: 4s}}"
        ))
        .bulkhead("it");
        let (running, mut callers) = (Arc::new(AtomicU32::new(0)), JoinSet::new());
        for _ in 0..50 {
            let (bulkhead, running) = (bulkhead.clone(), Arc::clone(&running));
            let [arrival, patience, work] =
                [(); 3].map(|()| Duration::from_millis(rng.u64(..8000)));
            callers.spawn(async move {
                sleep(arrival).await;
                let Ok(Ok(_slot)) = timeout(patience, bulkhead.acquire()).await else {
                    return 0;
                };
                let seen = running.fetch_add(1, Ordering::SeqCst) + 1;
                sleep(work).await;
                running.fetch_sub(1, Ordering::SeqCst);
                seen
            });
        }
        assert_eq!(
            callers.join_all().await.into_iter().max(),
            Some(limit),
            "seed {seed}"
        );
        assert_eq!(
            (bulkhead.metrics().available, bulkhead.metrics().waiting),
            (limit, 0),
            "seed {seed}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_rate_limiter_never_admits_more_than_its_limit_in_a_period() {
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let limit = rng.usize(1..5);
        let config = format!(
            "ratelimiter: {{limitForPeriod: {limit}, limitRefreshPeriod: 1s, timeoutDuration: 2s}}"
        );
        let (limiter, start, mut callers) = (
            registry(&config).rate_limiter("it"),
            Instant::now(),
            JoinSet::new(),
        );
        for _ in 0..80 {
            let limiter = limiter.clone();
            let [arrival, patience] = [(); 2].map(|()| Duration::from_millis(rng.u64(..5000)));
            callers.spawn(async move {
                sleep(arrival).await;
                timeout(patience, limiter.acquire())
                    .await
                    .ok()?
                    .ok()
                    .map(|()| start.elapsed().as_secs())
            });
        }
        let seconds = callers.join_all().await;
        let busiest = (0..8)
            .map(|second| seconds.iter().filter(|s| **s == Some(second)).count())
            .max();
        assert_eq!(busiest, Some(limit), "seed {seed}");
    }
}
