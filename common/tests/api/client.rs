use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use axum::http::StatusCode;
use futures_util::future::join_all;
use gmap_common::testing::{TestService, until};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::sample::{answer_after, start, start_with_stub};

const QUICK_RETRY: &str =
    "resilience4j.retry.instances.sample: { maxAttempts: 3, waitDuration: 1ms }";

async fn breaker(service: &TestService) -> serde_json::Value {
    service.get("/actuator/circuitbreakers").await.body["circuitBreakers"]["sample"].take()
}

#[tokio::test]
async fn fifteen_calls_through_a_cap_of_five_open_five_sockets() {
    let (service, other) =
        start_with_stub("gmap.other: { maxConnections: 5, connectionWait: 30s }").await;
    other.answer(|_| answer_after(50));
    for _ in 0..3 {
        join_all((0..15).map(|_| service.get("/other/x").into_future()))
            .await
            .iter()
            .for_each(|answer| drop(answer.assert(200)));
    }
    let sockets: HashSet<_> = other.seen().iter().map(|call| call.peer).collect();
    assert!(sockets.len() <= 5, "{sockets:?}");
    assert_eq!(
        service.meter("gmap.client.connections.opened").await,
        sockets.len() as f64
    );
}

#[tokio::test]
async fn a_call_waits_only_so_long_for_a_connection() {
    let (service, other) =
        start_with_stub("gmap.other: { maxConnections: 1, connectionWait: 50ms, readTimeout: 1m }")
            .await;
    other.hang();
    service.get("/other/x").spawn();
    until("the connection is in use", async || other.calls() == 1).await;
    assert!(
        service
            .get("/other/x")
            .await
            .assert_problem(503, "dependency-busy")
            .contains("no connection was free")
    );
    assert_eq!(
        service.get("/actuator/dependencies").await.body["dependencies"]["other"]["inUse"],
        1
    );
}

/// Answers one call, and gives its connection, still open.
async fn serve_one(service: &TestService, listener: &TcpListener) -> tokio::net::TcpStream {
    let call = service.get("/other/x").spawn();
    let (mut socket, _) = listener.accept().await.unwrap();
    assert!(socket.read(&mut [0; 4096]).await.unwrap() > 0);
    socket
        .write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}")
        .await
        .unwrap();
    call.await.unwrap().assert(200);
    socket
}

#[tokio::test]
async fn connections_that_the_server_closed_or_that_are_idle_do_not_linger() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("gmap.other.url: http://{}", listener.local_addr().unwrap());
    let service = start(&format!("{url}\ngmap.other.idleTimeout: 1h")).await;
    // The end of the stream shows that the client has closed its side, so it is not in CLOSE_WAIT.
    let is_closed = async |mut socket: tokio::net::TcpStream| {
        assert_eq!(
            tokio::time::timeout(Duration::from_secs(30), socket.read(&mut [0]))
                .await
                .unwrap()
                .unwrap(),
            0
        );
    };
    let mut socket = serve_one(&service, &listener).await;
    socket.shutdown().await.unwrap();
    is_closed(socket).await;

    service
        .refresh(&format!("{url}\ngmap.other.idleTimeout: 100ms"))
        .await
        .assert(200);
    is_closed(serve_one(&service, &listener).await).await;
}

#[tokio::test]
async fn a_reply_that_is_late_too_large_or_elsewhere_is_a_failure() {
    let (service, other) = start_with_stub("gmap.other: { maxReplyBytes: 1000 }").await;
    let reason = async || {
        service
            .get("/other/x")
            .await
            .assert_problem(503, "retries-exhausted")
    };
    other.always(format!("[{}0]", "0,".repeat(500)));
    assert!(reason().await.contains("too large"));
    other.always(axum::response::Redirect::temporary("/elsewhere"));
    assert!(
        service
            .get("/other/x")
            .await
            .assert_problem(503, "unusable-answer")
            .contains("307")
    );
    assert_eq!(other.calls(), 2);

    service
        .refresh(&format!(
            "gmap.other: {{ url: {}, readTimeout: 50ms }}",
            other.url
        ))
        .await
        .assert(200);
    other.hang();
    assert_eq!(reason().await, "other is unavailable: no answer in time");
    assert!(
        service
            .get("/actuator/timelimiterevents/sample/timeout")
            .await
            .body["timeLimiterEvents"][0]
            .is_null()
    );
}

#[tokio::test]
async fn only_requests_that_are_safe_to_repeat_are_retried() {
    let (service, other) = start_with_stub(QUICK_RETRY).await;
    other.always(StatusCode::INTERNAL_SERVER_ERROR);
    service.call("POST", "/other/x").await.assert(503);
    assert_eq!(other.calls(), 1);
    service.get("/other/x").await.assert(503);
    assert_eq!(other.calls(), 4);
    service.call("POST", "/other/keyed").await.assert(503);
    assert_eq!(
        (
            other.calls(),
            other.seen()[6].headers["idempotency-key"].as_bytes()
        ),
        (7, &b"k"[..])
    );
}

#[tokio::test]
async fn retry_after_pauses_all_calls_and_opens_no_breaker() {
    let in_an_hour = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600));
    for (status, header) in [
        (StatusCode::TOO_MANY_REQUESTS, "3600".to_owned()),
        (StatusCode::SERVICE_UNAVAILABLE, in_an_hour),
    ] {
        let breaker_yaml = "resilience4j.circuitbreaker.instances.sample: { slidingWindowSize: 3, minimumNumberOfCalls: 3 }";
        let (service, other) = start_with_stub(&format!(
            "{QUICK_RETRY}\n{breaker_yaml}\ngmap.other.maxPause: 10m"
        ))
        .await;
        other.always((status, [("retry-after", header)]));
        service.get("/other/x").await.assert(503);
        for _ in 0..5 {
            let paused = service.get("/other/x").await;
            paused.assert_problem(503, "dependency-busy");
            assert!(
                (500..=600).contains(&paused.header("retry-after").parse().unwrap()),
                "the cap applies"
            );
        }
        assert_eq!(other.calls(), 1);
        let breaker = breaker(&service).await;
        assert_eq!(
            (&breaker["state"], &breaker["bufferedCalls"]),
            (&"CLOSED".into(), &1.into())
        );
    }
}

#[tokio::test]
async fn a_short_pause_is_waited_out_and_a_long_one_extends_an_open_breaker() {
    let (service, other) = start_with_stub(QUICK_RETRY).await;
    other.always((StatusCode::SERVICE_UNAVAILABLE, [("retry-after", "1")]));
    let (began, call) = (std::time::Instant::now(), service.get("/other/x").spawn());
    until("it has asked for a pause", async || other.calls() >= 1).await;
    other.always("{}");
    call.await.unwrap().assert(200);
    assert!(began.elapsed() >= Duration::from_secs(1));

    let yaml = "resilience4j.circuitbreaker.instances.sample: { slidingWindowSize: 1, waitDurationInOpenState: 1ms }";
    let (service, other) = start_with_stub(yaml).await;
    other.always((StatusCode::SERVICE_UNAVAILABLE, [("retry-after", "55")]));
    service.get("/other/x").await.assert(503);
    assert!(
        service.get("/admin/monitor/data").await.body["breakers"][0]["halfOpenIn"]
            .as_f64()
            .unwrap()
            > 10.0
    );
}

#[tokio::test]
async fn a_retry_budget_bounds_the_calls_of_a_total_outage() {
    let (service, other) = start_with_stub(&format!(
        "{QUICK_RETRY}\nresilience4j.retry.instances.sample.retryBudgetPercent: 20"
    ))
    .await;
    other.always(StatusCode::INTERNAL_SERVER_ERROR);
    for _ in 0..50 {
        join_all((0..20).map(|_| service.get("/other/x").into_future())).await;
    }
    assert!((1100..=1210).contains(&other.calls()), "{}", other.calls());
}

#[tokio::test]
async fn only_the_services_own_deadline_marks_the_breaker() {
    let (service, other) = start_with_stub(
        "resilience4j.circuitbreaker.instances.sample: {}\ngmap.server.deadline: 3s",
    )
    .await;
    other.hang();
    service
        .get("/other/x")
        .header("x-timeout-ms", "100")
        .await
        .assert_problem(504, "deadline-exceeded");
    assert_eq!(breaker(&service).await["bufferedCalls"], 0);
    service.get("/other/x").await.assert(503);
    assert_eq!(breaker(&service).await["failedCalls"], 1);
}

#[tokio::test]
async fn a_busy_connection_is_given_up_at_its_greatest_age() {
    let (service, other) =
        start_with_stub("gmap.other: { maxConnectionAge: 1s, idleTimeout: 1h }").await;
    service.get("/other/x").await.assert(200);
    let first = other.seen()[0].peer;
    until("calls go over another connection", async || {
        service.get("/other/x").await.assert(200);
        other
            .seen()
            .iter()
            .rev()
            .take(20)
            .all(|call| call.peer != first)
    })
    .await;
}
