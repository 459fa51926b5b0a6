use gmap_resilience::{Error, Refusal};
use tokio::time::{Instant, timeout};

use crate::*;

#[tokio::test(start_paused = true)]
async fn the_rate_limiter_reserves_within_its_timeout_and_refuses_at_once_beyond() {
    let registry =
        registry("ratelimiter: {limitForPeriod: 2, limitRefreshPeriod: 10s, timeoutDuration: 15s}");
    let (limiter, start) = (registry.rate_limiter("it"), Instant::now());
    let ask = || async {
        (
            limiter.acquire().await.map_err(|r| r.retry_after()),
            start.elapsed().as_secs(),
        )
    };
    let answers = tokio::join!(biased; ask(), ask(), ask(), ask(), ask());
    assert_eq!(
        answers,
        (
            (Ok(()), 0),
            (Ok(()), 0),
            (Ok(()), 10),
            (Ok(()), 10),
            (Err(Some(secs(20))), 0)
        )
    );

    tokio::time::advance(secs(100)).await;
    assert_eq!(
        limiter.metrics().available_permissions,
        2,
        "idle periods do not add up"
    );
    limiter.drain();
    assert_eq!(limiter.metrics().available_permissions, 0);
}

#[tokio::test(start_paused = true)]
async fn a_bulkhead_waits_a_bounded_time_and_a_waiter_that_gives_up_leaves_no_trace() {
    let bulkhead =
        registry("bulkhead: {maxConcurrentCalls: 1, maxWaitDuration: 5s}").bulkhead("it");
    let (held, start) = (bulkhead.acquire().await.unwrap(), Instant::now());
    assert_eq!(bulkhead.acquire().await.unwrap_err(), Refusal::BulkheadFull);
    assert_eq!(start.elapsed(), secs(5));
    timeout(secs(1), bulkhead.acquire()).await.unwrap_err();
    drop(held);
    let metrics = bulkhead.metrics();
    assert_eq!(
        (metrics.available, metrics.waiting, metrics.rejected),
        (1, 0, 1)
    );
    assert_eq!(
        event_names(bulkhead.events()),
        ["CallPermitted", "CallRejected", "CallFinished"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_thread_pool_bulkhead_queues_in_order_up_to_its_capacity() {
    let pipeline = registry("thread-pool-bulkhead: {maxThreadPoolSize: 1, queueCapacity: 2}")
        .pipeline("it")
        .unwrap();
    let start = Instant::now();
    let work = || async {
        Ok::<_, Broke>((tokio::time::sleep(secs(1)).await, start.elapsed().as_secs()).1)
    };
    let call = || pipeline.run(work);
    let refused = Err(Error::Refused(Refusal::BulkheadFull));
    assert_eq!(
        tokio::join!(biased; call(), call(), call(), call()),
        (Ok(1), Ok(2), Ok(3), refused)
    );
}

#[tokio::test(start_paused = true)]
async fn a_lowered_bulkhead_limit_takes_effect_as_calls_finish() {
    let registry = registry("bulkhead: {maxConcurrentCalls: 2}");
    let bulkhead = registry.bulkhead("it");
    let (first, second) = (
        bulkhead.acquire().await.unwrap(),
        bulkhead.acquire().await.unwrap(),
    );
    registry.reconfigure(settings("bulkhead: {maxConcurrentCalls: 1}"));
    drop(first);
    assert!(bulkhead.acquire().await.is_err());
    drop(second);
    assert_eq!(bulkhead.metrics().available, 1);
}

#[tokio::test(start_paused = true)]
async fn the_time_limiter_drops_a_call_that_takes_too_long() {
    let (registry, start) = (
        registry("timelimiter: {timeoutDuration: 2s}"),
        Instant::now(),
    );
    let pipeline = registry.pipeline("it").unwrap();
    assert_eq!(pipeline.run(hang).await, Err(Error::TimedOut));
    assert_eq!(start.elapsed(), secs(2));
    let _ = (pipeline.run(fail).await, pipeline.run(succeed).await);
    assert_eq!(
        event_names(registry.time_limiter("it").events()),
        ["Timeout", "Error", "Success"]
    );
}
