//! What an orchestrator and its monitoring need.

use gmap_common::testing::{Api, until};

use crate::sample::start;

#[tokio::test]
async fn a_management_port_takes_the_actuator_off_the_public_one() {
    let service =
        start("{ management.server.port: 0, server.servlet.context-path: /sample }").await;
    let management = Api::new(&format!(
        "http://{}",
        service.running.management_address.unwrap()
    ));
    for path in ["/actuator/health", "/actuator/prometheus", "/admin/monitor"] {
        service.get(path).await.assert(404);
        management.get(path).await.assert(200);
    }
    service.get("/things").await.assert(200);
    management
        .get("/things")
        .await
        .assert_problem(404, "no-such-route");
    let index = management.get("/actuator").await.assert(200);
    assert_eq!(
        index["_links"]["self"]["href"],
        format!("{}/actuator", management.url)
    );
}

#[tokio::test]
async fn requests_are_served_between_failing_readiness_and_closing() {
    let service = start("gmap.server.shutdownDelay: 10m").await;
    let api = Api::clone(&service);
    tokio::spawn(service.running.shut_down());
    until("it is not ready", async || {
        api.get("/actuator/health/readiness").await.status == 503
    })
    .await;
    let answer = api.get("/things").await;
    assert_eq!((answer.status, answer.header("connection")), (200, "close"));
    api.get("/actuator/health/liveness").await.assert(200);
}

#[tokio::test]
async fn slo_keys_add_buckets_in_each_of_springs_spellings() {
    for slo in [
        "{ http.server.requests: '800ms, 1s' }",
        "{ '[http.server.requests]': [800ms, 1s] }",
        "{ http: { server: 800 }, all: 700ms }",
        "{ all: 800ms, http.client.requests: 700ms }",
    ] {
        let service = start(&format!("management.metrics.distribution.slo: {slo}")).await;
        service.get("/things").await;
        let meters = service.get("/actuator/prometheus").await.text;
        let buckets = meters
            .lines()
            .filter(|line| line.contains(r#"uri="/things",le="#));
        let bounds: Vec<_> = buckets.filter_map(|line| line.rsplit('"').nth(1)).collect();
        assert_eq!(bounds[7..11], ["0.5", "0.8", "1", "2.5"], "{slo}");
    }
}
