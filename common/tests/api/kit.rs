//! What a service in another repository needs: no database, and a third party to call.

use axum::extract::State;
use axum::http::{HeaderValue, StatusCode, header};
use axum::routing::{get, post};
use gmap_common::client::{Client, Request};
use gmap_common::config::Loader;
use gmap_common::extract::{Json, Path};
use gmap_common::testing::{Api, Stub};
use gmap_common::{ApiResult, Running, ServiceBuilder};
use serde_json::{Value, json};
use utoipa_axum::router::OpenApiRouter;

const SETTINGS: &str = "
    server: { port: 0, servlet.context-path: /plain }
    logging.level.root: 'OFF'
    gmap.other.probe: off
    resilience4j.circuitbreaker.instances.plain.slidingWindowSize: 1
";

async fn find(
    State(other): State<Client>,
    Path(name): Path<String>,
) -> ApiResult<Json<Option<Value>>> {
    let request = Request::get("/things", &[])
        .query("name", name)
        .header(header::ACCEPT_LANGUAGE, HeaderValue::from_static("de"));
    Ok(Json(other.find(&request).await?))
}

async fn start(other: &Stub, loader: Loader) -> anyhow::Result<(Running, Api)> {
    let loader = loader
        .yaml("test", SETTINGS)
        .variable("GMAP_OTHER_URL", &other.url);
    let (send, receive) = tokio::sync::oneshot::channel();
    send.send("hello").unwrap();
    let running = ServiceBuilder::new("plain", "")
        .start(loader, async move |app| {
            let routes = OpenApiRouter::new()
                .route("/greeting", get(receive.await?))
                .route("/echo", post(async |Json(body): Json<Value>| Json(body)))
                .route("/find/{name}", get(find));
            Ok(routes.with_state(app.client("other")?))
        })
        .await?;
    let api = Api::new(&format!("http://{}/plain", running.address));
    Ok((running, api))
}

async fn start_with(yaml: &str) -> anyhow::Result<(Running, Api)> {
    start(&Stub::start().await, Loader::new().yaml("yaml", yaml)).await
}

#[tokio::test]
async fn a_service_without_a_database_is_ready_at_once_and_may_capture_and_await() {
    let (running, api) = start_with("").await.unwrap();
    assert_eq!(api.get("/greeting").await.text, "hello");
    assert!(api.get("/actuator/health").await.assert(200)["components"]["db"].is_null());
    let monitor = api.get("/admin/monitor/data").await.assert(200);
    let path = monitor["path"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(path.iter().map(|step| &step["name"])),
        ["client", "plain", "breaker", "other"]
    );
    running.shut_down().await.unwrap();
}

#[tokio::test]
async fn a_third_party_gets_headers_and_a_query_and_its_404_is_an_answer() {
    let other = Stub::start().await;
    let yaml = "gmap.other.headers: { Authorization: 'Bearer ${TOKEN}', Accept-Language: en }";
    let loader = Loader::new()
        .yaml("yaml", yaml)
        .variable("TOKEN", "s3cret")
        .variable("GMAP_OTHER_HEADERS_X_API_KEY", "s3cond");
    let (_running, api) = start(&other, loader).await.unwrap();
    other.always(StatusCode::NOT_FOUND);
    assert_eq!(api.get("/find/a&b=c%23").await.assert(200), json!(null));
    other.always("[1]");
    assert_eq!(
        api.get("/find/x").await.assert(200),
        json!([1]),
        "the breaker is closed"
    );

    let seen = &other.seen()[0];
    assert_eq!(seen.uri, "/things?name=a%26b%3Dc%23");
    let headers = ["authorization", "x-api-key", "accept-language"].map(|name| &seen.headers[name]);
    assert_eq!(headers, ["Bearer s3cret", "s3cond", "de"]);
    for path in [
        "/actuator/configprops",
        "/actuator/dependencies",
        "/admin/monitor/data",
    ] {
        let shown = api.get(path).await.assert(200).to_string();
        assert!(!shown.contains("s3c"), "{shown}");
    }
    assert_eq!(other.calls(), 2, "the monitor leaves it alone");
}

#[tokio::test]
async fn the_body_limit_is_a_setting() {
    let body = |bytes: usize| json!({ "a": "x".repeat(bytes - 8) });
    for limit in [100, 5 << 20] {
        let (_running, api) = start_with(&format!("gmap.server.maxBodyBytes: {limit}"))
            .await
            .unwrap();
        api.post("/echo", body(limit)).await.assert(200);
        let detail = api
            .post("/echo", body(limit + 1))
            .await
            .assert_problem(413, "body-too-large");
        assert!(detail.ends_with(if limit == 100 { "100 bytes" } else { "5 MiB" }));
    }
}

#[tokio::test]
async fn a_listed_site_may_call_the_business_routes_but_not_the_actuator() {
    let (_running, api) = start_with("gmap.server.corsOrigins: https://Shop.example/")
        .await
        .unwrap();
    for (origin, path, is_allowed) in [
        ("https://shop.example", "/echo", true),
        ("https://other.example", "/echo", false),
        ("https://shop.example", "/actuator/refresh", false),
    ] {
        let preflight = api
            .call("OPTIONS", path)
            .header("origin", origin)
            .header("access-control-request-method", "POST")
            .await;
        let write = api
            .post(path, json!({}))
            .header("origin", origin)
            .header("sec-fetch-site", "cross-site")
            .await;
        assert_eq!(write.status, if is_allowed { 200 } else { 403 });
        for answer in [preflight, write] {
            assert_eq!(
                answer.header("access-control-allow-origin"),
                if is_allowed { origin } else { "" }
            );
        }
    }
    let error = start_with("gmap.server.corsOrigins: shop.example")
        .await
        .err()
        .unwrap();
    assert!(error.to_string().contains("such as https://shop.example"));
}
