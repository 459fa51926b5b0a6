//! HTTP calls through a pipeline, on real sockets.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use axum::extract::Path;
use axum::http::{Request, Response, StatusCode};
use gmap_resilience::{
    CircuitState, Classify, Error, Failure, FailureKind, HttpClassifier, OnceLayer, PipelineLayer,
    Refusal,
};
use tokio::time::Instant;
use tower::{Layer, ServiceExt, service_fn};

use crate::{registry, secs};

const RETRY: &str = "retry: {maxAttempts: 3, waitDuration: 1ms}";

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but it is linked anyway"
)]
fn client() -> reqwest::Client {
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .build()
        .unwrap()
}

/// Answers `/STATUS` with that status, and never answers `/0`. It counts its requests.
async fn server() -> (String, Arc<AtomicU32>) {
    let calls = Arc::new(AtomicU32::new(0));
    let counted = Arc::clone(&calls);
    let answer = move |Path(status): Path<u16>| async move {
        counted.fetch_add(1, Relaxed);
        match StatusCode::from_u16(status) {
            Ok(status) => (status, "the body"),
            Err(_) => std::future::pending().await,
        }
    };
    let routes = axum::Router::new().route("/{status}", axum::routing::any(answer));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    (url, calls)
}

#[tokio::test]
async fn only_outages_and_listed_statuses_are_retried_and_the_last_response_is_returned() {
    let (url, calls) = server().await;
    let listed = "retry: {maxAttempts: 3, waitDuration: 1ms, retryExceptions: http-409}";
    for (settings, status, attempts) in [
        (RETRY, 200, 1),
        (RETRY, 404, 1),
        (RETRY, 429, 3),
        (RETRY, 500, 3),
        (listed, 409, 3),
        (listed, 500, 1),
    ] {
        let pipeline = registry(settings).pipeline("it").unwrap();
        let response = pipeline
            .send(client().get(format!("{url}/{status}")))
            .await
            .unwrap();
        assert_eq!(
            (response.status().as_u16(), calls.swap(0, Relaxed)),
            (status, attempts)
        );
        assert_eq!(response.text().await.unwrap(), "the body");
    }
}

#[tokio::test]
async fn a_post_is_repeated_only_with_a_key_or_if_it_was_never_sent() {
    let (url, calls) = server().await;
    let registry = registry(RETRY);
    let pipeline = registry.pipeline("it").unwrap();
    let post = || client().post(format!("{url}/503")).body("order");
    pipeline.send(post()).await.unwrap();
    assert_eq!(calls.swap(0, Relaxed), 1);
    pipeline
        .send(post().header("Idempotency-Key", "7"))
        .await
        .unwrap();
    assert_eq!(calls.swap(0, Relaxed), 3);

    let refusing = tokio::net::TcpSocket::new_v4().unwrap();
    refusing.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}/?token=hush", refusing.local_addr().unwrap());
    let before = registry.retry("it").events().recent().len();
    let error = pipeline.send(client().post(url)).await.unwrap_err();
    assert_eq!(error.kind(), FailureKind::Connect);
    let events = registry.retry("it").events().recent();
    assert_eq!(events.len() - before, 3);
    assert!(!format!("{events:?}").contains("hush"));
}

#[tokio::test]
async fn a_post_that_timed_out_is_not_repeated() {
    let (url, _) = server().await;
    let registry = registry(&format!("{RETRY}\ntimelimiter: {{timeoutDuration: 50ms}}"));
    let pipeline = registry.pipeline("it").unwrap();
    let result = pipeline.send(client().post(format!("{url}/0"))).await;
    assert!(matches!(result, Err(Error::TimedOut)));
    assert_eq!(registry.time_limiter("it").metrics().timed_out, 1);
}

#[tokio::test]
async fn the_middleware_retries_and_then_refuses() {
    let (url, calls) = server().await;
    let pipeline = registry(&format!(
        "{RETRY}\ncircuitbreaker: {{slidingWindowSize: 3}}"
    ))
    .pipeline("it")
    .unwrap();
    let client = reqwest_middleware::ClientBuilder::new(client())
        .with(pipeline)
        .build();
    let send = || client.get(format!("{url}/500")).send();
    assert_eq!(send().await.unwrap().status(), 500);
    let Err(reqwest_middleware::Error::Middleware(error)) = send().await else {
        panic!("the breaker did not refuse");
    };
    let error: &Error<reqwest_middleware::Error> = error.downcast_ref().unwrap();
    assert!(matches!(error, Error::Refused(Refusal::CircuitOpen { .. })));
    assert_eq!(calls.load(Relaxed), 3);
}

#[tokio::test(start_paused = true)]
async fn the_tower_layers_count_a_500_once_they_classify() {
    let service = service_fn(async |_: Request<()>| {
        Ok::<_, Infallible>(Response::builder().status(500).body(()).unwrap())
    });
    let registry = registry(&format!("{RETRY}\ncircuitbreaker: {{}}"));
    let pipeline = || registry.pipeline("it").unwrap();
    let failed = || registry.circuit_breaker("it").metrics().failed_calls;
    let request = |method| Request::builder().method(method).body(()).unwrap();

    PipelineLayer::new(pipeline())
        .layer(service)
        .oneshot(request("GET"))
        .await
        .unwrap();
    assert_eq!(failed(), 0);
    let layer = PipelineLayer::new(pipeline()).classify(HttpClassifier);
    let response = layer.layer(service).oneshot(request("GET")).await.unwrap();
    assert_eq!((response.status().as_u16(), failed()), (500, 3));
    layer.layer(service).oneshot(request("POST")).await.unwrap();
    assert_eq!(failed(), 4);
    let own = OnceLayer::new(pipeline()).classify(|_: &Response<()>| Some(FailureKind::Other));
    own.layer(service).oneshot(request("GET")).await.unwrap();
    assert_eq!(failed(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_long_retry_after_is_capped() {
    let headers = [("retry-after".try_into().unwrap(), 3600.into())]
        .into_iter()
        .collect();
    let failure = HttpClassifier::error_status(StatusCode::SERVICE_UNAVAILABLE, &headers).unwrap();
    assert_eq!(failure.retry_after, Some(secs(3600)));
    let call = || std::future::ready(Err::<(), Failure<_>>(failure.clone()));
    for (cap, expected) in [("", secs(60)), (", maxRetryAfter: 5s", secs(5))] {
        let began = Instant::now();
        let retry = registry(&format!("retry: {{maxAttempts: 2{cap}}}"));
        retry.pipeline("it").unwrap().run(call).await.unwrap_err();
        assert_eq!(began.elapsed(), expected);

        let breaker = registry(&format!(
            "circuitbreaker: {{slidingWindowSize: 1, waitDurationInOpenState: 2s{cap}}}"
        ));
        breaker.pipeline("it").unwrap().run(call).await.unwrap_err();
        let metrics = breaker.circuit_breaker("it").metrics();
        assert_eq!(
            (metrics.state, metrics.open_for),
            (CircuitState::Open, Some(expected))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn meters_reach_the_metrics_facade_under_their_prometheus_names() {
    let registry = registry(&format!("{RETRY}\ncircuitbreaker: {{}}"));
    registry
        .pipeline("it")
        .unwrap()
        .run(crate::fail)
        .await
        .unwrap_err();
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, || registry.export_metrics());
    let text = recorder.handle().render();
    for line in [
        r#"resilience4j_retry_calls_total{name="it",kind="failed_with_retry"} 1"#,
        r#"resilience4j_circuitbreaker_calls_seconds_count{name="it",kind="failed"} 3"#,
        r#"resilience4j_circuitbreaker_state{name="it",state="closed"} 1"#,
    ] {
        assert!(text.lines().any(|each| each == line), "{line}\n{text}");
    }
}
