//! Run-time controls, and who may use them.

use gmap_common::testing::until;
use serde_json::json;

use crate::actuator::EVERY_POLICY;
use crate::sample::{sql, start, start_with_stub};

#[tokio::test]
async fn every_listed_route_exists_and_all_but_three_need_the_token() {
    let service = start("gmap.admin.token: s3cret").await;
    let mappings = service
        .get("/actuator/mappings")
        .header("authorization", "Bearer s3cret")
        .await
        .assert(200);
    let mappings =
        mappings["contexts"]["sample"]["mappings"]["dispatcherServlets"]["dispatcherServlet"]
            .as_array()
            .unwrap();
    let listed = mappings.iter().map(|mapping| {
        let conditions = &mapping["details"]["requestMappingConditions"];
        (
            conditions["methods"][0].as_str().unwrap(),
            conditions["patterns"][0].as_str().unwrap(),
        )
    });
    let monitors = ["demo", "reset", "trickle"].map(|control| format!("/admin/monitor/{control}"));
    let others = [("GET", "/actuator"), ("GET", "/admin/monitor/data")]
        .into_iter()
        .chain(monitors.iter().map(|path| ("POST", path.as_str())));
    assert!(mappings.len() > 40);
    let listed = listed.filter(|(_, path)| path.starts_with("/actuator"));
    for (method, path) in listed.chain(others) {
        let is_open = ["health", "info", "prometheus"]
            .iter()
            .any(|open| path.starts_with(&format!("/actuator/{open}")));
        for wrong in ["", "Bearer s3cre", "Basic s3cret"] {
            assert_eq!(
                service
                    .call(method, path)
                    .header("authorization", wrong)
                    .await
                    .status,
                if is_open { 200 } else { 401 },
                "{path}"
            );
        }
        if !path.contains("stream") {
            let answer = service
                .call(method, path)
                .header("authorization", "bearer s3cret")
                .await;
            assert!(
                ![401, 405, 500].contains(&answer.status) && !answer.text.contains("no-such-route"),
                "{method} {path}: {}",
                answer.text
            );
        }
    }
    service.get("/admin/monitor").await.assert(200);
    service.get("/things").await.assert(200);
}

#[tokio::test]
async fn configprops_shows_what_is_in_effect_but_no_secret() {
    let service = start("gmap.admin.token: s3cret\ngmap.server.deadline: PT12S").await;
    let answer = service
        .get("/actuator/configprops")
        .header("authorization", "Bearer s3cret")
        .await;
    let beans = &answer.body["contexts"]["sample"]["beans"];
    assert_eq!(
        (
            &beans["gmap"]["properties"]["server.deadline"],
            &beans["gmap"]["properties"]["admin.token"]
        ),
        (&json!("12s"), &json!("******"))
    );
    assert!(!answer.text.contains("s3cret") && !answer.text.contains("postgres://"));
}

#[tokio::test]
async fn refresh_applies_what_it_can_keeps_state_and_refuses_a_bad_file_whole() {
    let (service, other) = start_with_stub(EVERY_POLICY).await;
    service.get("/other/x").await.assert(200);
    let with = |changes: &str| {
        format!(
            "gmap.other.url: {}\n---{EVERY_POLICY}---\n{changes}",
            other.url
        )
    };
    let breaker = async || {
        service.get("/actuator/circuitbreakers").await.body["circuitBreakers"]["sample"].take()
    };
    let threshold = "resilience4j.circuitbreaker.instances.sample.failureRateThreshold";

    let bad = service
        .refresh(&with(&format!(
            "{threshold}: 70\ngmap.shedding.lists: many"
        )))
        .await;
    assert!(
        bad.assert_problem(400, "invalid-request")
            .contains("gmap.shedding.lists")
    );
    assert_eq!(breaker().await["failureRateThreshold"], "60.0%");

    let report = service
        .refresh(&with(&format!(
            "{threshold}: 70\ngmap.database.reads: 3\ngmap.shedding.list: 9"
        )))
        .await
        .assert(200);
    assert_eq!(
        report["changed"],
        json!([{ "key": threshold, "from": "60", "to": "70" }])
    );
    assert_eq!(
        report["needsRestart"],
        json!([{ "key": "gmap.database.reads", "from": "8", "to": "3" }])
    );
    assert!(
        report["warnings"]
            .to_string()
            .contains("Write `gmap.shedding.lists`")
    );
    let breaker = breaker().await;
    assert_eq!(
        (&breaker["failureRateThreshold"], &breaker["bufferedCalls"]),
        (&json!("70.0%"), &json!(1))
    );
    service.get("/other/x").await.assert(200);
    assert_eq!(service.meter("gmap.client.connections.opened").await, 1.0);
}

#[tokio::test]
async fn a_loggers_level_can_be_set_and_cleared() {
    let service = start("").await;
    let set = |level| {
        service.post(
            "/actuator/loggers/some.module",
            json!({ "configuredLevel": level }),
        )
    };
    set(json!("debug")).await.assert(204);
    assert_eq!(
        service.get("/actuator/loggers/some.module.part").await.body,
        json!({ "configuredLevel": null, "effectiveLevel": "DEBUG" })
    );
    set(json!("LOUD")).await.assert(400);
    set(json!(null)).await.assert(204);
    assert!(service.get("/actuator/loggers").await.assert(200)["loggers"]["some.module"].is_null());
}

#[tokio::test]
async fn faults_hit_only_their_target_and_expire() {
    let (service, other) =
        start_with_stub("resilience4j.retry.instances.sample: { waitDuration: 1ms }").await;
    let fault = async |fault| service.post("/actuator/faults", fault).await;

    fault(json!({ "target": "other", "errorRate": 1 }))
        .await
        .assert(200);
    service
        .get("/other/x")
        .await
        .assert_problem(503, "retries-exhausted");
    assert_eq!(
        (
            other.calls(),
            service
                .meter("resilience4j.retry.calls?tag=kind:failed_with_retry")
                .await
        ),
        (0, 1.0)
    );

    fault(json!({ "target": "database", "errorRate": 1 }))
        .await
        .assert(200);
    sql(&service, "acme", "SELECT 1")
        .await
        .assert_problem(503, "database-unavailable");
    sql(&service, "reads", "SELECT 1").await.assert(200);

    fault(json!({ "target": "api", "hang": true }))
        .await
        .assert(200);
    service
        .get("/things")
        .header("x-timeout-ms", "50")
        .await
        .assert(504);
    let released = service.get("/things").spawn();
    service.delete("/actuator/faults").await.assert(204);
    released.await.unwrap().assert(200);

    fault(json!({ "target": "api", "latency": "1h", "duration": 300 }))
        .await
        .assert(200);
    until("it has expired", async || {
        service.get("/actuator/faults").await.body["faults"] == json!([])
    })
    .await;
    service.get("/things").await.assert(200);
    for bad in [
        json!({ "target": "moon", "hang": true }),
        json!({ "target": "api", "errorRate": 30 }),
        json!({ "target": "api", "latnecy": 5 }),
    ] {
        fault(bad).await.assert_problem(400, "invalid-request");
    }
    let off = start("gmap.faults.enabled: false").await;
    off.post("/actuator/faults", json!({ "target": "api", "hang": true }))
        .await
        .assert_problem(403, "faults-disabled");
}
