//! The adaptive limit, in front of a server that does one thing at a time.

use std::sync::Arc;
use std::time::Duration;

use gmap_resilience::{AdaptiveLimit, AdaptiveLimitConfig};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

const MS: Duration = Duration::from_millis(1);

/// Offers 500 calls a second for 30s to `workers` who need `work` for each, of which `excused` is
/// not their fault. Gives the times of the calls that were admitted in the last 10s.
async fn offer(
    limit: &AdaptiveLimit,
    workers: usize,
    work: Duration,
    excused: Duration,
) -> Vec<Duration> {
    let workers = Arc::new(Semaphore::new(workers));
    let mut calls = JoinSet::new();
    for number in 0..15_000 {
        let (limit, workers) = (limit.clone(), Arc::clone(&workers));
        calls.spawn(async move {
            let (slot, began) = (limit.try_acquire().ok()?, Instant::now());
            let _worker = workers.acquire().await;
            sleep(work).await;
            slot.finish_excusing(excused);
            (number >= 10_000).then(|| began.elapsed())
        });
        sleep(2 * MS).await;
    }
    calls.join_all().await.into_iter().flatten().collect()
}

fn limit() -> AdaptiveLimit {
    AdaptiveLimit::new(AdaptiveLimitConfig::default()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn overload_keeps_throughput_and_latency_and_the_limit_comes_back() {
    let limit = limit();
    let admitted = offer(&limit, 1, 10 * MS, Duration::ZERO).await;
    assert!((950..1050).contains(&admitted.len()), "{}", admitted.len());
    let slowest = admitted.into_iter().max().unwrap();
    assert!(slowest < 1300 * MS, "{slowest:?}");

    assert_eq!(offer(&limit, 10, 10 * MS, Duration::ZERO).await.len(), 5000);
    assert_eq!((limit.limit(), limit.in_use()), (1_000_000, 0));
}

#[tokio::test(start_paused = true)]
async fn calls_that_are_slow_by_nature_or_excused_are_all_admitted() {
    let (limit, slow) = (limit(), 3000 * MS);
    assert_eq!(offer(&limit, 9999, slow, Duration::ZERO).await.len(), 5000);
    offer(&limit, 9999, MS, Duration::ZERO).await;
    assert_eq!(offer(&limit, 9999, slow, slow).await.len(), 5000);
}

#[test]
fn a_limit_that_could_admit_nothing_is_refused() {
    let mut config = AdaptiveLimitConfig::default();
    config.min_limit = 0;
    assert!(AdaptiveLimit::new(config).is_err());
}
