use gmap_resilience::{Error, Pipeline};
use tokio::time::Instant;

use crate::*;

/// The second at which each attempt starts.
async fn attempts(pipeline: &Pipeline, error: Broke) -> Vec<u64> {
    let (start, mut seen) = (Instant::now(), Vec::new());
    let operation = || {
        seen.push(start.elapsed().as_secs());
        async move { Err::<(), _>(error) }
    };
    assert_eq!(pipeline.run(operation).await, Err(Error::Failed(error)));
    seen
}

#[tokio::test(start_paused = true)]
async fn linear_backoff_waits_the_base_times_the_attempt() {
    let registry = registry(
        "retry: {maxAttempts: 5, waitDuration: 2s, enableLinearBackoff: true, linearMaxWaitDuration: 7s}",
    );
    assert_eq!(
        attempts(&registry.pipeline("it").unwrap(), DOWN).await,
        [0, 2, 6, 12, 19]
    );
    assert_eq!(
        event_names(registry.retry("it").events()),
        ["Retry", "Retry", "Retry", "Retry", "Error"]
    );
}

#[tokio::test(start_paused = true)]
async fn only_listed_errors_are_retried() {
    let registry = registry(
        "retry: {waitDuration: 1s, retryExceptions: http-5xx, ignoreExceptions: http-501}",
    );
    let pipeline = registry.pipeline("it").unwrap();
    for (status, expected) in [(500, 3), (501, 1), (404, 1)] {
        assert_eq!(
            attempts(&pipeline, Broke(FailureKind::Http(status), None))
                .await
                .len(),
            expected
        );
    }
    let totals = registry.retry("it").metrics();
    assert_eq!(
        (totals.failed_with_retry, totals.failed_without_retry),
        (1, 2)
    );
}

#[tokio::test(start_paused = true)]
async fn a_budget_caps_retries_at_its_share_plus_its_reserve() {
    let pipeline = registry("retry: {retryBudgetPercent: 20}")
        .pipeline("it")
        .unwrap();
    let mut calls = 0;
    for _ in 0..1000 {
        calls += attempts(&pipeline, DOWN).await.len();
    }
    assert!((1200..=1210).contains(&calls), "{calls}");
}

#[tokio::test(start_paused = true)]
async fn a_wait_is_at_least_what_the_dependency_asked_for() {
    let busy = Broke(FailureKind::Http(503), Some(secs(9)));
    for (honor, expected) in [(true, [0, 9]), (false, [0, 1])] {
        let registry = registry(&format!(
            "retry: {{maxAttempts: 2, waitDuration: 1s, honorRetryAfter: {honor}}}"
        ));
        assert_eq!(
            attempts(&registry.pipeline("it").unwrap(), busy).await,
            expected
        );
    }
}

#[tokio::test(start_paused = true)]
async fn results_are_retried_and_the_last_one_returned_or_refused() {
    for (fails, expected) in [(false, Ok(3)), (true, Err(Error::MaxRetriesExceeded))] {
        let pipeline = registry(&format!("retry: {{failAfterMaxAttempts: {fails}}}"))
            .pipeline("it")
            .unwrap();
        let mut count = 0;
        let next = || std::future::ready(Ok::<_, Broke>((count += 1, count).1));
        assert_eq!(
            pipeline.call().retry_if(&|n| *n < 10).run(next).await,
            expected
        );
    }
}

#[tokio::test(start_paused = true)]
async fn no_wait_begins_that_would_pass_the_deadline() {
    let (pipeline, start) = (
        registry("retry: {waitDuration: 10s}")
            .pipeline("it")
            .unwrap(),
        Instant::now(),
    );
    assert_eq!(
        pipeline.call().deadline(start + secs(15)).run(fail).await,
        Err(Error::Failed(DOWN))
    );
    assert_eq!(start.elapsed(), secs(10));
}

#[tokio::test(start_paused = true)]
async fn stopping_ends_a_wait_with_the_last_error() {
    let (registry, start) = (registry("retry: {waitDuration: 10s}"), Instant::now());
    let pipeline = registry.pipeline("it").unwrap();
    let stop = async {
        tokio::time::sleep(secs(3)).await;
        registry.retry("it").stop_retrying();
    };
    assert_eq!(tokio::join!(attempts(&pipeline, DOWN), stop).0, [0]);
    assert_eq!(start.elapsed(), secs(3));
}
