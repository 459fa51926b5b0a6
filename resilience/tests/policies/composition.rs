use gmap_resilience::{CircuitState, Error, OnceLayer, PipelineLayer, Refusal};
use tokio::time::Instant;
use tower::{Layer, ServiceExt, service_fn};

use crate::*;

fn breaker_outside_retry() -> Registry {
    let yaml = "resilience4j:
      circuitbreaker: {circuitBreakerAspectOrder: 1, instances.it: {}}
      retry: {retryAspectOrder: 2, instances.it: {waitDuration: 1s}}";
    Registry::new(try_settings(yaml).unwrap())
}

#[tokio::test(start_paused = true)]
async fn the_order_decides_whether_the_breaker_counts_attempts_or_calls() {
    let springs = registry("circuitbreaker: {}\nretry: {}");
    for (registry, nesting, counted) in [
        (springs, "retry(circuit breaker(call))", 3),
        (breaker_outside_retry(), "circuit breaker(retry(call))", 1),
    ] {
        let pipeline = registry.pipeline("it").unwrap();
        pipeline.run(fail).await.unwrap_err();
        assert_eq!(pipeline.to_string(), nesting);
        assert_eq!(
            registry.circuit_breaker("it").metrics().failed_calls,
            counted
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_is_not_retried_and_reaches_the_fallback() {
    let pipeline = registry("circuitbreaker: {initialState: open}\nretry: {}")
        .pipeline("it")
        .unwrap();
    let start = Instant::now();
    let answer = pipeline
        .run_or_else(explode, |error| async move { Err(error.to_string()) })
        .await;
    assert_eq!(
        (answer, start.elapsed()),
        (
            Err("the circuit breaker is open".to_owned()),
            Duration::ZERO
        )
    );
}

#[tokio::test(start_paused = true)]
async fn local_refusals_are_not_counted() {
    let registry =
        registry("circuitbreaker: {slidingWindowSize: 1}\nbulkhead: {maxConcurrentCalls: 1}");
    let bulkhead = registry.bulkhead("it");
    let _held = bulkhead.acquire().await.unwrap();
    assert_eq!(
        registry.pipeline("it").unwrap().run(explode).await,
        Err(Refusal::BulkheadFull.into())
    );
    assert_eq!(registry.circuit_breaker("it").metrics().buffered_calls, 0);
}

#[tokio::test(start_paused = true)]
async fn a_callers_deadline_marks_the_breaker_only_after_a_real_failure() {
    let registry = breaker_outside_retry();
    let (pipeline, breaker) = (
        registry.pipeline("it").unwrap(),
        registry.circuit_breaker("it"),
    );
    let soon = || Instant::now() + secs(5);

    assert_eq!(
        pipeline.call().caller_deadline(soon()).run(hang).await,
        Err(Error::Cancelled)
    );
    assert_eq!(breaker.metrics().buffered_calls, 0);

    let mut first = true;
    let fails_then_hangs = || {
        let fails = std::mem::take(&mut first);
        async move { if fails { fail().await } else { hang().await } }
    };
    assert_eq!(
        pipeline
            .call()
            .caller_deadline(soon())
            .run(fails_then_hangs)
            .await,
        Err(Error::Failed(DOWN))
    );
    assert_eq!(
        pipeline.call().deadline(soon()).run(hang).await,
        Err(Error::TimedOut)
    );
    assert_eq!(breaker.metrics().failed_calls, 2);
}

#[tokio::test(start_paused = true)]
async fn a_result_can_count_as_a_failure() {
    let registry = registry("circuitbreaker: {slidingWindowSize: 1}");
    assert_eq!(
        registry
            .pipeline("it")
            .unwrap()
            .call()
            .record_if(&|()| true)
            .run(succeed)
            .await,
        Ok(())
    );
    assert_eq!(registry.circuit_breaker("it").state(), CircuitState::Open);
}

#[tokio::test(start_paused = true)]
async fn layers_share_state_with_the_pipeline() {
    struct NotClone;
    let registry = registry("circuitbreaker: {slidingWindowSize: 4}\nretry: {}");
    let pipeline = registry.pipeline("it").unwrap();

    let retried = PipelineLayer::new(pipeline.clone()).layer(service_fn(|()| fail()));
    assert_eq!(retried.oneshot(()).await, Err(Error::Failed(DOWN)));
    assert_eq!(registry.circuit_breaker("it").metrics().failed_calls, 3);

    let once = OnceLayer::new(pipeline.clone()).layer(service_fn(|_: NotClone| fail()));
    assert_eq!(once.oneshot(NotClone).await, Err(Error::Failed(DOWN)));
    assert!(matches!(
        pipeline.run(explode).await,
        Err(Error::Refused(Refusal::CircuitOpen { .. }))
    ));
}

#[test]
fn a_pipeline_may_join_names_but_not_guard_nothing() {
    let yaml =
        "resilience4j: {retry.instances.stockRetry: {}, timelimiter.instances.stockLimit: {}}";
    let registry = Registry::new(try_settings(yaml).unwrap());
    assert_eq!(
        registry
            .pipeline("stockLimit, stockRetry")
            .unwrap()
            .to_string(),
        "retry(time limiter(call))"
    );
    assert!(
        registry
            .pipeline("stock")
            .unwrap_err()
            .to_string()
            .contains("[stockLimit, stockRetry]")
    );
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_only_the_callers_deadline_cuts_short_is_no_refusal() {
    let policies = [
        "bulkhead: {maxConcurrentCalls: 1, maxWaitDuration: 10s}",
        "ratelimiter: {limitForPeriod: 1, limitRefreshPeriod: 8s, timeoutDuration: 10s}",
    ];
    for policy in policies {
        let pipeline = registry(policy).pipeline("it").unwrap();
        let soon = || Instant::now() + secs(1);
        let others = async {
            assert_eq!(
                pipeline.call().caller_deadline(soon()).run(succeed).await,
                Err(Error::Cancelled)
            );
            assert!(matches!(
                pipeline.call().deadline(soon()).run(succeed).await,
                Err(Error::Refused(_))
            ));
        };
        tokio::select! {
            biased;
            _ = pipeline.run(hang) => unreachable!(),
            () = others => {}
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_reaches_the_breaker_although_its_retry_is_refused() {
    let registry = breaker_outside_retry();
    let mut errors = [Broke(gmap_resilience::FailureKind::BulkheadFull, None); 3];
    errors[0] = DOWN;
    let mut errors = errors.into_iter();
    let attempt = || std::future::ready(Err::<(), _>(errors.next().unwrap()));
    assert_eq!(
        registry.pipeline("it").unwrap().run(attempt).await,
        Err(Error::Failed(DOWN))
    );
    assert_eq!(registry.circuit_breaker("it").metrics().failed_calls, 1);
}
