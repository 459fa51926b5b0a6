//! Resilience4j's routes, in its shapes.

use axum::http::StatusCode;
use gmap_common::testing::{Stub, TestService};
use serde_json::{Value, json};

use crate::sample::start_with_stub;

pub(crate) const EVERY_POLICY: &str = "
management.health: { circuitbreakers.enabled: true, ratelimiters.enabled: true }
resilience4j:
  circuitbreaker.instances.sample: { slidingWindowSize: 3, failureRateThreshold: 60, registerHealthIndicator: true }
  circuitbreaker.instances.quiet: {}
  retry.instances.sample: { maxAttempts: 2, waitDuration: 1ms }
  ratelimiter.instances.sample: { limitForPeriod: 100, limitRefreshPeriod: 1h, subscribeForEvents: true, registerHealthIndicator: true }
  bulkhead.instances.sample: {}
  thread-pool-bulkhead.instances.pool: {}
";

/// One success, and then one call whose two attempts fail and open the breaker.
async fn opened() -> (TestService, Stub) {
    let (service, other) = start_with_stub(EVERY_POLICY).await;
    service.get("/other/x").await.assert(200);
    other.always(StatusCode::BAD_GATEWAY);
    service.get("/other/x").await.assert(503);
    (service, other)
}

async fn read(service: &TestService, path: &str) -> Value {
    service.get(&format!("/actuator/{path}")).await.assert(200)
}

fn column(rows: &Value, key: &str) -> Value {
    rows.as_array()
        .unwrap()
        .iter()
        .map(|row| row[key].clone())
        .collect()
}

#[tokio::test]
async fn policies_are_listed_and_an_open_breaker_leaves_the_service_healthy() {
    let (service, _other) = opened().await;
    let details = json!({
        "failureRate": "66.666664%",
        "slowCallRate": "0.0%",
        "failureRateThreshold": "60.0%",
        "slowCallRateThreshold": "100.0%",
        "bufferedCalls": 3,
        "failedCalls": 2,
        "slowCalls": 0,
        "slowFailedCalls": 0,
        "notPermittedCalls": 0,
        "state": "OPEN",
    });
    let breakers = read(&service, "circuitbreakers").await;
    assert_eq!(
        (
            &breakers["circuitBreakers"]["sample"],
            &breakers["circuitBreakers"]["quiet"]["failureRate"]
        ),
        (&details, &json!("-1.0%"))
    );
    assert_eq!(
        read(&service, "retries").await,
        json!({ "retries": ["sample"] })
    );
    assert_eq!(
        read(&service, "ratelimiters").await,
        json!({ "rateLimiters": ["sample"] })
    );
    assert_eq!(
        read(&service, "timelimiters").await,
        json!({ "timeLimiters": ["sample"] })
    );
    assert_eq!(
        read(&service, "bulkheads").await,
        json!({ "bulkheads": ["pool", "sample"] })
    );

    let health = read(&service, "health").await;
    assert_eq!(health["status"], "UP");
    let group = json!({
        "status": "UNKNOWN",
        "details": { "sample": { "status": "CIRCUIT_OPEN", "details": details } },
    });
    assert_eq!(health["components"]["circuitBreakers"], group);
    let limiter = json!({ "status": "UP", "details": { "availablePermissions": 97, "numberOfWaitingThreads": 0 } });
    assert_eq!(
        health["components"]["rateLimiters"]["details"]["sample"],
        limiter
    );
}

#[tokio::test]
async fn events_have_resilience4js_types_and_fields() {
    let (service, _other) = opened().await;
    let events = read(&service, "circuitbreakerevents").await["circuitBreakerEvents"].take();
    assert_eq!(
        column(&events, "type"),
        json!([
            "SUCCESS",
            "ERROR",
            "ERROR",
            "FAILURE_RATE_EXCEEDED",
            "STATE_TRANSITION"
        ])
    );
    assert_eq!(
        events[1]["errorMessage"],
        "http-502: it answered 502 Bad Gateway"
    );
    assert!(
        events[1]["durationInMs"].is_u64()
            && events[1]["creationTime"]
                .as_str()
                .unwrap()
                .ends_with("Z[Etc/UTC]")
    );
    let mut transition =
        read(&service, "circuitbreakerevents/sample/state_transition").await["circuitBreakerEvents"].take();
    transition[0]["creationTime"].take();
    let expected = json!([{
        "circuitBreakerName": "sample", "type": "STATE_TRANSITION", "creationTime": null,
        "errorMessage": null, "durationInMs": null, "stateTransition": "CLOSED_TO_OPEN",
    }]);
    assert_eq!(transition, expected);
    assert_eq!(
        read(&service, "circuitbreakerevents/nobody").await,
        json!({ "circuitBreakerEvents": [] })
    );

    let retries = read(&service, "retryevents/sample").await["retryEvents"].take();
    assert_eq!(
        [
            column(&retries, "type"),
            column(&retries, "numberOfAttempts")
        ],
        [json!(["RETRY", "ERROR"]), json!([1, 2])]
    );
    for (path, policy, kind) in [
        ("ratelimiter", "rateLimiter", "SUCCESSFUL_ACQUIRE"),
        ("bulkhead", "bulkhead", "CALL_PERMITTED"),
        ("timelimiter", "timeLimiter", "SUCCESS"),
    ] {
        let first =
            read(&service, &format!("{path}events")).await[format!("{policy}Events")][0].take();
        assert_eq!(
            (&first["type"], &first[format!("{policy}Name")]),
            (&json!(kind), &json!("sample"))
        );
    }
}

#[tokio::test]
async fn a_breaker_can_be_moved_and_its_stream_tells() {
    let (service, _other) = start_with_stub(EVERY_POLICY).await;
    let mut stream = service
        .get("/actuator/streamcircuitbreakerevents/sample")
        .stream()
        .await;
    let update = |name: &str, state: &str| {
        service.post(
            &format!("/actuator/circuitbreakers/{name}"),
            json!({ "updateState": state }),
        )
    };
    assert_eq!(
        update("sample", "FORCE_OPEN").await.assert(200)["currentState"],
        "FORCED_OPEN"
    );
    service
        .get("/other/x")
        .await
        .assert_problem(503, "circuit-open");
    assert_eq!(
        update("sample", "DISABLE").await.assert(200)["currentState"],
        "DISABLED"
    );
    assert_eq!(
        update("sample", "CLOSE").await.assert(200)["circuitBreakerName"],
        "sample"
    );
    service.get("/other/x").await.assert(200);
    update("sample", "AJAR").await.assert(400);
    update("nobody", "CLOSE").await.assert(404);

    let mut text = Vec::new();
    while !String::from_utf8_lossy(&text).contains("event: SUCCESS") {
        text.extend(stream.chunk().await.unwrap().unwrap());
    }
    assert!(
        String::from_utf8_lossy(&text).contains(r#""stateTransition":"CLOSED_TO_FORCED_OPEN""#)
    );
}

#[tokio::test]
async fn meters_have_micrometers_shape_and_prometheus_names() {
    let (service, _other) = opened().await;
    let calls = read(
        &service,
        "metrics/resilience4j.circuitbreaker.calls?tag=name:sample&tag=kind:failed",
    )
    .await;
    assert_eq!(
        column(&calls["measurements"], "statistic"),
        json!(["COUNT", "TOTAL_TIME", "MAX"])
    );
    assert_eq!(
        (
            &calls["measurements"][0]["value"],
            &calls["baseUnit"],
            &calls["availableTags"]
        ),
        (&json!(2.0), &json!("seconds"), &json!([]))
    );
    let state = read(
        &service,
        "metrics/resilience4j.circuitbreaker.state?tag=state:open",
    )
    .await;
    assert_eq!(
        state["measurements"],
        json!([{ "statistic": "VALUE", "value": 1.0 }])
    );
    assert_eq!(
        state["availableTags"],
        json!([{ "tag": "name", "values": ["quiet", "sample"] }])
    );
    service
        .get("/actuator/metrics/resilience4j.circuitbreaker.state?tag=name:nobody")
        .await
        .assert(404);

    service.get("/nothing/private-text").await.assert(404);
    service.get("/things/private-text").await.assert(200);
    let text = service.get("/actuator/prometheus").await.text;
    for line in [
        r#"resilience4j_circuitbreaker_calls_seconds_count{application="sample",kind="failed",name="sample"} 2"#,
        r#"resilience4j_circuitbreaker_state{application="sample",name="sample",state="open"} 1"#,
        r#"resilience4j_retry_calls_total{application="sample",kind="failed_with_retry",name="sample"} 1"#,
        r#"resilience4j_ratelimiter_available_permissions{application="sample",name="sample"} 97"#,
        r#"resilience4j_bulkhead_queue_capacity{application="sample",name="pool"} 100"#,
        r#"resilience4j_timelimiter_calls_total{application="sample",kind="successful",name="sample"} 1"#,
        r#"http_server_requests_seconds_count{application="sample",method="GET",status="200",uri="/things/{id}"} 1"#,
        r#"http_client_requests_seconds_count{application="sample",client_name="other",method="GET",status="502",uri="/at/{step}"} 2"#,
    ] {
        assert!(
            text.lines().any(|found| found == line),
            "{line} is not in\n{text}"
        );
    }
    assert!(!text.contains("private-text"));
}
