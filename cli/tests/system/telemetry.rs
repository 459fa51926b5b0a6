use std::sync::{Arc, Mutex};

use axum::extract::Request;
use gmap_common::testing::{Stub, until};
use serde_json::{Value, json};

use crate::gmap::{SHORT_WAITS, System, folder_with};

#[tokio::test]
async fn one_bid_is_one_trace_across_both_services_and_its_job() {
    let (collector, spans) = (
        Stub::start().await,
        Arc::new(Mutex::new(Vec::<Value>::new())),
    );
    let received = Arc::clone(&spans);
    collector.answer(move |request: Request| {
        let received = Arc::clone(&received);
        async move {
            let batch: Value = serde_json::from_slice(
                &axum::body::to_bytes(request.into_body(), usize::MAX)
                    .await
                    .unwrap(),
            )
            .unwrap();
            let scopes = batch["resourceSpans"][0]["scopeSpans"].as_array().unwrap();
            received.lock().unwrap().extend(
                scopes
                    .iter()
                    .flat_map(|scope| scope["spans"].as_array().unwrap().clone()),
            );
            axum::Json(json!({}))
        }
    });
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.url),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_BSP_SCHEDULE_DELAY", "100"),
    ];
    let system = System::up_in(folder_with(&[("my.yml", SHORT_WAITS)]), |command| {
        _ = command.envs(variables)
    })
    .await;
    system.create_tenant("acme").await;
    system.tell("stop", "userservice").await;
    let trace = "0af7651916cd43dd8448eb211c80319c";
    system
        .post_bid("acme")
        .header("prefer", "respond-async")
        .header("traceparent", &format!("00-{trace}-b7ad6b7169203331-01"))
        .await
        .assert(202);
    system.tell("start", "userservice").await;

    const SERVER: u8 = 2;
    const CLIENT: u8 = 3;
    let ours = || {
        Vec::from_iter(
            spans
                .lock()
                .unwrap()
                .iter()
                .filter(|span| span["traceId"] == trace)
                .cloned(),
        )
    };
    let parent = |span: &Value| {
        ours()
            .into_iter()
            .find(|parent| parent["spanId"] == span["parentSpanId"])
    };
    let lineage = || {
        let in_userservice = ours()
            .into_iter()
            .find(|span| span["name"] == "GET /tenant/{tenantId}" && span["kind"] == SERVER);
        Vec::from_iter(std::iter::successors(in_userservice, parent))
    };
    until("the spans lead from userservice to the bid", async || {
        lineage()
            .last()
            .is_some_and(|root| root["name"] == "POST /bid")
    })
    .await;
    let lineage = lineage();
    assert_eq!(
        (&lineage[1]["kind"], &lineage[2]["name"]),
        (&json!(CLIENT), &json!("job check-pending-bids"))
    );
    let attempts = ours().into_iter().filter(|span| {
        span["kind"] == CLIENT && span["parentSpanId"] == lineage[lineage.len() - 1]["spanId"]
    });
    assert_eq!(attempts.count(), 3);
    assert_eq!(collector.seen()[0].uri, "/v1/traces");
}

#[tokio::test]
async fn the_production_profile_logs_json_counts_its_lines_and_locks_the_actuator() {
    let production = |command: &mut tokio::process::Command| {
        _ = command
            .arg("--profile=production")
            .env("GMAP_ADMIN_TOKEN", "s3cret")
    };
    let system = System::up_in(folder_with(&[("my.yml", "")]), production).await;
    system.bids.get("/actuator/loggers").await.assert(401);
    let admin = |path, body| {
        system
            .bids
            .post(path, body)
            .header("authorization", "Bearer s3cret")
    };
    admin("/actuator/faults", json!({ "target": "api", "hang": true }))
        .await
        .assert(403);

    system
        .bids
        .get("/bid")
        .header("x-request-id", "unheard")
        .await
        .assert(200);
    admin(
        "/actuator/loggers/access",
        json!({ "configuredLevel": "INFO" }),
    )
    .await
    .assert(204);
    system
        .bids
        .get("/bid")
        .header("x-request-id", "heard \"quoted\"")
        .await
        .assert(200);
    until("it is logged", async || system.log().contains("quoted")).await;
    let log = system.log();
    let line = log
        .lines()
        .find(|line| line.contains("quoted"))
        .unwrap()
        .split_once(" | ")
        .unwrap()
        .1;
    assert_eq!(
        serde_json::from_str::<Value>(line).unwrap()["spans"][0]["id"],
        "heard \"quoted\""
    );
    assert!(!log.contains("unheard") && !log.contains("s3cret"));
    assert!(
        system
            .bids
            .get("/actuator/prometheus")
            .await
            .text
            .contains(r#"logs_total{application="bidservice",level="INFO"} 3"#)
    );
}

#[tokio::test]
async fn spans_go_out_as_protobuf_as_the_variables_say_and_a_refusal_is_logged() {
    let collector = Stub::start().await;
    let bodies = Arc::new(Mutex::new(Vec::new()));
    let received = Arc::clone(&bodies);
    collector.answer(move |request: Request| {
        let received = Arc::clone(&received);
        async move {
            let body = axum::body::to_bytes(request.into_body(), usize::MAX)
                .await
                .unwrap();
            received.lock().unwrap().extend(body);
            axum::http::StatusCode::FORBIDDEN
        }
    });
    for (compression, encoding) in [("zstd", None), ("gzip", Some("gzip"))] {
        let variables = [
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.url),
            ("OTEL_EXPORTER_OTLP_COMPRESSION", compression),
            ("OTEL_RESOURCE_ATTRIBUTES", "service.name=auctions"),
            ("OTEL_BSP_SCHEDULE_DELAY", "100"),
        ];
        let mut system = System::up_in(folder_with(&[("my.yml", "")]), |command| {
            _ = command.envs(variables)
        })
        .await;
        until("the refusal is logged", async || {
            system.log().contains("status code: 403")
        })
        .await;
        let headers = collector.seen().pop().unwrap().headers;
        assert_eq!(headers["content-type"], "application/x-protobuf");
        assert_eq!(
            headers
                .get("content-encoding")
                .map(|value| value.to_str().unwrap()),
            encoding
        );
        assert_eq!(
            system.log().contains("COMPRESSION takes none or gzip"),
            compression == "zstd"
        );
        system.end_with(nix::sys::signal::Signal::SIGINT).await;
    }
    assert!(String::from_utf8_lossy(&bodies.lock().unwrap()).contains("auctions"));
}
